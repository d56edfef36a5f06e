#!/usr/bin/env python3
"""Runs on the hosts: counts the primes from START up to STOP, by sieving with those in divisors.txt."""

import sys
from pathlib import Path

start, stop = max(2, int(sys.argv[1])), int(sys.argv[2])
is_prime = bytearray([1]) * (stop - start)
for divisor in map(int, Path("divisors.txt").read_text().split()):
    first = max(divisor * divisor, start + -start % divisor) - start
    is_prime[first::divisor] = bytes(len(range(first, stop - start, divisor)))
Path("count.txt").write_text(f"{is_prime.count(1)}\n")
