"""What flat and hierarchical baselines have in common."""

from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from cmas_jax.errors import InputError
from cmas_jax.models.interface import Inputs, ModelSpec, ReportModel
from cmas_jax.models.layers import regions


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


def repeat_rows(tree: Any, times: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.repeat(leaf, times, 0), tree)


def merge_candidates(tree: Any) -> Any:
    """[batch, candidates, ...] to [batch * candidates, ...]."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def split_candidates(tree: Any, candidates: int) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, candidates, *leaf.shape[1:]), tree)
