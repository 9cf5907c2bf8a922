"""The linear term classifier that sets the agenda. It is solved exactly, so every host and seed gets the same."""

import logging
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cmas_jax.errors import InputError
from cmas_jax.features.probe import Probe
from cmas_jax.metrics.tags import headings, speakers_of, tag_name, tags_to_score
from cmas_jax.models.interface import Inputs, TrainingData, Variables
from cmas_jax.models.layers import masked_mean, regions

_logger = logging.getLogger(__name__)

_MOST_STUDIES = 20_000  # of each split, as all their vectors are held at once
_CHUNK = 64


def classifier_input(inputs: Inputs) -> Float[Array, "batch values"]:
    """The roots of the mean features of the upper and of the lower rows, as most findings keep to one."""
    (values, mask), positions = regions(inputs), inputs.features.shape[2]
    side = math.isqrt(positions)
    upper = jnp.arange(mask.shape[1]) % positions < side // 2 * side
    means = jnp.concatenate([masked_mean(values, mask & upper), masked_mean(values, mask & ~upper)], -1)
    return jnp.sign(means) * jnp.sqrt(jnp.abs(means))


def fit_classifier(data: TrainingData, labelled_by: str) -> Variables:
    """Near-synonyms, which tag F1 counts as one, are one class, and the commonest of them speaks for it."""
    terms, random = data.labeller.lexicon.terms, np.random.default_rng(0)
    splits = [np.sort(random.permutation(data.splits[name])[:_MOST_STUDIES]) for name in ("train", "validation")]

    def asserted(index: int) -> set[str]:
        return data.labeller.whole_report_terms(data.studies[index].text, data.sections)

    speakers = speakers_of(map(asserted, splits[0]))
    by_tags = labelled_by == "tags"
    scored = tags_to_score((study.tags for study in data.studies), data.labeller) if by_tags else speakers
    classes = [name for name in speakers if name in scored]
    if not classes:
        raise InputError(
            f"config.model.classifier_labels is {labelled_by!r}, but the training split has "
            "none that its reports assert. Choose another, or check text.lexicon."
        )

    def targets(studies: np.ndarray) -> np.ndarray:
        labels = (headings(data.studies[index].tags) if by_tags else asserted(index) for index in studies)
        return np.array([[name in own for name in classes] for own in (set(map(tag_name, one)) for one in labels)])

    describe = jax.jit(classifier_input)

    def vectors(studies: np.ndarray) -> np.ndarray:
        chunks = np.pad(studies, (0, -len(studies) % _CHUNK), constant_values=-1).reshape(-1, _CHUNK)
        return np.concatenate([describe(data.inputs(chunk)) for chunk in chunks])[: len(studies)]

    probe = Probe.fit(*(part(studies) for studies in splits for part in (vectors, targets)))
    _logger.info(
        "The classifier has %d classes. On validation data its best threshold is %.2f.", len(classes), probe.cut
    )
    places = [terms.index(speakers[name]) for name in classes]
    weights = np.zeros((len(probe.weights), len(terms)), np.float32)
    offsets = np.full(len(terms), -1, np.float32)  # below any threshold
    weights[:, places], offsets[places] = probe.weights, probe.offsets
    return {"weights": weights, "offsets": offsets, "threshold": np.array(np.clip(probe.cut, 0.01, 0.99), np.float32)}
