"""Tests a GPU and times it beside PyTorch, with no network. It prints a table for docs/performance.md.

python FOLDER/check_gpu.py     in a folder that pack_gpu_check.py made

It runs the tests of the accelerator's branches, short runs of il, best and METransformer on the synthetic phantoms, and
the three steps at equal precision. A part that fails, or is stopped when its time is up, is reported, and the others
still count. The packed wheels go into a temporary folder, so this Python's own packages stay as they are.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
PHASES = {"il": "Imitation", "rl": "REINFORCE", "generate": "Generation"}
TIMINGS = {
    "batch 32, float32": ["--batch-size=32", "--steps=10"],
    "batch 256, float32": ["--batch-size=256", "--steps=10"],
    "batch 256, bfloat16": ["--batch-size=256", "--steps=10", "--bf16"],
}
CPU_TIMINGS = {"batch 32, float32": ["--il-steps=2", "--steps=1"]}
SHORT = ("data.phantoms=200", "tuning.epochs=1", "train.epochs=1", "model.sections=findings")
CORES_FOR_A_PART = 2
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # several processes share the GPU
    "NVIDIA_TF32_OVERRIDE": "0",  # or PyTorch's float32 LSTM would multiply in TF32, while ours does not
}


def output_of(name: str, arguments: list[str], deadline: float, scratch: Path) -> str | None:
    """None if it failed. Each part is a process of its own, so that this one never holds the GPU."""
    start, command = time.monotonic(), [sys.executable, *arguments]
    folders = {"PYTHONPATH": str(scratch / "site"), "CMAS_JAX_CACHE": str(scratch / "cache")}
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            timeout=deadline - start,
            cwd=HERE,
            env=os.environ | ENVIRONMENT | folders,
            check=False,
        )
    except subprocess.TimeoutExpired:
        print(f"{name}: stopped after {time.monotonic() - start:.0f} s.", flush=True)
        return None
    print(f"{name}: {'failed after' if done.returncode else 'took'} {time.monotonic() - start:.0f} s.", flush=True)
    if done.returncode:
        print((done.stdout + done.stderr)[-3000:], flush=True)
    return None if done.returncode else done.stdout


def table_rows(setting: str, output: str) -> list[str]:
    *lines, last = output.splitlines()
    result = json.loads(last)
    unfair = ", not a fair timing" * any(line.startswith("Not a fair") for line in lines)
    return [
        f"| {name}, {setting}{unfair * (phase != 'il')} | {result[phase]:.0f} | "
        f"{result['peer'][phase]:.0f} | {result['ratios'][phase]:.1f}× |"
        for phase, name in PHASES.items()
    ]


def check(args: argparse.Namespace, scratch: Path) -> int:
    deadline = time.monotonic() + args.seconds
    find = f"import jax; print(jax.devices({'cpu' if args.cpu else 'gpu'!r})[0].device_kind)"
    if not (card := output_of("Finding the device", ["-c", find], deadline, scratch)):
        print("JAX sees no GPU. Install 'jax[cuda13]', or pass --cpu to try this check without one.")
        return 2
    install = ["-m", "pip", "install", "--no-index", "--no-deps", f"--target={scratch / 'site'}"]
    if output_of("Unpacking", [*install, *map(str, HERE.glob("wheels/*.whl"))], deadline, scratch) is None:
        print("Run the copy of this script that lies in a folder made by pack_gpu_check.py.")
        return 2

    at_once = max(2, (os.cpu_count() or 1) // CORES_FOR_A_PART)
    train = ["-m", "cmas_jax.main", *(f"--config.{setting}" for setting in SHORT)]
    trials = {"The tests": ["-m", "pytest", "-q", f"-n{at_once // 2}", "-pno:cacheprovider", "tests"]}
    for recipe in ("il", "best", "metransformer"):
        trials[f"A short run of {recipe}"] = [*train, f"--config={recipe}", f"--workdir={scratch / recipe}"]
    trials_end = deadline - args.seconds / 3
    with ThreadPoolExecutor(at_once) as pool:  # these mostly compile, and are not timed
        outputs = list(pool.map(lambda name: output_of(name, trials[name], trials_end, scratch), trials))

    timings, rows = CPU_TIMINGS if args.cpu else TIMINGS, []
    steps = ["benchmark.py", "--reports=NLMCXR_reports.tgz", f"--peer-python={args.peer_python}"]
    for done, (setting, flags) in enumerate(timings.items()):
        share = min(1.5 / (len(timings) - done), 1)  # so that a slow one leaves time for the others
        end = time.monotonic() + share * (deadline - time.monotonic())
        outputs.append(output := output_of(f"The steps at {setting}", [*steps, *flags], end, scratch))
        rows += table_rows(setting, output) if output else []
    print(f"| Studies a second on one {card.strip()} | cmas_jax | PyTorch | Ratio |", "|---|---:|---:|---:|", sep="\n")
    print(*rows, sep="\n")
    return int(None in outputs)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with torch, if this one lacks it")
    parser.add_argument("--seconds", type=float, default=570, help="for everything")
    parser.add_argument("--cpu", action="store_true", help="try the check without a GPU, on too few steps to time")
    with tempfile.TemporaryDirectory() as scratch:
        return check(parser.parse_args(argv), Path(scratch))


if __name__ == "__main__":
    sys.exit(main())
