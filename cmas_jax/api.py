"""`cmas_jax.train` and `cmas_jax.load`. JAX is imported late, so that a mistyped setting is answered at once."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from cmas_jax.config.loading import load_config, packaged_configs, resumed_config
from cmas_jax.config.schema import Config
from cmas_jax.config.values import FIELDS, Values, flatten, to_config, to_values, under
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike
from cmas_jax.pipeline.run_folder import default_folder, default_workdir
from cmas_jax.plugins import load_plugins

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from cmas_jax.evaluation.evaluator import Evaluation
    from cmas_jax.inference.predictor import Predictor

_logger = logging.getLogger(__name__)


def load(run: PathLike, **decode: object) -> "Predictor":
    """Opens a run folder or an export. `load(run).generate(images)` gives what `cmas-jax predict --json` prints.

    Keywords replace the run's `decode` settings: `load(run, abnormal_bias=1)` trades precision for recall.
    """
    from cmas_jax.inference.predictor import Predictor
    from cmas_jax.runs.run import Run

    load_plugins()
    return Predictor(Run.open(run), **decode)


def train(
    config: "PathLike | ConfigDict | Config",
    workdir: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
) -> "Predictor":
    """Trains and scores a model as `cmas-jax train` does, and gives what `load` gives. Called again, it resumes.

    `config` is what `--config` takes, such as "il" or "mine.py:iu_xray", or a config that `default_config` made.
    `settings` replace its fields, as flags do: `train("il", "runs/a", {"train.epochs": 10})`.
    """
    overrides = {name: _plain(value) for name, value in flatten(settings or {}).items()}
    with planned(config, workdir, overrides) as (checked, folder):
        run_job(checked, folder)
    return load(folder)


def _plain(value: object) -> object:
    """A sweep's values are often NumPy's, and a path is seldom a string."""
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@contextlib.contextmanager
def planned(
    given: "PathLike | ConfigDict | Config", workdir: PathLike | None, overrides: Mapping[str, object]
) -> Iterator[tuple[Config, str]]:
    """A job's checked config, and its folder, which no other job takes as its default meanwhile."""
    load_plugins()
    if isinstance(given, str | os.PathLike):
        title = named = os.fspath(given)
    else:  # every field is then a flag, so any file will do
        title, named, overrides = "python", str(packaged_configs()["il"]), _assigned(given, overrides)
    config = load_config(named, overrides, _config_of_run)

    from cmas_jax.runs.run import stored_values

    def resumed_in(folder: str) -> Config:
        return resumed_config(config, named, overrides, stored_values(folder))

    def config_in(folder: str) -> Config:
        return _pinned(resumed_in(folder), stored_values(folder) or {})

    with contextlib.ExitStack() as stack:
        plain = default_workdir(title, config)
        folder = os.fspath(workdir or stack.enter_context(default_folder(plain, config, config_in)))
        resumed, values = to_values(resumed_in(folder)), to_values(config)
        if kept := [f"{k}={v!r}" for k, v in resumed.items() if v != values.get(k, v)]:
            _logger.warning(
                "%s was begun by an earlier release, and keeps its own settings: %s. "
                "To train with this config's, name a new --workdir.",
                folder,
                ", ".join(kept),
            )
        yield config_in(folder), folder


def _pinned(config: Config, stored: Values) -> Config:
    """With what the backbone's own files say, such as its sizes and revision. A run that goes on reads them no more."""
    from cmas_jax.models.backbones.backbone import build_backbone

    backbone, prefix = build_backbone(config.backbone), f"backbone.{config.backbone.name}"
    if config.init_from or config.backbone.weights == "random":
        return config
    values = to_values(config) | {"backbone.weights": backbone.config.weights}
    source = under(values, "backbone.name", "backbone.weights")
    source |= {name: value for name, value in under(values, f"{prefix}.revision").items() if value}
    if source.items() <= stored.items() and not backbone.stored:  # features files are read in any case
        return to_config(values | under(stored, prefix))
    return to_config(values | {f"{prefix}.{name}": value for name, value in backbone.pin().items()})


def _assigned(given: "ConfigDict | Config", overrides: Mapping[str, object]) -> Values:
    """An object cannot tell which fields were assigned. So a parent run fills those that still have their defaults."""
    if not (isinstance(given, Config) or hasattr(given, "to_dict")):
        raise InputError(f"The config is a {type(given).__name__}. Give a name, a file, or what default_config gives.")
    values = to_values(given) if isinstance(given, Config) else flatten(given.to_dict())
    if overrides.get("init_from", values.get("init_from")):
        inherited = under(FIELDS, "model", "backbone", "text", "decode", "data")
        values = {
            name: value for name, value in values.items() if name not in inherited or value != FIELDS[name].default
        }
    return values | dict(overrides)


def _config_of_run(path: str) -> Config:
    from cmas_jax.runs.run import Run

    return Run.open(path).config


def run_job(config: Config, workdir: str) -> "Evaluation | None":
    """Of several hosts, the lead alone gets the evaluation."""
    start = time.monotonic()
    from cmas_jax.parallel import hosts, peers, runtime
    from cmas_jax.pipeline.stages import train_and_evaluate

    runtime.start(config.runtime)
    with peers.joined(config.runtime), runtime.compile_clock() as compiling:
        if not hosts.is_lead():
            logging.getLogger("cmas_jax").setLevel(logging.ERROR)
        if not (config.data.path or config.data.download):
            _logger.info("No data is named, so this trains on the built-in phantoms: synthetic images and reports.")
        _logger.info("Run folder: %s", workdir)
        runtime.log_devices()
        evaluation = train_and_evaluate(config, workdir)
        _logger.info("That took %.0f s, with %.0f s of tracing and compiling.", time.monotonic() - start, compiling())
        return evaluation if hosts.is_lead() else None
