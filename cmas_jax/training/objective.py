"""What the loop trains."""

import abc
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from clu import metrics
from jaxtyping import Array

from cmas_jax.models.interface import Term, Variables
from cmas_jax.parallel.mesh import AXIS, WHOLE, DataMesh


class Objective(abc.ABC):
    examples: int

    @abc.abstractmethod
    def load(self, rows: np.ndarray) -> Any:
        """These training examples as NumPy arrays, ahead of their step. A negative row is padding."""

    def prepare(self, variables: Variables, batch: Any, seeds: Array, done: float = 0.0) -> Any:
        """Host work that needs the current weights, with this share of training `done`. `loss` is given the result."""
        return batch

    @abc.abstractmethod
    def loss(self, variables: Variables, batch: Any, keys: Array) -> dict[str, Term]:
        """Pure, on one device's rows."""


def mean_loss(
    loss: Callable[[Variables, Any], dict[str, Term]], mesh: DataMesh
) -> Callable[[Variables, Iterable[Any]], float]:
    """A function that averages `loss` over batches, of which each host gives its own rows."""

    def on_device(variables: Variables, batch: Any) -> Any:
        terms = loss(variables, batch)
        return jax.lax.psum({name: metrics.Average(t.weight * t.total, t.count) for name, t in terms.items()}, AXIS)

    measure = jax.jit(mesh.per_device(on_device, WHOLE))

    def average(variables: Variables, batches: Iterable[Any]) -> float:
        sums: dict[str, metrics.Average] = {}
        for batch in batches:
            for name, part in jax.device_get(measure(variables, mesh.shard(batch))).items():
                sums[name] = sums[name].merge(part) if name in sums else part
        return float(sum(term.compute() for term in sums.values() if term.count))

    return average
