"""Whether reports assert what their references do: by the lexicon's terms, by CheXpert's classes, and by side."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set

import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.metrics.measure import Measure, ratio, scores_of
from cmas_jax.text.labeller import LabelledReport, Labeller
from cmas_jax.text.places import joint_side

SCORED_TERMS = 10

NO_FINDING = "no_finding"
# CheXpert's conditions, each with the lexicon's other terms that count as it, after the CheXpert labeller's phrases.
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

Sides = Mapping[str, str | None]  # each finding that is asserted, and its side if it has one


def frequent_terms(reports: Iterable[LabelledReport], count: int = SCORED_TERMS) -> list[str]:
    """The terms that most reports assert, commonest first. Ties go by name."""
    counts = Counter(term for report in reports for term in report.terms)
    return sorted(counts, key=lambda term: (-counts[term], term))[:count]


def outcomes(
    asserted: Sequence[Collection[str]], wanted: Sequence[Collection[str]], terms: Sequence[str]
) -> np.ndarray:
    """[studies, 4, terms]: found, invented, missed, and rightly left out."""
    said, true = (
        np.array([[term in study for term in terms] for study in side], bool).reshape(len(side), len(terms))
        for side in (asserted, wanted)
    )
    return np.stack([said & true, said & ~true, ~said & true, ~said & ~true], axis=1).astype(np.float64)


def f1(found: np.ndarray, invented: np.ndarray, missed: np.ndarray) -> np.ndarray:
    return ratio(2 * found, 2 * found + invented + missed)


def report_f1(said: Set[str], true: Set[str]) -> float:
    """Of one report's terms. Saying nothing of a normal study scores 1."""
    return 2 * len(said & true) / (len(said) + len(true)) if said or true else 1.0


def term_scores(found: np.ndarray, invented: np.ndarray, missed: np.ndarray, left: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "precision": ratio(found, found + invented),
        "recall": ratio(found, found + missed),
        "f1": f1(found, invented, missed),
        "fpr": ratio(invented, invented + left),
    }


def abnormality_measure(study_outcomes: np.ndarray) -> Measure:
    return Measure(study_outcomes.reshape(len(study_outcomes), -1).astype(np.int8), _term_averages)


def _term_averages(totals: np.ndarray) -> dict[str, np.ndarray]:
    """Each macro average takes the terms that bear on it, so that the references score 1 against themselves."""
    found, invented, missed, left = np.split(totals, 4, axis=-1)
    on_either_side = found + invented + missed > 0
    counted = {
        "precision": on_either_side,
        "recall": found + missed > 0,
        "f1": on_either_side,
        "fpr": invented + left > 0,
    }
    scores = term_scores(found, invented, missed, left)
    macro = {key: ratio(values.sum(axis=-1), counted[key].sum(axis=-1)) for key, values in scores.items()}
    return {**macro, "micro_f1": f1(found.sum(axis=-1), invented.sum(axis=-1), missed.sum(axis=-1))}


def false_alarm_measure(asserted: Sequence[Collection[str]], wanted: Sequence[Collection[str]]) -> Measure:
    """Of the references that assert no term, the share whose report asserts one."""
    counts = [(bool(own) and not true, not true) for own, true in zip(asserted, wanted, strict=True)]
    return Measure.share("false_alarm_share", np.array(counts, float))


def denial_measure(denied: Sequence[Set[str]], wanted: Sequence[Set[str]]) -> Measure:
    """Of all the terms that the references assert, the share that their reports deny."""
    counts = [(len(own & true), len(true)) for own, true in zip(denied, wanted, strict=True)]
    return Measure.share("denied_share", np.array(counts, float))


def classes_of(terms: Collection[str]) -> set[str]:
    """As in CheXpert, No Finding allows a device, but no abnormality, even one outside the classes."""
    classes = {_CLASS_OF[term] for term in terms if term in _CLASS_OF}
    return classes | {NO_FINDING} if _NO_ABNORMALITY.issuperset(terms) else classes


def chexpert_measure(asserted: Sequence[Collection[str]], wanted: Sequence[Collection[str]]) -> Measure:
    """The field's clinical F1. A class, or a study, with nothing on either side has F1 0, as in scikit-learn."""
    counts = outcomes(asserted, wanted, CLASSES)[:, :3]  # found, invented and missed
    by_study = f1(*counts.sum(axis=-1).T)
    return Measure(np.column_stack([counts.reshape(len(counts), -1), by_study, np.ones(len(counts))]), _class_averages)


def _class_averages(totals: np.ndarray) -> dict[str, np.ndarray]:
    counts = np.stack(np.split(totals[..., :-2], 3, axis=-1))
    values = []
    for own in (counts, counts[..., _FIVE]):
        values += [f1(*own.sum(axis=-1)), f1(*own).mean(axis=-1)]
    values.append(ratio(totals[..., -2], totals[..., -1]))
    return {PREFIX + name: value for name, value in zip(AVERAGES, values, strict=True)}


def sides_conflict(one: str | None, other: str | None) -> bool:
    """Both name a side, and not the same one. "bilateral" is a side of its own."""
    return bool(one and other and one != other)


def joined_sides(placed: Iterable[tuple[str, str | None]]) -> Sides:
    """A finding that is once on the left and once on the right is bilateral."""
    named = defaultdict(list)
    for finding, side in placed:
        named[finding].append(side)
    return {finding: joint_side(sides) for finding, sides in named.items()}


def sides_of(labeller: Labeller, text: str, section: str = "findings") -> Sides:
    return joined_sides((mention.term, mention.side) for mention in labeller.all_mentions(text, section))


def side_measure(said: Sequence[Sides], true: Sequence[Sides], prefix: str = "") -> Measure:
    """Of the findings that `true` places and `said` asserts: the share that `said` places, and of those, rightly."""
    counts = np.zeros((len(true), 3))
    for row, (own, wanted) in enumerate(zip(said, true, strict=True)):
        for finding, side in wanted.items():
            if side and finding in own:
                counts[row] += 1, own[finding] is not None, own[finding] == side

    def shares(totals: np.ndarray) -> dict[str, np.ndarray]:
        found, placed, right = np.moveaxis(totals, -1, 0)
        return {f"{prefix}side_accuracy": ratio(right, placed), f"{prefix}side_coverage": ratio(placed, found)}

    return Measure(counts, shares)


def sides_compared(measures: Iterable[Measure], prefix: str = "") -> dict[str, int]:
    """How many findings the accuracy rests on, if it is among `measures`."""
    own = (measure for measure in measures if f"{prefix}side_accuracy" in scores_of([measure]))
    return {f"{prefix}sides_compared": int(measure.statistics[:, 1].sum()) for measure in own}


class OutsideLabeller:
    """Another labeller's answers, such as CheXbert's, in place of the lexicon's.

    It looks a report up by its letters and digits, since labellers tidy the case and spacing of what they echo.
    """

    def __init__(self, terms: Sequence[str], reports: Iterable[tuple[str, frozenset[str]]], uncertain: str) -> None:
        self.terms = list(terms)
        self.uncertain = uncertain
        self._exact = {text.strip(): asserted for text, asserted in reports}
        self._loose = {"": frozenset({NO_FINDING})} | {letters_of(text): own for text, own in self._exact.items()}

    def knows(self, text: str) -> bool:
        return letters_of(text) in self._loose

    def label(self, text: str, section: str = "findings") -> LabelledReport:
        return LabelledReport(self.classes(text) - {NO_FINDING}, ())

    def classes(self, text: str) -> frozenset[str]:
        """The report's conditions, and No Finding, which is no abnormality."""
        if not self.knows(text):
            raise InputError(
                f"The label files have no row for the report {text[:80]!r}. "
                "Label the predictions and the references, and give each file with --labels."
            )
        return self._exact.get(text.strip(), self._loose[letters_of(text)])


def letters_of(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
