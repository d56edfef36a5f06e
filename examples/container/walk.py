"""Random walks on a grid: walk.py SEED WALKS. It reports its progress, and resumes if it is interrupted."""

import json
import random
import sys
from pathlib import Path

STEPS = 1000
WALKS_PER_FILE = 1000


def squared_distance(rng):
    end = sum(rng.choices((1, -1, 1j, -1j), k=STEPS))
    return round(end.real**2 + end.imag**2)


def save(path, text):
    """In one step, so that an interruption leaves no half of a file."""
    Path("new").write_text(text)
    Path("new").replace(path)


def main(seed, walks):
    checkpoint = Path("state.json")
    state = json.loads(checkpoint.read_text()) if checkpoint.exists() else {"done": 0, "total": 0}
    Path("distances").mkdir(exist_ok=True)
    for first in range(state["done"], walks, WALKS_PER_FILE):
        rng = random.Random(f"{seed} {first}")
        found = [squared_distance(rng) for _ in range(min(WALKS_PER_FILE, walks - first))]
        save(f"distances/{first}.txt", "".join(f"{each}\n" for each in found))
        state = {"done": first + len(found), "total": state["total"] + sum(found)}
        save(checkpoint, json.dumps(state))
        save("fraction_done", str(state["done"] / walks))
    print(f"The mean squared distance after {STEPS} steps is {state['total'] / walks:.1f}.")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
