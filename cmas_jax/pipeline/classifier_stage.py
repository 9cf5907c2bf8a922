"""Fits the term classifier of a model that has one. It is solved exactly, so every host and seed gets the same."""

import logging
from collections import Counter

import jax
import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.evaluation.evaluator import Evaluator
from cmas_jax.evaluation.probe import Probe
from cmas_jax.metrics.tag_scorer import headings
from cmas_jax.metrics.tags import tag_name
from cmas_jax.models.interface import ReportModel, Variables

_logger = logging.getLogger(__name__)

_MOST_STUDIES = 20_000  # of each split, as all their vectors are held at once
_CHUNK = 64


def fit_classifier(evaluator: Evaluator, model: ReportModel) -> Variables:
    """Near-synonyms, which tag F1 counts as one, are one class, and the commonest of them speaks for it."""
    run, data, random = evaluator.run, evaluator.data, np.random.default_rng(0)
    splits = [np.sort(random.permutation(evaluator.split(name))[:_MOST_STUDIES]) for name in ("train", "validation")]

    def asserted(index: int) -> set[str]:
        return run.labeller.whole_report_terms(data.studies[index].text, run.sections)

    counts = Counter(term for index in splits[0] for term in asserted(index))
    speakers = {tag_name(term): term for term in sorted(counts, key=lambda term: (counts[term], term))}
    by_tags = run.config.model.classifier_labels == "tags"
    classes = [name for name in speakers if not by_tags or name in evaluator.scored_tags]
    if not classes:
        raise InputError(
            f"config.model.classifier_labels is {run.config.model.classifier_labels!r}, but the training split has "
            "none that its reports assert. Choose another, or check text.lexicon."
        )

    def targets(studies: np.ndarray) -> np.ndarray:
        labels = (headings(data.studies[index].tags) if by_tags else asserted(index) for index in studies)
        return np.array([[name in own for name in classes] for own in (set(map(tag_name, one)) for one in labels)])

    describe = jax.jit(model.classifier_input)

    def vectors(studies: np.ndarray) -> np.ndarray:
        chunks = np.pad(studies, (0, -len(studies) % _CHUNK), constant_values=-1).reshape(-1, _CHUNK)
        return np.concatenate([describe(evaluator.features.read(chunk)) for chunk in chunks])[: len(studies)]

    probe = Probe.fit(*(part(studies) for studies in splits for part in (vectors, targets)))
    _logger.info(
        "The classifier has %d classes. On validation data its best threshold is %.2f.", len(classes), probe.cut
    )
    places = [run.lexicon.terms.index(speakers[name]) for name in classes]
    weights = np.zeros((len(probe.weights), len(run.lexicon.terms)), np.float32)
    offsets = np.full(len(run.lexicon.terms), -1, np.float32)  # below any threshold
    weights[:, places], offsets[places] = probe.weights, probe.offsets
    return {"weights": weights, "offsets": offsets, "threshold": np.array(np.clip(probe.cut, 0.01, 0.99), np.float32)}
