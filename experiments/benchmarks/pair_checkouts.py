"""The speed of benchmark.py's three steps in this checkout, over that in another. Pause other jobs first.

python experiments/benchmarks/pair_checkouts.py OTHER_CHECKOUT --reports NLMCXR_reports.tgz [--rounds 2]

Each checkout runs its own benchmark.py. They take turns, and each ratio is the median over the rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

_PHASES = ("il", "rl", "generate")


def rates(checkout: Path, python: str, flags: list[str]) -> dict[str, float]:
    command = [python, str(checkout / "experiments/benchmarks/benchmark.py"), *flags]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--other-python", default=sys.executable, help="if that checkout needs other packages")
    parser.add_argument("--rounds", type=int, default=2)
    args, flags = parser.parse_known_args()
    sides = [(Path(__file__).resolve().parents[2], sys.executable), (args.other.resolve(), args.other_python)]
    rounds = []
    for number in range(args.rounds):
        results = {side: rates(*side, flags) for side in sides[:: -1 if number % 2 else 1]}
        rounds.append([results[side] for side in sides])
    for key in (*_PHASES, "rl_words_per_report", "generate_words_per_report", "compile_seconds"):
        each = ", ".join(f"{ours[key]:.1f} against {theirs[key]:.1f}" for ours, theirs in rounds)
        print(f"{key}: {statistics.median(ours[key] / theirs[key] for ours, theirs in rounds):.3f} ({each})")


if __name__ == "__main__":
    main()
