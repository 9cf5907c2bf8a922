"""Feature extraction on the CPU, beside PyTorch's.

python experiments/benchmarks/benchmark_features.py --peer-python PYTHON_WITH_TORCH_AND_TRANSFORMERS [--backbone dinov2]

Both sides turn the same 256-pixel grey squares into features of 224-pixel images, in float32, with the same weights.
PyTorch gets the best of its two memory formats and of several batch sizes. The sides take turns, and the result is
the median of the rounds' ratios. The last line is JSON.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

PEER_BATCH_SIZES = (2, 4, 8, 16, 32)
WEIGHTS = {"resnet50": "microsoft/resnet-50", "dinov2": "facebook/dinov2-small"}


def rate(extract: Callable[[np.ndarray], Any], images: int, batch_size: int) -> float:
    """Images a second, after a few to warm up."""
    batches = np.random.default_rng(0).integers(0, 256, (max(images // batch_size, 1), batch_size, 256, 256), np.uint8)
    extract(batches[0, : max(PEER_BATCH_SIZES)])
    start = time.perf_counter()
    for pixels in batches:
        extract(pixels)
    return len(batches) * batch_size / (time.perf_counter() - start)


def serve_pytorch(name: str, images: int) -> None:
    """Prints its best settings, then a rate for each line that it reads."""
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(WEIGHTS[name]).eval()
    mean, deviation = (torch.tensor(x)[:, None, None] for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))

    def timed(images: int, layout: str, batch_size: int) -> float:
        memory_format = getattr(torch, layout)
        model.to(memory_format=memory_format)

        @torch.no_grad()
        def extract(pixels: np.ndarray) -> np.ndarray:
            grey = torch.from_numpy(pixels)[:, None] / 255
            grey = torch.nn.functional.interpolate(grey, 224, mode="bilinear", antialias=True)
            return model(((grey - mean) / deviation).contiguous(memory_format=memory_format)).last_hidden_state.numpy()

        return rate(extract, images, batch_size)

    settings = [(layout, size) for layout in ("contiguous_format", "channels_last") for size in PEER_BATCH_SIZES]
    best = max(settings, key=lambda setting: timed(max(PEER_BATCH_SIZES), *setting))
    print(f"{best[0]}, batch {best[1]}", flush=True)
    for _ in sys.stdin:
        print(timed(images, *best), flush=True)


def compare(options: argparse.Namespace) -> dict[str, Any]:
    import jax

    from cmas_jax.config.schema import BackboneConfig
    from cmas_jax.features.encoder import IMAGES_PER_SHARD, FrozenEncoder
    from cmas_jax.models.backbones.backbone import build_backbone
    from cmas_jax.parallel.mesh import DataMesh
    from cmas_jax.parallel.runtime import reuse_freed_memory

    reuse_freed_memory()
    jax.config.update("jax_platforms", "cpu")
    backbone = build_backbone(BackboneConfig(options.backbone))
    encoder = FrozenEncoder(backbone, backbone.initial_variables(), DataMesh(), options.batch_size)
    start = time.perf_counter()
    encoder.encode([np.zeros((256, 256), np.uint8)])
    compile_seconds = time.perf_counter() - start

    command = [options.peer_python, __file__, "--serve", f"--backbone={options.backbone}", f"--images={options.images}"]
    # What reuse_freed_memory does for our side.
    environment = os.environ | {
        "MALLOC_MMAP_THRESHOLD_": str(2**29),
        "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
        "MALLOC_ARENA_MAX": "1",
    }
    ours, theirs = [], []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as peer:
        assert peer.stdin and peer.stdout
        if not (settings := peer.stdout.readline().strip()):
            raise SystemExit(
                f"{options.peer_python} could not run PyTorch's {options.backbone}. It needs torch and transformers."
            )
        for _ in range(options.rounds):
            print(file=peer.stdin, flush=True)
            theirs.append(float(peer.stdout.readline()))
            ours.append(rate(encoder.encode, options.images, min(options.images, IMAGES_PER_SHARD)))
            print(f"cmas_jax {ours[-1]:.1f}, PyTorch {theirs[-1]:.1f} images/s: {ours[-1] / theirs[-1]:.2f}x")
    return {
        "images_per_s": statistics.median(ours),
        "pytorch_images_per_s": statistics.median(theirs),
        "ratio": statistics.median(a / b for a, b in zip(ours, theirs, strict=True)),
        "pytorch_settings": settings,
        "compile_seconds": compile_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with torch and transformers")
    parser.add_argument("--backbone", choices=WEIGHTS, default="resnet50")
    parser.add_argument("--batch-size", type=int, default=0, help="ours; 0 is what a run takes")
    parser.add_argument("--images", type=int, default=96, help="for each side, in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve_pytorch(options.backbone, options.images)
    else:
        print(json.dumps(compare(options)))


if __name__ == "__main__":
    main()
