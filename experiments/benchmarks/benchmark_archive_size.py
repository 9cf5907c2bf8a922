"""How time and memory grow with the archive. Linux only.

python experiments/benchmarks/benchmark_archive_size.py manifest.csv [--times 10] [--config.FIELD=VALUE ...]

It runs a whole job on a manifest, and on that manifest repeated under new ids, each with an empty cache. The default
model is the phantoms' small one, whose own small footprint hides none of the growth. The last line is JSON.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from cmas_jax.io.files import write_csv

SETTINGS = ("data.stored_size=256", "tuning.labels=none", "train.epochs=2", "train.validate_every=1")
# Each phase lies between two lines of the job's log. The second epoch has no compiling in it.
PHASES = {
    "preparation_seconds": ("Run folder", "findings-imitation:"),
    "epoch_seconds": ("findings-imitation, epoch 1,", "findings-imitation, epoch 2,"),
}


def repeated(manifest: Path, times: int, path: Path) -> Path:
    with manifest.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    copies = (row | {key: f"{n}_{row[key]}" for key in ("id", "patient")} for n in range(times) for row in rows)
    write_csv(path, list(rows[0]), (list(row.values()) for row in copies))
    return path


def own_megabytes(pid: int) -> float:
    """Resident memory, less mapped files."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024


def measure(manifest: Path, times: int, flags: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        data = repeated(manifest, times, Path(scratch) / "manifest.csv")
        settings = (*SETTINGS, f"data.path={data}", f"data.images={manifest.parent}", f"runtime.cache={scratch}/cache")
        command = [sys.executable, "-m", "cmas_jax.main", "--config=il:phantoms", f"--workdir={scratch}/run"]
        command += [*(f"--config.{setting}" for setting in settings), *flags]
        job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        log, peak = list[tuple[float, str]](), 0.0
        reader = threading.Thread(target=lambda: log.extend((time.monotonic(), line) for line in job.stderr or ()))
        reader.start()
        while job.poll() is None:
            peak = max(peak, own_megabytes(job.pid))
            time.sleep(0.05)
        reader.join()
    if job.returncode:
        raise SystemExit("".join(line for _, line in log))

    def when(start: str) -> float:
        return next(moment for moment, line in log if line.startswith(start))

    return {name: when(end) - when(start) for name, (start, end) in PHASES.items()} | {"peak_megabytes": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path, help="a CSV file with id and patient columns")
    parser.add_argument("--times", type=int, default=10)
    args, flags = parser.parse_known_args()
    small, large = (measure(args.manifest.absolute(), times, flags) for times in (1, args.times))
    for name in small:
        print(f"{name:20}{small[name]:8.1f} to {large[name]:8.1f}: {large[name] / small[name]:.2f}x")
    print(json.dumps({"once": small, "repeated": large, "times": args.times}))


if __name__ == "__main__":
    main()
