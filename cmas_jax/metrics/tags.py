"""Whole reports against an archive's own tags: F1 and sides, with their intervals and paired tests."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cmas_jax.metrics.clinical import Sides, f1, joined_sides, side_measure, sides_compared, sides_of
from cmas_jax.metrics.measure import Measure, intervals_of, paired_differences, scores_of
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.places import SIDES

STANDARD_TAGS = ("airspace", "atelectasis", "cardiomegaly", "effusion", "nodule", "pneumothorax")

_GROUPS = {
    "airspace": ("airspace_disease", "consolidation", "infiltrate", "infiltration", "pneumonia"),
    "nodule": ("mass", "lung_lesion"),
    "effusion": ("pleural_effusion",),
    # What CheXpert and ChestX-ray14 call other terms.
    "opacity": ("lung_opacity",),
    "device": ("support_devices",),
    "mediastinal_widening": ("enlarged_cardiomediastinum",),
    "pleural_thickening": ("pleural_other",),
    "scarring": ("fibrosis",),
}
_GROUP_OF = {member: group for group, members in _GROUPS.items() for member in members}

WholeReports = Mapping[str, Sequence[str]]  # for each section, every study's text
Tags = Collection[str] | None

# Common MeSH headings that have a side, and that the lexicon knows by another name.
_MESH_TERMS = {
    "calcified_granuloma": "granuloma",
    "calcinosis": "calcification",
    "cicatrix": "scarring",
    "fractures_bone": "fracture",
}


@functools.lru_cache(2**12)
def tag_name(name: str) -> str:
    """The name that a tag or a lexicon term is scored under: "Pleural Effusion" gives "effusion"."""
    plain = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold()))
    return _GROUP_OF.get(plain, plain)


def speakers_of(asserted: Iterable[Collection[str]]) -> dict[str, str]:
    """For each name that the reports' terms are scored under, the commonest of those terms."""
    counts = Counter(term for report in asserted for term in report)
    return {tag_name(term): term for term in sorted(counts, key=lambda term: (counts[term], term))}


def tag_table(tags: Tags, labelled: Tags, terms: Sequence[str]) -> tuple[list[bool], list[bool]]:
    """For each term, whether a study's tags have it, and whether they can tell. With no `labelled`, they always can."""
    present, known = ({tag_name(tag) for tag in headings(own)} for own in (tags, labelled))
    names = list(map(tag_name, terms))
    return [name in present for name in names], [labelled is None or name in present | known for name in names]


def headings(tags: Tags) -> list[str]:
    """Open-i qualifies its MeSH headings: "Pulmonary Atelectasis/base/left"."""
    return [tag.partition("/")[0].casefold().removeprefix("pulmonary ") for tag in tags or ()]


def one_sided(tags: Tags) -> Sides:
    """The findings that a study's tags put on the left alone, or on the right alone."""
    placed = (
        (_MESH_TERMS.get(name, name), qualifier)
        for name, tag in zip(map(tag_name, headings(tags)), tags or (), strict=True)
        for qualifier in map(str.strip, tag.casefold().split("/")[1:])
        if qualifier in SIDES
    )
    return {name: side for name, side in joined_sides(placed).items() if side != "bilateral"}


def tags_to_score(archive: Iterable[Tags], labeller: Labeller) -> list[str]:
    """The six standard tags if the archive uses all. Otherwise each of its tags that names a term of the lexicon."""
    nameable = set(map(tag_name, labeller.lexicon.terms))
    usable = {tag_name(tag) for study in archive for tag in headings(study)} & nameable
    return list(STANDARD_TAGS) if usable.issuperset(STANDARD_TAGS) else sorted(usable)


class TagScorer:
    """`labelled` has each study's `Study.labelled`: a report is neither right nor wrong about any other finding."""

    def __init__(
        self,
        tags: Sequence[Tags],
        scored: Sequence[str],
        labeller: Labeller,
        patients: Sequence[str] | None = None,
        labelled: Sequence[Tags] = (),
    ) -> None:
        self._labeller, self.patients = labeller, patients
        tables = [tag_table(*pair, scored) for pair in zip(tags, labelled or [None] * len(tags), strict=True)]
        self._present, self._known = np.array(tables, bool).swapaxes(0, 1)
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
            return [self._f1(reports)]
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
        return [self._f1(reports), side_measure(said, self._sides, "tag_")]

    def _f1(self, reports: WholeReports) -> Measure:
        """Micro-F1 over studies and tags."""
        asserted: list[set[str]] = [set() for _ in self._present]
        for section, texts in reports.items():
            terms = {text: self._labeller.label(text, section).terms for text in set(texts)}
            for own, text in zip(asserted, texts, strict=True):
                own |= terms[text]
        said = np.array([tag_table(own, None, self.scored)[0] for own in asserted], bool) & self._known
        counts = np.stack([said & self._present, said & ~self._present, ~said & self._present], axis=1).sum(axis=2)
        return Measure(counts, lambda totals: {"tag_f1": f1(*np.moveaxis(totals, -1, 0))})
