"""A small network that scores every region of the first view for every term. It never sees a box.

A study's score is the log-sum-exp of its regions'. Where a report names a side or a zone, the regions there must hold
most of that sum, which is what makes the scores a map.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.parallel.mesh import in_true_float32

Weights = dict[str, Array]

_WIDTH, _BATCH, _EPOCHS, _STEPS = 64, 32, 10, (200, 2000)
_RATE, _DECAY, _DROPOUT = 6e-3, 1.0, 0.2
_BLUR = 0.05  # of the image's side: a finding is larger than a region, and a stray score is not
_PLACE_WEIGHT = 0.5
# As shares of the image: the patient's left, which is the viewer's right; the right; and the midline. Then the zones.
_COLUMNS = ((0.5, 0.92), (0.08, 0.5), (0.38, 0.68))
_BANDS = ((0.08, 0.37), (0.34, 0.56), (0.53, 0.85))


class Mentioned(NamedTuple):
    """What reports say. A side or a zone is its index in SIDES or ZONES, so 0 where none is named."""

    present: Bool[np.ndarray, "studies terms"]
    side: Int[np.ndarray, "studies terms"]
    zone: Int[np.ndarray, "studies terms"]
    midline: Bool[np.ndarray, "studies terms"]  # it is present, and of a kind that has no side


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


def _loss(weights: Weights, regions: Array, said: Mentioned) -> Array:
    found = find(weights, regions)
    side, zone = jax.nn.one_hot(said.side - 1, 3), jax.nn.one_hot(said.zone - 1, 3)
    columns = jnp.stack([(said.side != 2) & ~said.midline, (said.side != 1) & ~said.midline, said.midline], -1)
    in_place = (found.shares * columns[..., None] * (zone + (said.zone == 0)[..., None])[..., None, :]).sum((-2, -1))
    places = (side * found.sides).sum(-1) + ((said.side + said.zone > 0) | said.midline) * jnp.log(in_place)
    return (optax.sigmoid_binary_cross_entropy(found.score, said.present) - _PLACE_WEIGHT * places).sum(-1).mean()


@functools.partial(jax.jit, donate_argnums=0)
@in_true_float32
def _step(state: tuple[Weights, optax.OptState], regions: Array, said: Mentioned, rate: float, key: Array) -> tuple:
    weights, moments = state
    kept = jax.random.bernoulli(key, 1 - _DROPOUT, (len(regions), 1, regions.shape[-1]))
    gradients = jax.grad(_loss)(weights, regions.astype(jnp.float32) * kept / (1 - _DROPOUT), said)
    decayed = {name: name not in ("offsets", "sides") for name in weights}
    updates, moments = optax.adamw(rate, weight_decay=_DECAY, mask=decayed).update(gradients, moments, weights)
    return optax.apply_updates(weights, updates), moments


def fit_finder(regions: np.ndarray, said: Mentioned, rows: np.ndarray, seed: int) -> Weights:
    """On these `rows` of float16[studies, positions, channels]."""
    random, (_, positions, channels), terms = np.random.default_rng(seed), regions.shape, said.present.shape[1]
    rates = (said.present[rows].sum(0) + 0.5) / (len(rows) + 1)
    start = {
        "hidden": random.normal(0, 0.5 * channels**-0.5, (channels, _WIDTH)),
        "position": np.zeros((positions, _WIDTH)),
        "terms": random.normal(0, 0.02, (_WIDTH, terms)),
        "offsets": np.log(rates / (1 - rates)),
        "sides": np.zeros((terms, 3)),
    }
    weights = {name: jnp.array(value.astype(np.float32)) for name, value in start.items()}
    state = weights, optax.adamw(0.0, mask=dict.fromkeys(weights, True)).init(weights)
    steps = int(np.clip(_EPOCHS * len(rows) // _BATCH, *_STEPS))
    order = np.concatenate([random.permutation(rows) for _ in range(steps * _BATCH // len(rows) + 1)])
    for step, key in enumerate(random.integers(2**32, size=(steps, 2), dtype=np.uint32)):
        batch, rate = order[step * _BATCH : (step + 1) * _BATCH], _RATE * min((step + 1) / 20, 1 - step / steps)
        state = _step(state, regions[batch], Mentioned(*(part[batch] for part in said)), rate, key)
    return jax.device_get(state[0])
