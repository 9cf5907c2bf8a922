"""`cmas_jax.load` and `cmas_jax.train`. JAX is imported late, so that a mistyped setting is answered at once."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from cmas_jax.io.files import PathLike

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from cmas_jax.config.schema import Config
    from cmas_jax.pages.predictions import Model


def load(run: PathLike, **decode: object) -> "Model":
    """Opens a run folder, an export or a model hub id. `generate(images)` then gives what `predict --json` prints.

    Keywords replace the run's `decode` settings: `load(run, abnormal_bias=1)` trades precision for recall.
    """
    from cmas_jax.pages.predictions import Model
    from cmas_jax.plugins import load_plugins
    from cmas_jax.runs.run import Run

    load_plugins()
    return Model(Run.open(run), **decode)


def train(
    config: "PathLike | ConfigDict | Config",
    workdir: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
) -> "Model":
    """Trains and scores a model as `cmas-jax train` does, and gives what `load` gives. Called again, it resumes.

    `config` is what `--config` takes, such as "il" or "mine.py:iu_xray", or a config that `default_config` made.
    `settings` replace its fields, as flags do: `train("il", "runs/a", {"train.epochs": 10})`.
    """
    from cmas_jax.config.values import flatten
    from cmas_jax.pipeline import job

    given = os.fspath(config) if isinstance(config, os.PathLike) else config
    with job.planned(given, workdir, flatten(settings or {})) as (checked, folder):
        job.run_job(checked, folder)
    return load(folder)
