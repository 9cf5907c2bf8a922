"""Whole commands, beside those of an earlier version. Pause other jobs first. Linux only.

python experiments/benchmarks/benchmark_commands.py first_run epochs --earlier PYTHON --manifest manifest.csv

PYTHON has the earlier version installed. The sides take turns, each with an empty cache, and both need the backbones'
weights at hand. `first_run` trains on the phantoms, and then times a first `predict`. `epochs` trains il.py on the
studies with two views, features included. `best` runs best.py, beside the earlier il.py. The last line is JSON.
"""

import argparse
import csv
import json
import math
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.io.files import write_csv

TRAIN = ("-m", "cmas_jax.main", "--workdir=run")
PREDICT = ("-c", "import sys; from cmas_jax.cli import main; sys.exit(main())", "predict", "run")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    finished: bool


def cost_of(command: list[str], folder: Path, most_cpu_seconds: float = math.inf) -> Cost:
    log, start = folder / "log.txt", time.monotonic()
    environment = os.environ | {"CMAS_JAX_CACHE": str(folder / "cache"), "HF_HUB_OFFLINE": "1"}
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, cwd=folder, env=environment) as job:
        if math.isfinite(most_cpu_seconds):
            resource.prlimit(job.pid, resource.RLIMIT_CPU, (math.ceil(most_cpu_seconds),) * 2)
        _, status, usage = os.wait4(job.pid, 0)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    # The kernel's count for the limit is coarser than this one.
    stopped = os.waitstatus_to_exitcode(status) == -signal.SIGKILL and cpu_seconds > most_cpu_seconds / 2
    if status and not stopped:
        raise SystemExit(f"{' '.join(command)} failed:\n{log.read_text()[-2000:]}")
    return Cost(time.monotonic() - start, cpu_seconds, usage.ru_maxrss / 1024, not status)


def data_flags(args: argparse.Namespace, job: str, folder: Path) -> list[str]:
    with args.manifest.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if job == "best" or row["images"].count("|") == 1][:: args.every]
    write_csv(folder / "manifest.csv", list(rows[0]), (list(row.values()) for row in rows))
    return ["--config.data.path=manifest.csv", f"--config.data.images={args.manifest.absolute().parent}"]


def one_side(args: argparse.Namespace, job: str, earlier: bool, most_cpu_seconds: float = math.inf) -> dict[str, Cost]:
    python = args.earlier if earlier else sys.executable
    with tempfile.TemporaryDirectory() as scratch:
        folder, command = Path(scratch), [python, *TRAIN, f"--config={'il' if earlier or job != 'best' else 'best'}"]
        if job != "first_run":
            command += data_flags(args, job, folder)
        if job == "epochs":
            command += [f"--config.train.epochs={args.epochs}", "--config.train.validate_every=1"]
            command += ["--config.train.impression_epochs=0"] * (not earlier)
        costs = {job: cost_of(command, folder, most_cpu_seconds)}
        if job == "first_run" and costs[job].finished:
            image = next(write_phantoms(folder / "new", 1, 1, "en", 64).parent.glob("images/*"))
            costs["predict"] = cost_of([python, *PREDICT, str(image)], folder)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=("first_run", "epochs", "best"))
    parser.add_argument("--earlier", required=True, metavar="PYTHON", help="an absolute path")
    parser.add_argument("--manifest", type=Path, help="a CSV file with an images column, whose views are parted by |")
    parser.add_argument("--every", type=int, default=1, help="take only one study in so many")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--stop-at", type=float, default=math.inf, help="times our CPU time, for the earlier side")
    args = parser.parse_args()
    if not args.manifest and args.jobs != ["first_run"]:
        parser.error("epochs and best need --manifest.")
    pairs: dict[str, list[tuple[Cost, Cost]]] = {}
    for job in args.jobs * args.rounds:
        ours = one_side(args, job, earlier=False)
        for name, theirs in one_side(args, job, True, args.stop_at * ours[job].cpu_seconds).items():
            pairs.setdefault(name, []).append((ours[name], theirs))
            sides = (f"{c.seconds:.0f} s, {c.cpu_seconds:.0f} s of CPU, {c.megabytes:.0f} MB" for c in pairs[name][-1])
            print(f"{name}: {', against '.join(sides)}{', and stopped unfinished' * (not theirs.finished)}", flush=True)
    results = {}
    for name, rounds in pairs.items():
        ratios = [ours.seconds / theirs.seconds for ours, theirs in rounds]
        finished = all(theirs.finished for _, theirs in rounds)
        results[name] = {"ratio" if finished else "ratio_at_most": statistics.median(ratios), "rounds": ratios}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
