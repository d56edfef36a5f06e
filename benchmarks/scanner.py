"""The time to read a scheduler request: python benchmarks/scanner.py

The request is the stock client's, recorded. Its reports are repeated to show that time grows with size alone.
"""

import argparse
import re
import statistics
import timeit
from functools import partial
from pathlib import Path

from musterd.boinc.request_parser import parse_request

RECORDING = Path(__file__).parent.parent / "tests/recordings/reports.xml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, nargs="+", default=[0, 1, 10, 100, 1000, 10_000])
    parser.add_argument("--runs", type=int, default=15)
    options = parser.parse_args()
    before, report, *_, after = re.split(rb"(?ms)^(<result>$.*?^</result>\n)", RECORDING.read_bytes())
    print(f"{'reports':>8} {'bytes':>10} {'median µs':>11} {'least':>10} {'most':>10}")
    for count in options.reports:
        body = before + report * count + after
        assert len(parse_request(body).reports) == count
        calls = max(1, 10_000_000 // len(body))
        seconds = timeit.repeat(partial(parse_request, body), number=calls, repeat=options.runs)
        times = [total / calls * 1e6 for total in seconds]
        print(
            f"{count:8} {len(body):10} {statistics.median(times):11.1f} {min(times):10.1f} {max(times):10.1f}"
        )


if __name__ == "__main__":
    main()
