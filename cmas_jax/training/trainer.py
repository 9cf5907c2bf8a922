"""Feeds an objective's batches to its step."""

from collections.abc import Generator
from typing import Any

import jax
import numpy as np
import optax

from cmas_jax.data.batches import BatchOrder, prefetched
from cmas_jax.models.interface import Variables
from cmas_jax.parallel.memory import HeapWatch
from cmas_jax.parallel.mesh import DataMesh, row_seeds
from cmas_jax.training.objective import Objective
from cmas_jax.training.step import Outcome, StepRows, TrainState, make_step


class Trainer:
    """Batches and random keys are functions of the seed, the step and the global row, whatever the devices."""

    def __init__(
        self,
        objective: Objective,
        optimiser: optax.GradientTransformation,
        mesh: DataMesh,
        batch_size: int,
        seed: int,
        accumulate: int = 1,
        order: str = "grain",
        ahead: bool = True,
    ) -> None:
        """A thread loads batches `ahead`. That must be off if loading asks other hosts, as the step does too."""
        self._ahead = ahead
        self.objective, self.mesh, self.batch_size = objective, mesh, batch_size
        self._optimiser, self._seed, self._accumulate = optimiser, seed, accumulate
        self._order = BatchOrder(objective.examples, batch_size, seed, order)
        self._step = make_step(objective.loss, optimiser, mesh, accumulate)
        self._heap = HeapWatch()

    def initial_state(self, variables: Variables) -> TrainState:
        """On the host. Adam's state starts as zeros, which need no compiling."""
        shapes = jax.eval_shape(self._optimiser.init, variables["params"])
        return TrainState(variables, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))

    def batches(self, start: int, stop: int) -> Generator[tuple[Any, jax.Array], None, None]:
        """Each step's batch and seeds, already on the devices."""
        places = len(self.mesh.padded(np.arange(self.batch_size), self._accumulate))
        own = self.mesh.own(np.arange(places))

        def load(step: int) -> tuple[Any, jax.Array]:
            rows = self._order.rows(step, range(own[0], own[-1] + 1))
            return self.mesh.shard((self.objective.load(rows), row_seeds(places, self._seed, step, 1)[own]))

        return prefetched(load, start, stop) if self._ahead else (load(step) for step in range(start, stop))

    def step(
        self, state: TrainState, batch: Any, seeds: jax.Array, requests: tuple[int, int] = (0, 0), done: float = 0.0
    ) -> tuple[TrainState, Outcome]:
        """Uses up `state`."""
        self._heap.between_steps()
        asked = np.tile(np.array(requests, np.int32), (self.mesh.size // jax.process_count(), 1))
        return self._step(
            state, StepRows(self.objective.prepare(state.variables, batch, seeds, done), seeds, self.mesh.shard(asked))
        )
