"""From a training command to its config and its run folder, and then to the stages.

JAX is imported late, so that a mistyped setting is answered at once.
"""

import contextlib
import glob
import logging
import os
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from cmas_jax.config.loading import (
    FROM_ENCODER,
    Given,
    chosen_values,
    is_packaged,
    load_config,
    split_preset,
    without_flags,
)
from cmas_jax.config.schema import Config
from cmas_jax.config.setting import Role
from cmas_jax.config.values import Values, changed, paths, to_config, to_values, under, with_role, without
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, cache_root, fingerprint, private_files
from cmas_jax.plugins import load_plugins
from cmas_jax.runs import hub
from cmas_jax.runs.migrations import IMPLIED_FIELDS, move_pseudonym_key
from cmas_jax.runs.run import Run

if TYPE_CHECKING:
    from cmas_jax.evaluation.evaluator import Evaluation
    from cmas_jax.models.backbones.backbone import Backbone

_logger = logging.getLogger(__name__)

_KEY_LENGTH = 8
_SMALL_SIZE = 128  # of a hidden state and of an image's side, up to which a step needs little scratch memory


@contextlib.contextmanager
def planned(given: Given, workdir: PathLike | None, overrides: Mapping[str, object]) -> Iterator[tuple[Config, str]]:
    """A job's checked config, and its folder, which no other job takes as its default meanwhile."""
    load_plugins()
    if isinstance(given, str) and not (file := Path(split_preset(given)[0])).exists() and is_packaged(given):
        _logger.info("Using the packaged config %s.", file.stem)
    if isinstance(parent := overrides.get("init_from"), str) and parent:
        overrides = {**overrides, "init_from": hub.local_folder(parent)}
    with private_files(), contextlib.ExitStack() as stack:
        if not workdir:
            asked = load_config(given, overrides, _config_of_run)
            name = default_workdir(given if isinstance(given, str) else "python", asked)
            workdir = stack.enter_context(_default_folder(name, asked, _chosen(given, overrides, asked)))
        stored = _begun_config(workdir)
        config = load_config(given, overrides, _config_of_run, stored)
        from cmas_jax.models.registry import model_class
        from cmas_jax.models.unused import refuse_unused, unused_fields

        if not model_class(config.model.name).trainable:
            raise InputError(f"A run of {config.model.name} can predict, but cannot be trained. Train --config=best.")
        chosen = chosen_values(given, overrides, config)
        config = _pinned(config, stored, {*overrides, *chosen})
        if stored:  # what the run began with stands, whether it has an effect or not
            recorded = to_values(stored)
            config = to_config(to_values(config) | without(under(recorded, *IMPLIED_FIELDS), *overrides, *chosen))
            chosen = {name: value for name, value in chosen.items() if recorded.get(name) != value}
        # A flag may leave a value of the user's own config file idle, as `model.sections` does the Impression's.
        idle = unused_fields(without_flags(given, overrides, config))
        refuse_unused(config, under(chosen, *overrides, *idle))
        yield config, os.fspath(workdir)


def new_config(given: Given, overrides: Mapping[str, object]) -> Config:
    """What a new run of this command would have."""
    config = load_config(given, overrides, _config_of_run)
    return _pinned(config, None, _chosen(given, overrides, config))


def run_job(config: Config, workdir: str) -> "Evaluation | None":
    """Of several hosts, the lead alone gets the evaluation."""
    start = time.monotonic()
    from cmas_jax.parallel import hosts, peers, runtime
    from cmas_jax.pipeline.stages import train_and_evaluate

    runtime.start(config.runtime, max(config.model.hidden_size, config.backbone.image_size) > _SMALL_SIZE)
    if config.data.pseudonymise:
        move_pseudonym_key(cache_root(config.runtime.cache))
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


def _chosen(given: Given, overrides: Mapping[str, object], config: Config) -> set[str]:
    return {*overrides, *chosen_values(given, overrides, config)}


def _config_of_run(path: str) -> Config:
    return Run.open(path).config


def _begun_config(workdir: PathLike) -> Config | None:
    if not (run := Run.find(workdir)):
        return None
    from cmas_jax.pipeline.resuming import has_begun

    return run.config if has_begun(run) else None


def default_workdir(named: str, config: Config) -> str:
    file, preset = split_preset(named)
    data, parts = PurePath(config.data.path), [PurePath(file).stem, *filter(None, preset.split(","))]
    parts += [data.parent.name, data.stem] if config.data.path else [config.data.download or "phantoms"]
    if config.data.language != "auto":
        parts.append(config.data.language)
    if config.seed:
        parts.append(f"seed{config.seed}")
    if config.data.path or config.init_from:
        parts.append(fingerprint(config.data.path, config.init_from)[:6])
    return "runs/" + "-".join(dict.fromkeys(filter(None, parts)))


@contextlib.contextmanager
def _default_folder(plain: str, config: Config, chosen: Collection[str]) -> Iterator[str]:
    """The first settings to come get the `plain` name, and others get it with their key added."""
    key = fingerprint(_training_settings(config, chosen))[:_KEY_LENGTH]
    folders = [plain, *sorted(glob.glob(f"{glob.escape(plain)}-{'[0-9a-f]' * _KEY_LENGTH}"))]  # noqa: PTH207
    for run in filter(None, map(Run.find, folders)):
        if _training_settings(run.config, chosen) == _training_settings(_pinned(config, run.config, chosen), chosen):
            yield os.fspath(run.folder)
            return
    if Run.find(plain):
        yield f"{plain}-{key}"
        return
    # The jobs of a sweep start together, long before the first of them records its settings.
    mark = Path(plain, f".starting-{key}")
    mark.parent.mkdir(parents=True, exist_ok=True)
    mark.touch()
    try:
        yield f"{plain}-{key}" if set(mark.parent.glob(".starting-*")) - {mark} else plain
    finally:
        mark.unlink(missing_ok=True)


def _training_settings(config: Config, chosen: Collection[str]) -> Values:
    """Settings that make a run a different run, and so choose its folder."""
    values = to_values(config)
    settings = changed(with_role(values, Role.DEFINING, Role.RATE)) | paths(values)
    return without(settings, *set(IMPLIED_FIELDS) - set(chosen))


def _pinned(config: Config, stored: Config | None, chosen: Collection[str]) -> Config:
    """With what the backbone's own files say, such as its sizes and revision. A run that goes on reads them no more.

    The files also set the fields of `FROM_ENCODER`, but for those that the user has `chosen`.
    """
    from cmas_jax.models.backbones.backbone import build_backbone
    from cmas_jax.models.backbones.builtin import name_for, settings_for

    def built(values: Values) -> "Backbone":
        return build_backbone(to_config(values).backbone)

    def unchosen(values: Values) -> Values:
        return without(values, *chosen)

    values, recorded = to_values(config), to_values(stored or Config())
    backbone = built(values)
    if config.init_from or config.backbone.weights == "random":
        return config
    values["backbone.weights"] = backbone.config.weights
    source = under(values, "backbone.weights", *{"backbone.name"} & set(chosen))
    source |= changed(under(values, f"backbone.{config.backbone.name}.revision"))
    if stored and source.items() <= recorded.items() and not backbone.stored:  # features files are read in any case
        return to_config(
            values | unchosen(under(recorded, *FROM_ENCODER)) | under(recorded, f"backbone.{stored.backbone.name}")
        )
    if "backbone.name" not in chosen:
        values["backbone.name"] = name_for(config.backbone)
    prefix = f"backbone.{values['backbone.name']}"
    implied = unchosen(settings_for(to_config(values).backbone, str(values.get(f"{prefix}.revision", ""))))
    values |= implied
    if implied or values["backbone.image_size"] > values["data.stored_size"]:  # so that no image is resized twice
        values |= unchosen({"data.stored_size": values["backbone.image_size"]})
    return to_config(values | {f"{prefix}.{name}": value for name, value in built(values).pin().items()})
