"""The backbone's head: a last layer that is solved exactly on the training split, and then frozen.

Raw features are mostly what all images have in common, and say nothing of where a region is. The head gives each
region its standardised principal components, its place and its view, and the whole study's score for each finding.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cmas_jax.features.cache import FeatureCache
from cmas_jax.io.files import fingerprint, key_of
from cmas_jax.models.interface import Inputs

_CACHE_VERSION = 1
PLACE_CHANNELS = 3  # down, across, and whether the view is the study's first
_STUDIES_AT_ONCE = 32


def _places(positions: int) -> Float[np.ndarray, "2 positions"]:
    line = np.linspace(-1.5, 1.5, math.isqrt(positions), dtype=np.float32)
    return np.stack(np.meshgrid(line, line, indexing="ij")).reshape(2, -1)


@jax.jit
def summary(inputs: Inputs) -> Float[Array, "batch 5*channels"]:
    """Each channel's mean over a study, and how it leans: down, across, and toward the edges in each direction."""
    places = _places(inputs.features.shape[2])
    edges = np.abs(places) - np.abs(places).mean()
    shapes = np.concatenate([np.ones_like(places[:1]), places, 2 * edges]) / places.shape[1]
    shares = inputs.views / jnp.maximum(inputs.views.sum(1, keepdims=True), 1)
    pooled = jnp.einsum("bv,sp,bvpc->bsc", shares, shapes, inputs.features.astype(jnp.float32), precision="highest")
    return pooled.reshape(len(pooled), -1)


class Head(NamedTuple):
    mean: Float[np.ndarray, " channels"]
    components: Float[np.ndarray, "channels components"]
    weights: Float[np.ndarray, "5*channels classes"]
    offsets: Float[np.ndarray, " classes"]

    def __call__(self, inputs: Inputs) -> Inputs:
        return inputs._replace(features=np.asarray(_features(self, inputs)))  # type: ignore[arg-type]

    def cached(self, frozen: FeatureCache) -> FeatureCache:
        """A view's features depend on all of its study's views, so its key does too."""

        def compute(images: Sequence[tuple[int, int]]) -> np.ndarray:
            own, views = np.array(images).T
            studies, rows = np.unique(own, return_inverse=True)
            parts = [self(frozen.read(chunk)).features for chunk in in_chunks(studies)]
            return np.concatenate(parts)[rows, views]

        digest = key_of(b"".join(np.ascontiguousarray(part).tobytes() for part in self)).hex()
        folder = frozen.folder.with_name(fingerprint(_CACHE_VERSION, frozen.folder.name, digest))
        keys = [[key_of(b"".join([bytes([view]), *own])) for view in range(len(own))] for own in frozen.keys]
        channels = self.components.shape[1] + len(self.offsets) + PLACE_CHANNELS
        return FeatureCache(folder, keys, (frozen.shape[0], channels)).filled(compute)


def in_chunks(studies: np.ndarray) -> np.ndarray:
    """Of one size, which is compiled once. The last is padded."""
    return np.pad(studies, (0, -len(studies) % _STUDIES_AT_ONCE), constant_values=-1).reshape(-1, _STUDIES_AT_ONCE)


def principal_components(
    read: Callable[[np.ndarray], Inputs], studies: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The regions' mean, what projects them on their leading components once standardised, and their variances."""
    batches = map(read, in_chunks(studies))
    regions = np.concatenate([b.features[b.views].reshape(-1, b.features.shape[-1]) for b in batches], dtype=np.float32)
    mean = regions.mean(0)
    regions -= mean
    covariance = regions.T @ regions / len(regions)
    spread = np.sqrt(np.diag(covariance))
    scale = spread + spread.mean() + 1e-6  # a channel that is nearly always 0 must not be blown up
    variances, directions = (
        part[..., ::-1][..., :count] for part in np.linalg.eigh(covariance / np.outer(scale, scale))
    )
    return mean, directions / scale[:, None], variances


@jax.jit
def _features(head: Head, inputs: Inputs) -> Array:
    batch, views, positions, _ = inputs.features.shape
    parts = (
        jnp.dot(inputs.features - head.mean, head.components, precision="highest"),
        (jnp.dot(summary(inputs), head.weights, precision="highest") + head.offsets)[:, None, None],
        _places(positions).T,
        np.where(np.arange(views) == 0, 1, -1)[:, None, None],
    )
    joined = jnp.concatenate([jnp.broadcast_to(p, (batch, views, positions, p.shape[-1])) for p in parts], -1)
    return jnp.where(inputs.views[..., None, None], joined, 0).astype(jnp.float16)
