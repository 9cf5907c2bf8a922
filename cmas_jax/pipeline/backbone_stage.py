"""Gives a run its frozen backbone: pretrained or inherited, then tuned if the config says so."""

import dataclasses
import logging
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from etils import epath

from cmas_jax.data.batches import steps_per_epoch
from cmas_jax.data.cache_contents import note_use, source_name
from cmas_jax.data.prepared import PreparedData, prepare_studies
from cmas_jax.data.readers.public_sets import read_chestxray14
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.probe import label_table
from cmas_jax.io.files import fingerprint, link_or_copy, read_json, write_json
from cmas_jax.models.backbones.backbone import backbone_of
from cmas_jax.models.interface import Variables
from cmas_jax.parallel import hosts
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.run import Run
from cmas_jax.runs.tensors import cached_tree, checksum, read_tree, sound_tree, write_tree
from cmas_jax.training.loop import Stage, train
from cmas_jax.training.trainer import Trainer, validation_by_loss
from cmas_jax.training.tuning import BackboneTuning, tuning_optimiser

_logger = logging.getLogger(__name__)

_TUNING_VERSION = 3
_CHECKSUM = "model/backbone.json"
_STORED_FEATURES = "model/features.json"
_SEED = 0  # not the run's, so that runs with other seeds share the tuned backbone and its features


def freeze_backbone(run: Run, data: PreparedData, parent: Run | None, mesh: DataMesh, cache: Path) -> None:
    if hosts.on_lead(lambda: _holds_backbone(run)):
        return
    variables = parent.read("backbone") if parent else backbone_of(run).initial_variables()
    if run.config.tuning.labels == "none":
        hosts.on_lead(lambda: _link_untuned(run, variables, parent, cache))
        return
    source, studies, labels = _tuning_set(run, data, cache)
    settings = dataclasses.replace(run.config.tuning, table="", images="")
    key = (source.pixels_fingerprint, studies.tolist(), labels, settings, backbone_of(run), checksum(variables))
    shared = cache / "backbones" / f"{fingerprint(_TUNING_VERSION, key)}.safetensors"
    if hosts.on_lead(lambda: sound_tree(shared) is not None):
        _logger.info("Using the backbone that an earlier run tuned on the same images and labels.")
    else:
        tuned = _tune(run, variables, source, studies, labels, mesh)
        hosts.on_lead(lambda: write_tree(shared, tuned))
    hosts.on_lead(lambda: _copy_tuned(run, shared))


def confirm_stored_features(run: Run, frozen: FeatureCache) -> None:
    """They take the place of a backbone's weights, so they may not change under a run either."""
    found = {"version": 1, "features": fingerprint(frozen.keys)}
    if not hosts.on_lead(lambda: _is_as_recorded(run.folder / _STORED_FEATURES, found)):
        raise InputError(
            f"The features files differ from those that {run.folder} began with. Restore them, or name a new --workdir."
        )


def _is_as_recorded(record: epath.Path, found: Mapping[str, object]) -> bool:
    """The first call makes the record."""
    if not record.exists():
        write_json(record, found)
    return read_json(record) == found


def _holds_backbone(run: Run) -> bool:
    """Damage to a linked file reaches every run that shares it, so it is mended where the result can be checked."""
    return sound_tree(run.file("backbone")) is not None if (run.folder / _CHECKSUM).exists() else run.has("backbone")


def _confirm_backbone(run: Run, variables: Variables) -> None:
    """A backbone that is made again must be the one whose features the run has learned from."""
    if not _is_as_recorded(run.folder / _CHECKSUM, {"crc32": checksum(variables)}):
        raise InputError(
            f"{run.file('backbone')} is lost, and making it again gives other weights. "
            "Restore the file, or name a new --workdir."
        )


def _link_untuned(run: Run, variables: Variables, parent: Run | None, cache: Path) -> None:
    _confirm_backbone(run, variables)
    run.file("backbone").unlink(missing_ok=True)
    if parent:
        link_or_copy(parent.file("backbone"), run.file("backbone"))
        return
    config = run.config.backbone
    shared = cache / "backbones" / f"{fingerprint(config.name, checksum(variables))}.safetensors"
    cached_tree(shared, lambda: variables)
    note_use(shared, f"{config.name} with the weights {config.weights!r}")
    link_or_copy(shared, run.file("backbone"))


def _copy_tuned(run: Run, shared: Path) -> None:
    """Not linked, as tuning again on other devices would not give the same weights."""
    _confirm_backbone(run, tuned := read_tree(shared))
    run.write("backbone", tuned)
    note_use(shared, f"{run.config.backbone.name} tuned on {run.config.tuning.table or source_name(run.config.data)}")
    (run.folder / "checkpoints" / "tuning").rmtree(missing_ok=True)


def _tuning_set(run: Run, data: PreparedData, cache: Path) -> tuple[PreparedData, np.ndarray, list[list[str]]]:
    """The studies to tune on and their labels. No validation or test patient is among them."""
    config = run.config.tuning
    if config.labels == "chestxray14":
        listed = read_chestxray14(config.table, config.images or epath.Path(config.table).parent)
        kept = without_held_out(listed, data.studies)
        _logger.info(
            "ChestX-ray14: %d images, less %d of validation and test patients.", len(listed), len(listed) - len(kept)
        )
        if not kept:
            raise InputError(f"{config.table}: every image there is of a validation or test patient.")
        data = prepare_studies(kept, run.config.data.stored_size, cache, run.config.data.skip_bad, data.shares)
        for skipped in data.skipped:
            _logger.warning("Left out of tuning: %s", skipped.detail)
        studies = np.arange(len(data.studies))
    else:
        studies = np.flatnonzero([study.split == "train" for study in data.studies])
    labels = [
        sorted(run.labeller.whole_report_terms(study.text) if config.labels == "terms" else study.tags or ())
        for study in (data.studies[index] for index in studies)
    ]
    if not any(labels):
        raise InputError(f"config.tuning.labels is {config.labels!r}, but no training study has any. Choose another.")
    return data, studies, labels


def without_held_out(outside: Sequence[Study], own: Sequence[Study]) -> list[Study]:
    """Drops every outside patient who shares an id or an image's name with a validation or test study."""

    def marks(study: Study) -> set[tuple[str, str]]:
        return {("patient", study.patient.lstrip("0")), *(("image", Path(image).stem) for image in study.images)}

    held_out = {mark for study in own if study.split != "train" for mark in marks(study)}
    barred = {study.patient for study in outside if marks(study) & held_out}
    return [study for study in outside if study.patient not in barred]


def _tune(
    run: Run, pretrained: Variables, data: PreparedData, studies: np.ndarray, labels: list[list[str]], mesh: DataMesh
) -> Variables:
    config = run.config.tuning
    names = sorted({name for own in labels for name in own})
    table = label_table(labels, names)
    # A tenth of the tuning patients pick the epoch, so the run's own validation split stays unseen.
    patients = [data.studies[index].patient for index in studies]
    distinct = sorted(set(patients), key=lambda patient: zlib.crc32(patient.encode()))
    held = np.isin(patients, distinct[: len(distinct) // 10])
    objective, held_out = (
        BackboneTuning(backbone_of(run), config.stages, data.views, studies[own], table[own]) for own in (~held, held)
    )
    validate = validation_by_loss(held_out if held.any() else objective, mesh, config.batch_size)
    _logger.info("Tuning the backbone on %d studies and %d labels.", objective.examples, len(names))
    steps = config.epochs * steps_per_epoch(objective.examples, config.batch_size)
    optimiser = tuning_optimiser(config.learning_rate, steps)
    trainer = Trainer(objective, optimiser, mesh, config.batch_size, _SEED, ahead=data.shares.hosts == 1)
    stage = Stage("tuning", config.epochs, validate, checkpoint_seconds=run.config.train.checkpoint_seconds)
    return objective.tuned(train(trainer, stage, objective.variables(pretrained), run.folder)[0])
