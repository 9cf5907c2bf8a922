"""Compiles the real steps, at the papers' sizes, for a TPU pod that is not there. Prints the memory on each chip.

It needs jax[tpu], best in an environment of its own, and neither a TPU nor a network:

    python -m venv /tmp/tpu && /tmp/tpu/bin/pip install '.[tpu]'
    unshare -n /tmp/tpu/bin/python experiments/benchmarks/compile_for_tpu.py v5e-16 v4-32

The exit code is 1 if a step does not fit.
"""

import os

# Before JAX loads libtpu, which would otherwise ask a cloud's metadata server which TPU this is.
os.environ |= {"TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}

import argparse
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax import ShapeDtypeStruct as Shape
from jax.experimental import topologies

from cmas_jax.config.loading import load_config
from cmas_jax.config.schema import Config
from cmas_jax.metrics.overlap import DocumentFrequencies
from cmas_jax.models.backbones.backbone import build_backbone
from cmas_jax.models.interface import Batch, Corpus, Inputs, ModelSpec, Reports
from cmas_jax.models.registry import build_model
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.run import Run
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import Vocabulary
from cmas_jax.training.reinforce import Reinforce, Rollouts
from cmas_jax.training.reward import Reward
from cmas_jax.training.trainer import StepRows, TrainState, adam, make_step

# Each pod's topology, and the GiB on one chip. A v4's name counts cores, of which a chip has two.
PODS = {"v5e-16": ("v5e:4x4", 16), "v5e-64": ("v5e:8x8", 16), "v4-32": ("v4:2x2x4", 32), "v4-128": ("v4:4x4x4", 32)}
CONFIGS = {"imitation": "il", "rollout": "rl", "reinforce": "rl", "metransformer": "metransformer"}


class NoExamples:
    """An objective is only traced here, so it loads nothing."""

    batch = None

    def __len__(self) -> int:
        return 0


def batch_shapes(config: Config, spec: ModelSpec, rows: int) -> Batch:
    views, features = config.data.max_views, build_backbone(config.backbone).feature_shape
    tokens = Shape((rows, spec.max_tokens), np.int32)
    findings = tokens if spec.section == "impression" else None
    return Batch(
        Inputs(Shape((rows, views, *features), np.float16), Shape((rows, views), bool), findings),
        Reports(tokens, Shape((rows, spec.max_sentences), np.int32)),
        Shape((rows, spec.terms), np.float32),
        Shape((rows,), bool),
    )


def placed(tree: Any, sharding: jax.sharding.Sharding) -> Any:
    return jax.tree.map(lambda leaf: Shape(leaf.shape, leaf.dtype, sharding=sharding), tree)


def lowered(name: str, config: Config, spec: ModelSpec, mesh: DataMesh) -> jax.stages.Lowered:
    model, settings = build_model(spec), config.train
    rows = len(mesh.padded(np.arange(settings.batch_size), settings.accumulate))
    batch, seeds = batch_shapes(config, spec, rows), Shape((rows, 2), np.uint32)
    corpus = Corpus(np.zeros((1, spec.max_tokens), np.int32), np.zeros((1, spec.max_sentences), np.int32))
    variables = jax.eval_shape(lambda inputs: model.init(jax.random.key(0), inputs, corpus), batch.inputs)
    loss, given = model.loss, batch
    if settings.objective == "reinforce":
        codec = SectionCodec(Vocabulary(), Labeller(Lexicon.load("", "en")), config.text)
        reward = Reward(config.reinforce, DocumentFrequencies.build(corpus.tokens), codec)
        objective = Reinforce(model, NoExamples(), reward, mesh)
        rollout = objective.roll_out.trace(placed(variables, mesh.whole), placed((batch.inputs, seeds), mesh.by_row))
        if name == "rollout":
            return rollout.lower()
        sampled = rollout.out_info[0]
        written = sampled.tokens.shape[:2]
        advantages, rewards = Shape((*written, spec.max_sentences + 1), np.float32), Shape(written, np.float32)
        loss, given = objective.loss, Rollouts(batch, sampled, advantages, rewards)
    optimiser = adam(settings.learning_rate, settings.clip_norm)
    state = TrainState(variables, jax.eval_shape(optimiser.init, variables["params"]))
    step_rows = StepRows(given, seeds, Shape((mesh.size, 2), np.int32))
    step = make_step(loss, optimiser, mesh, settings.accumulate)
    return step.lower(placed(state, mesh.whole), placed(step_rows, mesh.by_row))


def measure(args: argparse.Namespace) -> Iterator[tuple[str, str, int, float, float, int]]:
    terms = len(Lexicon.load("", "en").terms)
    for pod in args.pods:
        topology, capacity = PODS[pod]
        mesh = DataMesh(topologies.get_topology_desc(topology, "tpu").devices)
        for name in args.steps:
            flags = {"runtime.dtype": args.dtype} | ({"train.batch_size": args.batch_size} if args.batch_size else {})
            config = load_config(f"{CONFIGS[name]}:iu_xray", flags, lambda path: Run.open(path).config)
            spec = ModelSpec.of(config, args.section, args.vocabulary, terms)
            # Models shape their loops for the default backend, which here is the CPU that only compiles.
            with mock.patch("jax.default_backend", return_value="tpu"):
                memory = lowered(name, config, spec, mesh).compile().memory_analysis()
            # Donated buffers count among both the arguments and the outputs.
            held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
            scratch = memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
            yield pod, name, config.train.batch_size, held / 2**30, scratch / 2**30, capacity


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pods", nargs="+", choices=PODS)
    parser.add_argument("--steps", nargs="+", choices=CONFIGS, default=list(CONFIGS))
    parser.add_argument("--section", choices=("findings", "impression"), default="findings")
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument("--batch-size", type=int, help="over all chips; by default the config's")
    parser.add_argument("--vocabulary", type=int, default=2000)
    args = parser.parse_args()
    print(
        "| Pod | Step | Batch | Arrays | Scratch and code | Total GiB a chip | Capacity |", "|---" * 7 + "|", sep="\n"
    )
    fits = True
    for pod, name, batch, held, scratch, capacity in measure(args):
        print(
            f"| {pod} | {name} | {batch} | {held:.2f} | {scratch:.2f} | {held + scratch:.2f} | {capacity} |", flush=True
        )
        fits &= held + scratch <= capacity
    return int(not fits)


if __name__ == "__main__":
    sys.exit(main())
