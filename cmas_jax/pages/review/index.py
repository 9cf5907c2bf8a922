"""Every study's outcomes and text, worked out once so that a filter only looks them up."""

import functools
import unicodedata
from typing import NamedTuple

from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.io.progress import progress
from cmas_jax.metrics.sides import Sides, joined_sides, sides_of
from cmas_jax.pages.outcomes import Mark, marks_of
from cmas_jax.pages.review.collection import Collection, System


class Filter(NamedTuple):
    """An empty field lets everything through."""

    system: str
    section: str = ""
    finding: str = ""
    outcome: str = ""
    text: str = ""


class Index:
    def __init__(self, collection: Collection) -> None:
        self.studies = collection.studies
        self._sides = functools.cache(functools.partial(sides_of, collection.run.labeller))
        self._marks: dict[tuple[str, str, str], list[Mark]] = {}
        self._texts: dict[tuple[str, str], str] = {}
        with progress("Labelling", len(self.studies), "studies") as report:
            for done, study in enumerate(self.studies, 1):
                for system in collection.systems:
                    self._add(system, study)
                report(done)
        self.findings = sorted({mark.term for marks in self._marks.values() for mark in marks})

    def _add(self, system: System, study: Study) -> None:
        written = system.reports.get(study.id, {})
        parts = (study.id, study.findings, study.impression, *written.values())
        self._texts[system.name, study.id] = "\n".join(map(_searchable, parts))
        for scope in ("", *SECTIONS):
            sections = [section for section in written if scope in ("", section)]
            if any(map(study.text, sections)):  # as in the scores, a missing reference says nothing
                said = self._joined({section: written[section] for section in sections})
                wanted = self._joined({section: study.text(section) for section in sections})
                self._marks[system.name, scope, study.id] = marks_of(said, wanted)

    def _joined(self, texts: dict[str, str]) -> Sides:
        return joined_sides(pair for section, text in texts.items() for pair in self._sides(text, section).items())

    def marks(self, system: str, section: str, study: Study) -> list[Mark]:
        """Of one section, or with "" of all that the system writes."""
        return self._marks.get((system, section, study.id), [])

    def find(self, wanted: Filter) -> list[Study]:
        phrase = _searchable(wanted.text)

        def fits(mark: Mark) -> bool:
            return wanted.finding in ("", mark.term) and wanted.outcome in ("", mark.outcome)

        found = [study for study in self.studies if phrase in self._texts[wanted.system, study.id]]
        if wanted.finding or wanted.outcome:
            return [study for study in found if any(map(fits, self.marks(wanted.system, wanted.section, study)))]
        return found


def _searchable(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
