"""How the reader's time, memory and held-out AUROC grow with its studies, on synthetic features. Linux only.

python experiments/benchmarks/benchmark_reader.py [--studies 10000 100000]

Each finding is a faint direction in a few regions, planted in noise. The features are read from a cache on disk, as in
a run. Each size is fitted in a process of its own, and the first also by two processes on loopback. They are compared
with one process that has two devices, which adds in their order, and with one that has one, which rounds otherwise.
"""

import argparse
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from etils import epath

from cmas_jax.best.finder import Mentioned
from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.head import in_chunks
from cmas_jax.metrics.calibration import auroc
from cmas_jax.parallel import hosts, peers
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.training.reader import FOLDS, ReaderJob, ReaderStudies, fit_reader

SHAPE, CLASSES, HELD_OUT = (16, 64), 8, 4000


def planted(count: int, folder: Path) -> tuple[FeatureCache, np.ndarray]:
    """The first HELD_OUT studies are the same for every count."""
    signals = np.random.default_rng(0).normal(size=(CLASSES, *SHAPE)) * 0.09 * (np.arange(SHAPE[0]) % 4 == 0)[:, None]
    present = np.random.default_rng(1).random((HELD_OUT + count, CLASSES)) < 0.1

    def compute(images: list[tuple[int, int]]) -> np.ndarray:
        noise = np.stack([np.random.default_rng([2, study]).normal(size=SHAPE) for study, _ in images])
        return noise + np.tensordot(present[[study for study, _ in images]], signals, 1)

    keys = [[study.to_bytes(16, "big")] for study in range(len(present))]
    return FeatureCache(folder, keys, SHAPE).filled(compute), present


def measure(count: int, folder: Path) -> dict[str, object]:
    cache, present = planted(count, folder / "features")
    learned, nowhere = present[HELD_OUT:], np.zeros((count, CLASSES), np.int8)
    studies = ReaderStudies(
        lambda rows: cache.read(np.where(rows >= 0, rows + HELD_OUT, rows)),
        Mentioned(learned, nowhere, nowhere, nowhere > 0, nowhere == 0),
        np.arange(count) % FOLDS,
        nowhere.astype(np.float32),
        np.zeros(CLASSES, bool),
    )
    start = time.monotonic()
    reader = fit_reader(studies, range(CLASSES), ReaderJob(DataMesh(), epath.Path(folder / "run")))
    seconds = time.monotonic() - start
    seen = (reader.judge(reader.weigh(cache.read(rows))[0]) for rows in in_chunks(np.arange(HELD_OUT)))
    chances = np.concatenate([own.probability for own in seen])[:HELD_OUT]
    return {
        "seconds": round(seconds, 1),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "auroc": round(float(np.mean([*map(auroc, chances.T, present[:HELD_OUT].T)])), 4),
        "chances": chances[:200].tolist(),
    }


def in_processes(count: int, processes: int, devices: int = 1) -> dict[str, object]:
    with socket.socket() as probe, tempfile.TemporaryDirectory() as folder:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        command = [sys.executable, __file__, f"--studies={count}", "--worker", folder, str(port), str(processes)]
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
        workers = [subprocess.Popen([*command, str(number)], env=environment) for number in range(processes)]
        if any([worker.wait() for worker in workers]):  # noqa: C419 (every worker is waited for)
            raise SystemExit("A worker failed.")
        return json.loads(Path(folder, "result.json").read_text())


def work(count: int, folder: str, port: str, processes: str, number: str) -> None:
    coordinator = f"127.0.0.1:{port}" if int(processes) > 1 else ""
    config = RuntimeConfig(coordinator=coordinator, processes=int(processes), process_id=int(number), peer_timeout=300)
    with peers.joined(config):
        result = measure(count, Path(folder))
        if hosts.is_lead():
            Path(folder, "result.json").write_text(json.dumps(result))


def main(argv: list[str] | None = None) -> dict[str, object]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--worker", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.worker:
        work(args.studies[0], *args.worker)
        return {}
    sizes = {count: in_processes(count, 1) for count in args.studies}
    alone, *_ = [own.pop("chances") for own in sizes.values()]
    pair, two_devices = in_processes(args.studies[0], 2), in_processes(args.studies[0], 1, 2)["chances"]
    one_process = {"one_device": alone, "two_devices": two_devices}
    gaps = {name: np.abs(np.subtract(own, pair["chances"])) for name, own in one_process.items()}
    two = {"auroc": pair["auroc"]} | {name: {"largest": own.max(), "mean": own.mean()} for name, own in gaps.items()}
    print(json.dumps(results := {"synthetic": True, "studies": sizes, "two_processes": two}))
    return results


if __name__ == "__main__":
    main()
