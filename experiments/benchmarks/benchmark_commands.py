"""Whole commands, beside those of another version. Pause other jobs first. Linux only.

python experiments/benchmarks/benchmark_commands.py first_run --rounds 3 --earlier PYTHON --out FOLDER
python experiments/benchmarks/benchmark_commands.py best epochs --manifest manifest.csv --earlier PYTHON --out FOLDER
python experiments/benchmarks/benchmark_commands.py predict --rounds 3 --image chest.png --earlier PYTHON --out FOLDER

PYTHON has the other version installed. The sides take turns, each with an empty cache, and both need the backbones'
weights at hand. `first_run` trains il.py on the phantoms. `best` trains best.py, and `epochs` a few epochs of il.py,
features included. `predict` reports twice on one image, with the runs that `best` left. The last line is JSON.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

COMMAND = ("-c", "import sys; from cmas_jax.cli import main; sys.exit(main())")
TRAIN = ("-m", "cmas_jax.main", "--workdir=run")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} s of CPU, {self.megabytes:.0f} MB"


def cost_of(command: list[str], folder: Path) -> Cost:
    log, start = folder / "log.txt", time.monotonic()
    environment = os.environ | {"CMAS_JAX_CACHE": str(folder / "cache"), "HF_HUB_OFFLINE": "1"}
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, cwd=folder, env=environment) as job:
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed:\n{log.read_text()[-2000:]}")
    return Cost(time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def one_side(args: argparse.Namespace, job: str, side: str, python: str) -> dict[str, Cost]:
    folder = args.out.absolute() / job / side
    if folder.exists():
        shutil.rmtree(folder)  # of the round before
    folder.mkdir(parents=True)
    if job == "predict":
        command = [python, *COMMAND, "predict", f"../../best/{side}/run", str(args.image.absolute())]
        return {name: cost_of(command, folder) for name in ("first_predict", "later_predict")}
    command = [python, *TRAIN, f"--config={'best' if job == 'best' else 'il'}"]
    if job != "first_run":
        command += [f"--config.data.path={args.manifest.absolute()}"]
    if job == "epochs":
        command += [f"--config.train.epochs={args.epochs}"]
    return {job: cost_of(command, folder)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=("first_run", "epochs", "best", "predict"))
    parser.add_argument("--earlier", required=True, metavar="PYTHON", help="an absolute path")
    parser.add_argument("--out", required=True, type=Path, help="keeps the runs of the last round, as JOB/SIDE/run")
    parser.add_argument("--manifest", type=Path)
    parser.add_argument("--image", type=Path)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    if ({"epochs", "best"} & {*args.jobs} and not args.manifest) or ("predict" in args.jobs and not args.image):
        parser.error("epochs and best need --manifest, and predict needs --image.")
    ratios: dict[str, list[float]] = {}
    for job in args.jobs * args.rounds:
        ours = one_side(args, job, "ours", sys.executable)
        for name, theirs in one_side(args, job, "earlier", args.earlier).items():
            ratios.setdefault(name, []).append(ours[name].seconds / theirs.seconds)
            print(f"{name}: {ours[name]}, against {theirs}", flush=True)
    print(json.dumps({name: {"ratio": statistics.median(rounds), "rounds": rounds} for name, rounds in ratios.items()}))


if __name__ == "__main__":
    main()
