"""Kills a run at ten random moments, and checks that it ends as an unbroken one does, bit for bit.

python experiments/benchmarks/kill_and_resume.py [--seed 0] [--folder SCRATCH]

The job is small and on the CPU: synthetic phantoms, a tuned backbone, imitation, then REINFORCE. Each of the two runs
has a cache of its own, so the broken one is also killed while it fills that.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cmas_jax.data.phantoms import write_phantoms

SETTINGS = {
    "data.columns": "impression=",  # a second section would only repeat the first
    "model.hidden_size": 16,
    "model.embedding_size": 16,
    "model.dropout": 0.1,
    "tuning.stages": 2,
    "tuning.epochs": 6,
    "reinforce.imitation_epochs": 12,
    "reinforce.imitation_learning_rate": 0.01,
    "train.epochs": 12,
    "train.validate_every": 1,
    "train.checkpoint_seconds": 0.2,
}


@dataclass(frozen=True)
class Job:
    folder: Path  # holds the run, the cache and the log
    arguments: Sequence[str]

    @property
    def run(self) -> Path:
        return self.folder / "run"

    @property
    def log(self) -> Path:
        return self.folder / "log"

    def start(self) -> subprocess.Popen[bytes]:
        places = [f"--workdir={self.run}", f"--config.runtime.cache={self.folder / 'cache'}"]
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.log.open("wb") as log:
            command = [sys.executable, "-m", "cmas_jax.main", *places, *self.arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"JAX_PLATFORMS": "cpu"})

    def finish(self) -> None:
        if self.start().wait():
            raise RuntimeError(f"The job failed:\n{self.log.read_text()}")

    def kill(self, has_begun: Callable[["Job"], bool], delay: float) -> None:
        """Starts the job, and sends SIGKILL `delay` seconds into a phase."""
        process = self.start()
        try:
            while process.poll() is None and not has_begun(self):
                time.sleep(0.01)
            time.sleep(delay)
            if process.poll() is not None:
                raise RuntimeError(f"The job ended before it could be killed:\n{self.log.read_text()}")
        finally:
            process.kill()
            process.wait()

    def outcome(self) -> dict[str, object]:
        """The weights, logs and results, and each stage's last step, best score, patience and checksum of its state."""
        files = [*self.run.glob("model/*"), *self.run.glob("logs/*.jsonl"), *self.run.glob("*.csv")]
        outcome: dict[str, object] = {str(file.relative_to(self.run)): file.read_bytes() for file in files}
        for stage in self.run.glob("checkpoints/*"):
            outcome[f"checkpoints/{stage.name}"] = json.loads(max(stage.glob("*/progress/metadata")).read_text())
        return outcome | {"metrics.json": (self.run / "metrics.json").read_bytes()}


def logged(text: str) -> Callable[[Job], bool]:
    return lambda job: text in job.log.read_text(errors="replace")


def saving(stage: str) -> Callable[[Job], bool]:
    def is_saving(job: Job) -> bool:
        folder = job.run / "checkpoints" / stage
        unfinished = (path for path in folder.glob("[0-9]*") if not path.name.isdigit())  # Orbax renames a whole one
        return logged(f"{stage}, epoch")(job) and any(unfinished)

    return is_saving


# In the order of a run: how to tell that the phase has begun, and the most seconds to wait after that.
PHASES = [
    ("preparing", logged("Preparing the images"), 2.0),
    ("compiling", logged("tuning: "), 1.0),
    ("tuning", logged("tuning, epoch"), 0.3),
    ("saving", saving("tuning"), 0.02),
    ("caching", logged("Caching the features"), 0.4),
    ("imitation", logged("findings-imitation, epoch"), 0.5),
    ("saving", saving("findings-imitation"), 0.02),
    ("imitation", logged("findings-imitation, epoch"), 0.5),
    ("saving", saving("findings-reinforce"), 0.02),
    ("REINFORCE", logged("findings-reinforce, epoch"), 0.3),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("--folder", type=Path, help="where to make a scratch folder, which is kept")
    args = parser.parse_args()
    folder, moments = Path(tempfile.mkdtemp(prefix="kill_and_resume-", dir=args.folder)), random.Random(args.seed)
    settings = SETTINGS | {"data.path": write_phantoms(folder / "data", 400, 0, "en", 64)}
    arguments = ["--config=rl:phantoms", *(f"--config.{name}={value}" for name, value in settings.items())]
    unbroken, broken = Job(folder / "unbroken", arguments), Job(folder / "broken", arguments)
    print(f"Working in {folder}.", flush=True)
    with ThreadPoolExecutor(1) as beside:
        reference = beside.submit(unbroken.finish)
        for phase, has_begun, longest in PHASES:
            delay = moments.uniform(0, longest)
            broken.kill(has_begun, delay)
            print(
                f"Killed {delay:.3f} s into {phase}, after: {broken.log.read_text().splitlines()[-1]:.80}", flush=True
            )
        broken.finish()
        reference.result()
    wanted, got = unbroken.outcome(), broken.outcome()
    names = sorted(wanted.keys() | got.keys())
    for name in names:
        print(f"{'identical' if wanted.get(name) == got.get(name) else 'DIFFERENT'}  {name}")
    return int(wanted != got)


if __name__ == "__main__":
    sys.exit(main())
