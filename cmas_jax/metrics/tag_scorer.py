"""Whole reports against an archive's tags: F1 and sides, with their intervals and paired tests."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from cmas_jax.metrics.measure import Measure, intervals_of, paired_differences, scores_of
from cmas_jax.metrics.sides import Sides, joined_sides, side_measure, sides_compared, sides_of
from cmas_jax.metrics.tags import scored_tags, tag_measure, tag_name
from cmas_jax.text.labeller import Labeller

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
    """Empty when the archive has no tags, or none that the lexicon can name."""
    return scored_tags(map(headings, archive), labeller.lexicon.terms)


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
