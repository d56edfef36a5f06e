#!/usr/bin/env python3
"""Runs on the hosts: moves the point in start.json by a random step, and scores the new point."""

import json
import math
import random
import sys
from pathlib import Path

GOAL = (3.0, -2.0)

generator, step = random.Random(int(sys.argv[1])), float(sys.argv[2])
point = [generator.gauss(value, step) for value in json.loads(Path("start.json").read_text())["point"]]
Path("point.json").write_text(json.dumps({"point": point, "score": math.dist(point, GOAL)}))
