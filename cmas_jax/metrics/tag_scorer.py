"""Tag F1 of whole reports, with its interval and paired test."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from cmas_jax.metrics.measure import Measure, intervals_of, paired_differences, scores_of
from cmas_jax.metrics.tags import scored_tags, tag_measure
from cmas_jax.text.labeller import Labeller

WholeReports = Mapping[str, Sequence[str]]  # for each section, every study's text
Tags = Collection[str] | None


def headings(tags: Tags) -> list[str]:
    """Open-i qualifies its MeSH headings: "Pulmonary Atelectasis/base/left"."""
    return [tag.partition("/")[0].casefold().removeprefix("pulmonary ") for tag in tags or ()]


def tags_to_score(archive: Iterable[Tags], labeller: Labeller) -> list[str]:
    """Empty when the archive has no tags, or none that the lexicon can name."""
    return scored_tags(map(headings, archive), labeller.lexicon.terms)


class TagScorer:
    def __init__(
        self, tags: Sequence[Tags], scored: Sequence[str], labeller: Labeller, patients: Sequence[str] | None = None
    ) -> None:
        self._tags, self._labeller, self._patients = list(map(headings, tags)), labeller, patients
        self.scored = list(scored)

    def score(self, reports: WholeReports, intervals: bool = False) -> dict[str, Any]:
        measures = [self.measure(reports)]
        return scores_of(measures) | ({"ci95": intervals_of(measures, self._patients)} if intervals else {})

    def compare(self, first: WholeReports, second: WholeReports) -> dict[str, dict[str, Any]]:
        return paired_differences([self.measure(first)], [self.measure(second)], self._patients)

    def add_to(self, scores: Mapping[str, Any], reports: WholeReports) -> dict[str, Any]:
        """A section's scores and intervals, with those of the whole reports."""
        own = self.score(reports, intervals=True)
        return {**scores, **own, "ci95": scores["ci95"] | own["ci95"], "scored_tags": self.scored}

    def measure(self, reports: WholeReports) -> Measure:
        asserted: list[set[str]] = [set() for _ in self._tags]
        for section, texts in reports.items():
            terms = {text: self._labeller.label(text, section).terms for text in set(texts)}
            for own, text in zip(asserted, texts, strict=True):
                own |= terms[text]
        return tag_measure(asserted, self._tags, self.scored)
