"""Tests a GPU and times it beside PyTorch, with no network. It prints a table for docs/performance.md.

python experiments/benchmarks/check_gpu.py --reports NLMCXR_reports.tgz --peer-python PYTHON_WITH_TORCH \\
    [--config.data.path=studies.csv --config.backbone.weights=FOLDER]

It runs the tests of the accelerator's branches, the three steps at batches of 32 and 256, and two epochs of il.py. The
--config flags are for that run; with none, it is on the synthetic phantoms. A part that fails, or is stopped when the
time is up, is reported, and the others still count.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PHASES = {"il": "Imitation", "rl": "REINFORCE", "generate": "Generation"}
BATCH_SIZES = (32, 256)
# PyTorch runs while JAX holds the GPU, so JAX must not claim most of its memory.
ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def output_of(name: str, arguments: list[str], seconds: float) -> str | None:
    """None if it failed. Each part is a process of its own, so that this one never holds the GPU."""
    start, command = time.monotonic(), [sys.executable, *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=seconds, env=os.environ | ENVIRONMENT, check=False
        )
    except subprocess.TimeoutExpired:
        print(f"{name}: stopped after {seconds:.0f} s.", flush=True)
        return None
    print(f"{name}: {'failed after' if done.returncode else 'took'} {time.monotonic() - start:.0f} s.", flush=True)
    if done.returncode:
        print((done.stdout + done.stderr)[-3000:], flush=True)
    return None if done.returncode else done.stdout


def table_rows(output: str) -> list[str]:
    *lines, last = output.splitlines()
    result = json.loads(last)
    unfair = ", not a fair timing" * any(line.startswith("Not a fair") for line in lines)
    return [
        f"| {name}, batch {result['batch_size']}{unfair * (phase != 'il')} | {result[phase]:.0f} | "
        f"{result['peer'][phase]:.0f} | {result['ratios'][phase]:.1f}× |"
        for phase, name in PHASES.items()
    ]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reports", required=True, help="NLMCXR_reports.tgz")
    parser.add_argument("--peer-python", required=True, help="a Python with torch for CUDA")
    parser.add_argument("--seconds", type=float, default=570, help="for everything")
    args, flags = parser.parse_known_args(argv)
    deadline = time.monotonic() + args.seconds
    card = output_of("Finding the GPU", ["-c", "import jax; print(jax.devices('gpu')[0].device_kind)"], 60)
    if not card:
        print("JAX sees no GPU. Install '.[cuda]'.")
        return 2
    steps = [str(Path(__file__).with_name("benchmark.py")), f"--reports={args.reports}"]
    steps += [f"--peer-python={args.peer_python}", "--steps=10"]
    with tempfile.TemporaryDirectory() as scratch:
        run = ["-m", "cmas_jax.main", "--config=il", f"--workdir={scratch}", "--config.train.epochs=2", *flags]
        parts = {
            "The tests": ["-m", "pytest", "-q", "-n4", str(ROOT / "tests/models/test_accelerator.py")],
            **{f"Batch {size}": [*steps, f"--batch-size={size}"] for size in BATCH_SIZES},
            "A short run": run,
        }
        outputs = {}
        for done, (name, arguments) in enumerate(parts.items()):
            share = min(1.5 / (len(parts) - done), 1)  # so that a slow part leaves time for the others
            outputs[name] = output_of(name, arguments, share * (deadline - time.monotonic()))
    print(outputs["A short run"] or "")
    print(f"| Studies a second on one {card.strip()} | cmas_jax | PyTorch | Ratio |", "|---|---:|---:|---:|", sep="\n")
    for output in filter(None, (outputs[f"Batch {size}"] for size in BATCH_SIZES)):
        print(*table_rows(output), sep="\n")
    return int(None in outputs.values())


if __name__ == "__main__":
    sys.exit(main())
