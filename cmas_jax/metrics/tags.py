"""Whole reports against an archive's own tags: F1 and sides, with their intervals and paired tests."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cmas_jax.metrics.clinical import Sides, f1, joined_sides, outcomes, side_measure, sides_compared, sides_of
from cmas_jax.metrics.measure import Measure, intervals_of, paired_differences, scores_of
from cmas_jax.text.labeller import Labeller

STANDARD_TAGS = ("airspace", "atelectasis", "cardiomegaly", "effusion", "nodule", "pneumothorax")

_GROUPS = {
    "airspace": ("airspace_disease", "consolidation", "infiltrate", "infiltration", "pneumonia"),
    "nodule": ("mass",),
    "effusion": ("pleural_effusion",),
}
_GROUP_OF = {member: group for group, members in _GROUPS.items() for member in members}

WholeReports = Mapping[str, Sequence[str]]  # for each section, every study's text
Tags = Collection[str] | None

_SIDES = ("left", "right", "bilateral")
# Common MeSH headings that have a side, and that the lexicon knows by another name.
_MESH_TERMS = {
    "calcified_granuloma": "granuloma",
    "calcinosis": "calcification",
    "cicatrix": "scarring",
    "fractures_bone": "fracture",
}


def tag_name(name: str) -> str:
    """The name that a tag or a lexicon term is scored under: "Pleural Effusion" gives "effusion"."""
    plain = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold()))
    return _GROUP_OF.get(plain, plain)


def speakers_of(asserted: Iterable[Collection[str]]) -> dict[str, str]:
    """For each name that the reports' terms are scored under, the commonest of those terms."""
    counts = Counter(term for report in asserted for term in report)
    return {tag_name(term): term for term in sorted(counts, key=lambda term: (counts[term], term))}


def tag_measure(asserted: Sequence[Collection[str]], tags: Sequence[Collection[str]], scored: Sequence[str]) -> Measure:
    """Micro-F1 over studies and the `scored` tags. `asserted` holds each study's terms, from all its sections."""
    said, true = ([set(map(tag_name, study)) for study in side] for side in (asserted, tags))
    counts = outcomes(said, true, scored).sum(axis=2)
    return Measure(counts[:, :3], lambda totals: {"tag_f1": f1(*np.moveaxis(totals, -1, 0))})


def headings(tags: Tags) -> list[str]:
    """Open-i qualifies its MeSH headings: "Pulmonary Atelectasis/base/left"."""
    return [tag.partition("/")[0].casefold().removeprefix("pulmonary ") for tag in tags or ()]


def one_sided(tags: Tags) -> Sides:
    """The findings that a study's tags put on the left alone, or on the right alone."""
    placed = (
        (_MESH_TERMS.get(name, name), qualifier)
        for name, tag in zip(map(tag_name, headings(tags)), tags or (), strict=True)
        for qualifier in map(str.strip, tag.casefold().split("/")[1:])
        if qualifier in _SIDES
    )
    return {name: side for name, side in joined_sides(placed).items() if side != "bilateral"}


def tags_to_score(archive: Iterable[Tags], labeller: Labeller) -> list[str]:
    """The six standard tags if the archive uses all. Otherwise each of its tags that names a term of the lexicon."""
    nameable = set(map(tag_name, labeller.lexicon.terms))
    usable = {tag_name(tag) for study in archive for tag in headings(study)} & nameable
    return list(STANDARD_TAGS) if usable.issuperset(STANDARD_TAGS) else sorted(usable)


class TagScorer:
    def __init__(
        self, tags: Sequence[Tags], scored: Sequence[str], labeller: Labeller, patients: Sequence[str] | None = None
    ) -> None:
        self._tags, self._labeller, self.patients = list(map(headings, tags)), labeller, patients
        self._sides, self.scored = list(map(one_sided, tags)), list(scored)

    def score(self, reports: WholeReports, intervals: bool = False) -> dict[str, Any]:
        measures = self.measures(reports)
        scores = scores_of(measures) | sides_compared(measures, "tag_")
        return scores | ({"ci95": intervals_of(measures, self.patients)} if intervals else {})

    def compare(self, first: WholeReports, second: WholeReports) -> dict[str, dict[str, Any]]:
        return paired_differences(self.measures(first), self.measures(second), self.patients)

    def add_to(self, scores: Mapping[str, Any], reports: WholeReports) -> dict[str, Any]:
        """A section's scores and intervals, with those of the whole reports."""
        own = self.score(reports, intervals=True)
        return {**scores, **own, "ci95": scores["ci95"] | own["ci95"], "scored_tags": self.scored}

    def measures(self, reports: WholeReports) -> list[Measure]:
        """F1, and the sides if any tag has one."""
        if not any(self._sides):
            return [self.measure(reports)]
        said = [
            joined_sides(
                (tag_name(term), side)
                for section, texts in reports.items()
                for term, side in sides_of(self._labeller, texts[study], section).items()
            )
            if wanted
            else {}
            for study, wanted in enumerate(self._sides)
        ]
        return [self.measure(reports), side_measure(said, self._sides, "tag_")]

    def measure(self, reports: WholeReports) -> Measure:
        asserted: list[set[str]] = [set() for _ in self._tags]
        for section, texts in reports.items():
            terms = {text: self._labeller.label(text, section).terms for text in set(texts)}
            for own, text in zip(asserted, texts, strict=True):
                own |= terms[text]
        return tag_measure(asserted, self._tags, self.scored)
