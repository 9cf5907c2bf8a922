"""The field's clinical F1: averages over CheXpert's 14 classes, whichever labeller gave them."""

from collections.abc import Collection, Sequence

import numpy as np

from cmas_jax.metrics.abnormality import f1, outcomes
from cmas_jax.metrics.measure import Measure, ratio

NO_FINDING = "no_finding"
# Each condition, with the lexicon's other terms that count as it. The grouping follows the CheXpert labeller's phrases.
_TERMS = {
    "enlarged_cardiomediastinum": ("mediastinal_widening",),
    "cardiomegaly": (),
    "lung_opacity": ("opacity", "airspace_disease", "infiltrate", "scarring"),
    "lung_lesion": ("nodule", "mass", "cavity"),
    "edema": ("congestion", "heart_failure"),
    "consolidation": (),
    "pneumonia": (),
    "atelectasis": (),
    "pneumothorax": (),
    "pleural_effusion": ("effusion",),
    "pleural_other": ("pleural_thickening",),
    "fracture": (),
    "support_devices": ("device",),
}
CONDITIONS = tuple(_TERMS)
CLASSES = (*CONDITIONS, NO_FINDING)
AVERAGES = ("micro14", "macro14", "micro5", "macro5", "example")
PREFIX = "chexpert_"

_CLASS_OF = {term: name for name, terms in _TERMS.items() for term in (name, *terms)}
_NO_ABNORMALITY = {"device", "support_devices", "surgical_change"}
_FIVE = [CLASSES.index(name) for name in ("cardiomegaly", "edema", "consolidation", "atelectasis", "pleural_effusion")]


def classes_of(terms: Collection[str]) -> set[str]:
    """As in CheXpert, No Finding allows a device, but no abnormality, even one outside the classes."""
    classes = {_CLASS_OF[term] for term in terms if term in _CLASS_OF}
    return classes | {NO_FINDING} if _NO_ABNORMALITY.issuperset(terms) else classes


def chexpert_measure(asserted: Sequence[Collection[str]], wanted: Sequence[Collection[str]]) -> Measure:
    """A class, or a study, with nothing on either side has F1 0, as in scikit-learn."""
    counts = outcomes(asserted, wanted, CLASSES)[:, :3]  # found, invented and missed
    by_study = f1(*counts.sum(axis=-1).T)
    return Measure(np.column_stack([counts.reshape(len(counts), -1), by_study, np.ones(len(counts))]), _averages)


def _averages(totals: np.ndarray) -> dict[str, np.ndarray]:
    counts = np.stack(np.split(totals[..., :-2], 3, axis=-1))
    values = []
    for own in (counts, counts[..., _FIVE]):
        values += [f1(*own.sum(axis=-1)), f1(*own).mean(axis=-1)]
    values.append(ratio(totals[..., -2], totals[..., -1]))
    return {PREFIX + name: value for name, value in zip(AVERAGES, values, strict=True)}
