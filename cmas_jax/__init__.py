"""Chest X-ray report generation in JAX. Research software, not for patient care."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cmas_jax.inference.predictor import Predictor

__all__ = ["load"]


def load(run: str | os.PathLike[str], **decode: object) -> "Predictor":
    """Opens a run folder. `load(run).generate(images)` gives what `cmas-jax predict --json` prints.

    Keywords replace the run's `decode` settings: `load(run, abnormal_bias=1)` trades precision for recall.
    """
    # Imported here, so that the commands that need no JAX start quickly.
    from cmas_jax.inference.predictor import Predictor
    from cmas_jax.runs.run import Run

    return Predictor(Run.open(run), **decode)
