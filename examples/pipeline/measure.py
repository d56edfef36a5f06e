#!/usr/bin/env python3
"""Stage two: reads one walk, and writes how far it got from its start."""

from pathlib import Path

positions = map(int, Path("walk.txt").read_text().split())
Path("reach.txt").write_text(f"{max(map(abs, positions))}\n")
