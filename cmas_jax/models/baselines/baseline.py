"""What flat and hierarchical baselines have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cmas_jax.errors import InputError
from cmas_jax.models import layout
from cmas_jax.models.backend import on_accelerator
from cmas_jax.models.interface import Inputs, ModelSpec, ReportModel
from cmas_jax.models.layers import regions
from cmas_jax.text.vocabulary import PAD

_CHUNK = 8
_CHUNKS_ON_ACCELERATOR = 5


@dataclass(frozen=True)
class Baseline(ReportModel):
    reads_findings: ClassVar[bool] = False

    def __post_init__(self) -> None:
        config = self.spec.config
        if config.impression_inputs == "text" and not self.reads_findings:
            raise InputError(
                f"config.model.impression_inputs is 'text', but {config.name} reads only the image. "
                "Set it to 'vision', or use configs/softatt_text.py."
            )


class RegionEncoder(nn.Module):
    """Every position of every view at the hidden size, and which of them exist."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, inputs: Inputs) -> tuple[jax.Array, jax.Array]:
        features, mask = regions(inputs)
        return nn.relu(nn.Dense(self.spec.config.hidden_size, dtype=self.spec.compute_dtype)(features)), mask


def embedding(entries: int, spec: ModelSpec) -> nn.Embed:
    """Starts at the same scale as the embeddings of CMAS, so that neither learns faster for it."""
    return nn.Embed(entries, spec.config.embedding_size, embedding_init=nn.initializers.normal(1.0))


def follow(
    step: Callable[[Any, Any], tuple[Any, Array, Any]],
    logits: Callable[[Array, Array, Array, Array], Array],
    state: Any,
    fed: Any,
    targets: Int[Array, "rows steps"],
) -> tuple[Float[Array, "rows steps"], Any]:
    """Runs a recurrent decoder along given tokens: each target's log-probability, and every step's extra result.

    `step(state, fed[:, t])` gives the next state, an output and an extra result. `logits(outputs, word, sentence,
    place)` takes several steps at once, time first, with where each lies in its sentence and section.

    Steps run in chunks. One that holds only padding is skipped, and the others are recomputed for the gradient:
    keeping attention's activations for every word would take gigabytes.
    """
    steps = targets.shape[1]
    size = -(-steps // _CHUNKS_ON_ACCELERATOR) if on_accelerator() else _CHUNK

    def to_chunks(leaf: Array) -> Array:
        leaf = jnp.pad(leaf.swapaxes(0, 1), [(0, -steps % size)] + [(0, 0)] * (leaf.ndim - 1), constant_values=PAD)
        return leaf.reshape(-1, size, *leaf.shape[1:])

    def one_step(state: Any, fed: Any) -> tuple[Any, Any]:
        state, output, extra = step(state, fed)
        return state, (output, extra)

    @jax.jit  # traced once, for its shapes and for the loop
    def run(state: Any, fed: Any, targets: Array, where: tuple[Array, ...]) -> tuple[Any, Any]:
        state, (outputs, extra) = jax.lax.scan(one_step, state, fed)
        chosen = jnp.take_along_axis(jax.nn.log_softmax(logits(outputs, *where)), targets[..., None], -1)[..., 0]
        return state, (jnp.where(targets != PAD, chosen, 0), extra)

    def run_if_live(state: Any, chunk: tuple[Any, ...]) -> tuple[Any, Any]:
        shapes = jax.eval_shape(run, state, *chunk)[1]
        return jax.lax.cond(
            (chunk[1] != PAD).any(),
            lambda: run(state, *chunk),
            lambda: (state, jax.tree.map(jnp.zeros_like, shapes)),
        )

    place = jnp.broadcast_to(jnp.arange(steps), targets.shape)
    where = (layout.word_positions(targets), layout.sentence_ids(targets), place)
    chunks = jax.tree.map(to_chunks, (fed, targets, where))
    _, results = jax.lax.scan(jax.checkpoint(run_if_live, prevent_cse=False), state, chunks)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:steps].swapaxes(0, 1), results)
