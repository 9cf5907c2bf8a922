"""Gives a run its reader: fitted to its reports and labels, or adapted from its parent's. Every seed gets the same."""

import logging
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cmas_jax.best.outside import OutsideReader
from cmas_jax.best.reader import Reader
from cmas_jax.best.reader_fitting import classes_of, mentioned
from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.evaluation.leaks import trained_on
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.probe import VALIDATION
from cmas_jax.inference.decoder import with_indications
from cmas_jax.io.files import fingerprint
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel import hosts
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.run import Run
from cmas_jax.runs.tensors import checksum, read_tree, sound_tree, write_tree
from cmas_jax.training.reader import FOLDS, STAGE, ReaderJob, ReaderStudies, adapt_reader, fit_reader

_logger = logging.getLogger(__name__)

_CACHE_VERSION = 5


def give_reader(
    run: Run, data: PreparedData, frozen: FeatureCache, parent: Run | None, mesh: DataMesh, cache: Path
) -> None:
    config = run.config
    if not config.backbone.reader or hosts.on_lead(lambda: run.has("reader")):
        return
    parents = Reader.from_arrays(parent.read("reader")) if parent else None
    chosen, inherited = chosen_studies(data.studies), None
    if parent and parents and _reads_alike(run, parent, data.studies):
        # The parent's scores of its own training studies are not held out, so they cannot calibrate it.
        same_data = run.data_fingerprint == parent.data_fingerprint
        known = chosen if same_data else hosts.on_lead(lambda: trained_on(parent, data, chosen)) or []
        fresh = np.setdiff1d(chosen, known, assume_unique=True)
        if any(data.studies[index].split == "train" for index in fresh):
            chosen, inherited = fresh, parents
        elif _outside_source(run) == _outside_source(parent):
            hosts.on_lead(lambda: run.write("reader", parents.to_arrays()))
            return
    studies, labels = [data.studies[index] for index in chosen], config.model.classifier_labels
    if parent and inherited:
        classes = [parent.lexicon.terms[index] for index in inherited.terms]
    else:
        classes = classes_of([study for study in studies if study.split == "train"], run.labeller, labels)
    terms, own = (
        list(map(run.lexicon.terms.index, classes)),
        reader_studies(run, data, frozen, chosen, classes, inherited),
    )

    images = [b"".join(frozen.keys[index]).hex() for index in chosen]
    words = (run.vocabulary.words, [study.indication for study in studies]) if own.words else None
    inputs = own.said._asdict() | {"folds": own.folds, "outside": own.outside}
    inputs |= {"parent": parents.to_arrays(), "adapted": np.array(bool(inherited))} if parents else {}
    key = fingerprint(_CACHE_VERSION, frozen.folder.name, images, terms, words, checksum(inputs))
    shared = cache / "heads" / f"{key}.safetensors"
    if hosts.on_lead(lambda: sound_tree(shared) is None):
        job = ReaderJob(mesh, run.folder, config.train.checkpoint_seconds, not frozen.is_pooled)
        labelled = own.said.known.any(0).sum()
        verb = "Adapting the parent's" if inherited else "Fitting the"
        _logger.info("%s reader to %d findings in %d studies.", verb, labelled, len(studies))
        projection = parents.projection if parents else None
        fitted = adapt_reader(inherited, own, job) if inherited else fit_reader(own, terms, job, projection)
        hosts.on_lead(lambda: write_tree(shared, fitted.to_arrays()))
    hosts.on_lead(lambda: _keep(run, shared, classes))


def _reads_alike(run: Run, parent: Run, studies: Sequence[Study]) -> bool:
    """Whether the parent's reader knows the same features, terms and kind of labels. If not, a new one is fitted."""
    same_labels = run.config.model.classifier_labels == parent.config.model.classifier_labels
    same_labels |= all(study.labelled is not None for study in studies)  # that setting is for reports
    return same_labels and run.config.tuning.labels == "none" and run.lexicon.terms == parent.lexicon.terms


def _outside_source(run: Run) -> object:
    return run.config.reader, bool(run.config.decode.probabilities)


def chosen_studies(studies: Sequence[Study]) -> np.ndarray:
    """A map is of the first view, so a study whose first is lateral is passed over, unless all are such."""
    own = [index for index, study in enumerate(studies) if study.split in ("train", "validation")]
    frontal = [index for index in own if studies[index].views[:1] != ("lateral",)]
    return np.random.default_rng(0).permutation(frontal or own)


def reader_studies(
    run: Run,
    data: PreparedData,
    frozen: FeatureCache,
    chosen: np.ndarray,
    classes: Sequence[str],
    parent: Reader | None = None,
) -> ReaderStudies:
    studies = [data.studies[index] for index in chosen]

    def read(rows: np.ndarray) -> Inputs:
        texts = [studies[row].indication if row >= 0 else "" for row in rows]
        return with_indications(frozen.read(np.where(rows >= 0, chosen[rows], rows)), texts, run)

    said = mentioned(studies, classes, run.labeller, run.config.model.classifier_labels)
    if not said.known.any():
        raise InputError(f"No study has a report, or a label for one of the reader's findings: {', '.join(classes)}.")
    folds = np.array([zlib.crc32(s.patient.encode()) % FOLDS if s.split == "train" else VALIDATION for s in studies])
    source = OutsideReader(run.config, classes)
    outside = source.log_odds(studies, lambda row: list(data.pixels(chosen[row])))
    used = ~np.isnan(outside).all(0) & said.known.any(0) | (parent.uses_outside if parent else False)
    words = len(run.vocabulary) * run.config.model.indication
    return ReaderStudies(read, said, folds, source.required(outside, used, studies), used, words)


def _keep(run: Run, shared: Path, classes: Sequence[str]) -> None:
    arrays = read_tree(shared)
    if blind := [name for name, seen in zip(classes, arrays["decisions"]["detectable"], strict=True) if not seen]:
        level = logging.WARNING if len(blind) == len(classes) else logging.INFO
        names = ", ".join(blind)
        _logger.log(level, "The reader does no better than chance on these, and never asserts them: %s.", names)
    run.write("reader", arrays)
    (run.folder / "checkpoints" / STAGE).rmtree(missing_ok=True)
