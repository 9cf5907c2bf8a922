"""A small network that scores every region of the first view for every term. It never sees a box.

A study's score is the log-sum-exp of its regions'. Where a report names a side or a zone, the regions there must hold
most of that sum, which is what makes the scores a map.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, Key

Weights = dict[str, Array]

_WIDTH, _DROPOUT = 64, 0.2
_BLUR = 0.05  # of the image's side: a finding is larger than a region, and a stray score is not
_PLACE_WEIGHT = 0.5
# As shares of the image: the patient's left, which is the viewer's right; the right; and the midline. Then the zones.
_COLUMNS = ((0.5, 0.92), (0.08, 0.5), (0.38, 0.68))
_BANDS = ((0.08, 0.37), (0.34, 0.56), (0.53, 0.85))


class Mentioned(NamedTuple):
    """What reports or labels say. A side or a zone is its index in SIDES or ZONES, so 0 where none is named."""

    present: Bool[np.ndarray, "studies terms"]
    side: Int[np.ndarray, "studies terms"]
    zone: Int[np.ndarray, "studies terms"]
    midline: Bool[np.ndarray, "studies terms"]  # it is present, and of a kind that has no side
    known: Bool[np.ndarray, "studies terms"]  # a report speaks of every finding, and a table of labels only of its own


class Found(NamedTuple):
    score: Float[Array, "batch terms"]
    sides: Float[Array, "batch terms 3"]  # log-probabilities, if the finding is there
    shares: Float[Array, "batch terms 3 3"]  # of the map, in each column and band
    maps: Float[Array, "batch positions terms"]  # each sums to 1


def _areas(positions: int) -> Float[np.ndarray, "positions 3 3"]:
    side = math.isqrt(positions)
    middles = (np.arange(side) + 0.5) / side

    def within(spans: tuple[tuple[float, float], ...]) -> np.ndarray:
        start, end = np.transpose(spans)[:, None]
        return np.clip(np.minimum(middles[:, None] - start, end - middles[:, None]) * side + 0.5, 0, 1)

    return np.einsum("yz,xh->yxhz", within(_BANDS), within(_COLUMNS)).reshape(positions, 3, 3).astype(np.float32)


def blurred(maps: Float[Array, "batch positions terms"]) -> Float[Array, "batch positions terms"]:
    side = math.isqrt(maps.shape[1])
    kernel = np.exp(-((np.subtract.outer(*[np.arange(side)] * 2) / side / _BLUR) ** 2) / 2).astype(np.float32)
    kernel /= kernel.sum(1, keepdims=True)
    return jnp.einsum("yi,xj,bijt->byxt", kernel, kernel, maps.reshape(len(maps), side, side, -1)).reshape(maps.shape)


def find(weights: Weights, regions: Float[Array, "batch positions channels"]) -> Found:
    scores = blurred(jax.nn.relu(regions @ weights["hidden"] + weights["position"]) @ weights["terms"])
    highest = jax.lax.stop_gradient(scores.max(1, keepdims=True))
    mass = jnp.exp(scores - highest)
    total = mass.sum(1)
    shares = jnp.einsum("bpt,phz->bthz", mass, _areas(regions.shape[1])) / total[..., None, None] + 1e-6
    left, right, _ = jnp.moveaxis(jnp.log(shares.sum(-1)), -1, 0)
    sides = jax.nn.log_softmax(jnp.stack([left, right, (left + right) / 2], -1) + weights["sides"])
    score = jnp.log(total / regions.shape[1]) + highest[:, 0] + weights["offsets"]
    return Found(score, sides, shares, mass / total[:, None])


def new_finder(shape: tuple[int, int], rates: Float[np.ndarray, " terms"], seed: int) -> dict[str, np.ndarray]:
    """For so many positions and channels, and findings that are so common."""
    random, (positions, channels) = np.random.default_rng(seed), shape
    weights = {
        "hidden": random.normal(0, 0.5 * channels**-0.5, (channels, _WIDTH)),
        "position": np.zeros((positions, _WIDTH)),
        "terms": random.normal(0, 0.02, (_WIDTH, len(rates))),
        "offsets": np.log(rates / (1 - rates)),
        "sides": np.zeros((len(rates), 3)),
    }
    return {name: value.astype(np.float32) for name, value in weights.items()}


def dropped_out(regions: Float[Array, "batch positions channels"], keys: Key[Array, " batch"]) -> Array:
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - _DROPOUT, (1, regions.shape[-1])))(keys)
    return regions * kept / (1 - _DROPOUT)


def finder_losses(weights: Weights, regions: Array, said: Mentioned) -> Float[Array, " batch"]:
    found = find(weights, regions)
    side, zone = jax.nn.one_hot(said.side - 1, 3), jax.nn.one_hot(said.zone - 1, 3)
    columns = jnp.stack([(said.side != 2) & ~said.midline, (said.side != 1) & ~said.midline, said.midline], -1)
    in_place = (found.shares * columns[..., None] * (zone + (said.zone == 0)[..., None])[..., None, :]).sum((-2, -1))
    places = (side * found.sides).sum(-1) + ((said.side + said.zone > 0) | said.midline) * jnp.log(in_place)
    losses = optax.sigmoid_binary_cross_entropy(found.score, said.present) - _PLACE_WEIGHT * places
    return jnp.where(said.known, losses, 0).sum(-1)
