#!/usr/bin/env python3
"""Stage one: takes a random walk of STEPS steps from SEED, and writes each position to walk.txt."""

import itertools
import random
import sys
from pathlib import Path

seed, steps = map(int, sys.argv[1:])
moves = random.Random(seed).choices((-1, 1), k=steps)
Path("walk.txt").write_text("".join(f"{position}\n" for position in itertools.accumulate(moves)))
