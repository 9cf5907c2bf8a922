"""Imitation learning: cross-entropy on the reference reports (CMAS section 4.4.2)."""

import numpy as np
from jaxtyping import Array

from cmas_jax.models.interface import Batch, ReportModel, Term, Variables
from cmas_jax.training.examples import Examples
from cmas_jax.training.objective import Objective


class Imitation(Objective):
    def __init__(self, model: ReportModel, examples: Examples) -> None:
        self.examples = len(examples)
        self._model, self._batch = model, examples.batch

    def load(self, rows: np.ndarray) -> Batch:
        return self._batch(rows)

    def loss(self, variables: Variables, batch: Batch, keys: Array) -> dict[str, Term]:
        return self._model.loss(variables, batch, keys)
