"""Studies a second by imitation, by REINFORCE and generating, beside CMAS in PyTorch. Pause other jobs first.

python experiments/benchmarks/benchmark.py --reports NLMCXR_reports.tgz [--peer-python PYTHON_WITH_TORCH] [--rounds 3]
python experiments/benchmarks/benchmark.py --reports NLMCXR_reports.tgz --models [CONFIG ...]   each model's rates, too

Both sides do the same work: the paper's sizes, float32, fresh batches, host work included and compiling apart; 62
imitation steps, then sampling at temperature 1. They take turns, and each ratio is the median over the rounds. The
last line is JSON with the baseline's keys.
"""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from profile_split import profile_split
from workload import Workload

from cmas_jax.cli.console import run_command
from cmas_jax.config.loading import load_config
from cmas_jax.config.schema import DecodeConfig, RuntimeConfig
from cmas_jax.config.values import to_config
from cmas_jax.errors import InputError
from cmas_jax.parallel import runtime

SAMPLING = DecodeConfig("sample", clean="off")  # as the baseline samples
PHASES = ("il", "rl", "generate")
MODELS = ("il", "cmas_w", "cmas_nw_aw", "cnn_rnn", "lrcn", "softatt_vision", "att2in", "adaatt", "coatt", "hrgr")
MODELS += ("metransformer:small",)
_USEFUL_GFLOP = 1.1  # of one study's imitation step, at the paper's sizes


def time_ours(args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    settings = {"train.batch_size": args.batch_size, "runtime.dtype": "bfloat16" if args.bf16 else "float32"}
    work = Workload(args.reports, to_config(settings), scratch)
    il, rl = work.imitate(args.il_steps), work.reinforce(args.steps)
    generate = work.generate(args.steps, SAMPLING)
    if args.profile:
        print("Imitation:", profile_split(lambda: work.imitate(4), scratch), flush=True)
        print("Generation:", profile_split(lambda: work.generate(4, SAMPLING), scratch), flush=True)
    return {
        "il": il.rate,
        "rl": rl.rate,
        "generate": generate.rate,
        "rl_words_per_report": rl.words_per_report,
        "generate_words_per_report": generate.words_per_report,
        "reward_share": rl.host_share,
        "compile_seconds": il.compile_seconds + rl.compile_seconds + generate.compile_seconds,
        "matmul_gflops": matmul_gflops(),
        "vocabulary": len(work.vocabulary),
    }


def time_peer(args: argparse.Namespace) -> dict[str, Any]:
    flags = {"reports": args.reports, "batch-size": args.batch_size, "il-steps": args.il_steps, "steps": args.steps}
    command = [args.peer_python, str(args.peer), *(f"--{name}={value}" for name, value in flags.items())]
    command += ["--device=cuda"] * (jax.default_backend() == "gpu") + ["--bf16"] * args.bf16
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(f"The baseline failed. Does {args.peer_python} have torch?\n{done.stderr[-500:]}")
    return json.loads(done.stdout.splitlines()[-1])


def matmul_gflops(side: int = 2048) -> float:
    matrix, multiply, seconds = jnp.ones((side, side)), jax.jit(lambda a: a @ a), []
    for _ in range(8):
        start = time.perf_counter()
        multiply(matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / statistics.median(seconds[1:]) / 1e9


def time_models(args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    """Each config at its own sizes, after `--model-steps` steps of imitation. Generation samples."""
    results = {}
    for name in args.models or MODELS:
        config = load_config(name, {"data.path": str(args.reports)}, lambda _: to_config({}))
        work = Workload(args.reports, config, scratch)
        il, generate = work.imitate(args.model_steps), work.generate(args.model_steps // 2, SAMPLING)
        results[name] = {"il": il.rate, "generate": generate.rate, "words_per_report": generate.words_per_report}
        if config.model.name == "metransformer":
            one = dataclasses.replace(config.model.metransformer, experts=1)
            alone = Workload(
                args.reports,
                dataclasses.replace(config, model=dataclasses.replace(config.model, metransformer=one)),
                scratch,
            )
            # The first expert of the same weights, so that its reports are as long.
            alone.variables = jax.tree.map(
                lambda like, old: old[tuple(map(slice, like.shape))], alone.variables, work.variables
            )
            single = alone.generate(args.model_steps // 2, SAMPLING)
            experts = config.model.metransformer.experts
            results[name] |= {
                "together_over_singly": experts * generate.rate / single.rate,
                "single_words_per_report": single.words_per_report,
                "voting_share": generate.host_share,
            }
        print(f"{name:20}", ", ".join(f"{key} {value:.3g}" for key, value in results[name].items()), flush=True)
    return results


def medians(rounds: list[dict[str, Any]]) -> dict[str, Any]:
    numbers = [key for key, value in rounds[0].items() if isinstance(value, float)]
    return rounds[0] | {key: round(statistics.median(own[key] for own in rounds), 3) for key in numbers}


def benchmark(args: argparse.Namespace) -> int:
    result: dict[str, Any] = {"threads": os.cpu_count(), "load_at_start": round(os.getloadavg()[0], 2)}
    with tempfile.TemporaryDirectory() as scratch:
        runtime.start(RuntimeConfig(cache=scratch))  # an empty cache, so that the first round's compiling is real
        ours, theirs = [], []
        for _ in range(args.rounds):
            ours.append(time_ours(args, Path(scratch)))
            theirs += [time_peer(args)] if args.peer_python else []
        if ours:
            result |= medians(ours) | {"compile_seconds": round(ours[0]["compile_seconds"], 1)}
            result["il_share_of_matmul_rate"] = round(result["il"] * _USEFUL_GFLOP / result["matmul_gflops"], 3)
        if theirs:
            pairs = list(zip(ours, theirs, strict=True))
            result |= {"peer": medians(theirs), "ratios": medians([{p: a[p] / b[p] for p in PHASES} for a, b in pairs])}
            for phase in PHASES:
                each = ", ".join(f"{a[phase] / b[phase]:.2f}" for a, b in pairs)
                rates = f"{result[phase]:7.1f} against {result['peer'][phase]:6.1f} studies a second"
                print(f"{phase:9}{rates}: {result['ratios'][phase]:.2f}x ({each})")
            for key in ("rl_words_per_report", "generate_words_per_report"):
                if abs(result[key] / result["peer"][key] - 1) > 0.1:
                    print(f"Not a fair timing: {key} is {result[key]:.1f}, against {result['peer'][key]:.1f}.")
        if args.models is not None:
            result["models"] = time_models(args, Path(scratch))
    settings = {name: getattr(args, name) for name in ("batch_size", "il_steps", "steps", "bf16")}
    versions = {"jax": jax.__version__, "torch": theirs[0]["torch"] if theirs else None}
    print(
        json.dumps(
            result | settings | versions | {"reports": str(args.reports), "device": jax.devices()[0].device_kind}
        )
    )
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reports", required=True, type=Path, help="NLMCXR_reports.tgz")
    parser.add_argument("--peer-python", help="a Python with torch. Without it, only our side is timed")
    parser.add_argument("--peer", type=Path, default=Path(__file__).resolve().with_name("cmas_torch.py"))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--il-steps", type=int, default=60)
    parser.add_argument("--steps", type=int, default=30, help="timed steps of rl and of generate")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--profile", action="store_true", help="also print where a CPU's time goes")
    parser.add_argument("--models", nargs="*", metavar="CONFIG", help="also time these configs, or every model")
    parser.add_argument("--model-steps", type=int, default=12)
    args = parser.parse_args()
    return run_command(lambda: benchmark(args))


if __name__ == "__main__":
    sys.exit(main())
