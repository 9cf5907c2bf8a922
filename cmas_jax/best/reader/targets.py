"""What a reader learns from a study's report. Near-synonyms, which tag F1 counts as one, are one class."""

from collections.abc import Sequence

import numpy as np

from cmas_jax.best.reader.finder import Mentioned
from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.errors import InputError
from cmas_jax.metrics.tag_scorer import headings
from cmas_jax.metrics.tags import speakers_of, tag_name
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.places import ZONES, joint_places, places_of


def classes_of(studies: Sequence[Study], labeller: Labeller, labels: str) -> list[str]:
    """The commonest term of each class speaks for it."""
    speakers = speakers_of(labeller.whole_report_terms(study.text) for study in studies)
    tagged = {tag_name(tag) for study in studies for tag in headings(study.tags)} if labels == "tags" else speakers
    if not (classes := sorted(term for name, term in speakers.items() if name in tagged)):
        raise InputError(
            f"config.model.classifier_labels is {labels!r}, but the training split has "
            "none that its reports assert. Choose another, or check text.lexicon."
        )
    return classes


def mentioned(studies: Sequence[Study], classes: Sequence[str], labeller: Labeller, labels: str) -> Mentioned:
    """With "tags", those say what is present. Places always come from the text."""
    names, codes = list(map(tag_name, classes)), np.zeros((len(studies), len(classes)), np.int8)
    for row, study in zip(codes, studies, strict=True):
        mentions = (one for section in SECTIONS for one in labeller.all_mentions(study.text(section), section))
        places = joint_places(one._replace(term=tag_name(one.term)) for one in mentions)
        if labels == "tags":
            places = {name: places.get(name, 1) for name in map(tag_name, headings(study.tags))}
        row[:] = [places.get(name, 0) for name in names]
    midline = np.isin(classes, places_of(labeller.lexicon.language).unplaced)
    side, zone = np.divmod(np.maximum(codes - 1, 0), len(ZONES))
    return Mentioned(codes > 0, side, zone, (codes > 0) & midline)
