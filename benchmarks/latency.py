"""Latency under `steady` requests at a set rate, from each one's intended start. The backend is on.

python benchmarks/latency.py [--rate 1000]
"""

from rig import load_test, options, scratch_rig, spread

LONE_RATE = 20

parser = options(__doc__)
parser.add_argument("--rate", type=float, default=1000)
arguments = parser.parse_args()

with scratch_rig() as rig:
    app = rig.add_app("app", outputs=())  # the hosts upload nothing
    rig.submit(app, int(arguments.runs * (arguments.rate * arguments.seconds + 3000)) + 20_000)
    with rig.serving() as url:
        for name, rate, hosts in ("a lone request", LONE_RATE, 20), ("open loop", arguments.rate, 2000):
            flags = f"--rate={rate}", f"--hosts={hosts}"
            runs = [
                load_test(url, rig.key_file, "steady", arguments.seconds, *flags)
                for _ in range(arguments.runs)
            ]
            median, p99 = spread([run.p50_ms for run in runs], 1), spread([run.p99_ms for run in runs], 1)
            rates = spread([run.rpc_per_s for run in runs])
            print(f"{name}, {rates} a second: median {median} ms, p99 {p99} ms")
            print(f"  empty replies: {max(run.empty_share for run in runs):.1%} at most")
