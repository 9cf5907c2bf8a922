"""The pages that list the studies by what became of their findings, and show one beside its reports."""

import functools
import math
import unicodedata
from collections.abc import Container
from typing import NamedTuple

import flask

from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.io.progress import progress
from cmas_jax.metrics.clinical import Sides, joined_sides, sides_of
from cmas_jax.pages.cards import MISSED, OUTCOMES, Line, Mark, marked_lines, marks_of
from cmas_jax.pages.review.collection import Collection, System
from cmas_jax.pages.review.responses import csv_response, image_response, page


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


_PER_PAGE = 48


class Reading(NamedTuple):
    """One system's report of a study."""

    name: str
    sections: dict[str, list[Line]]
    missed: list[Mark]


def browse_pages(collection: Collection) -> flask.Blueprint:
    pages, index = flask.Blueprint("browse", __name__), Index(collection)
    systems, studies = {system.name: system for system in collection.systems}, {s.id: s for s in index.studies}
    labeller, first = collection.run.labeller, collection.systems[0].name

    def asked_filter() -> Filter:
        return Filter(
            _choice("system", systems) or first,
            _choice("section", SECTIONS),
            _choice("finding", labeller.lexicon.terms),
            _choice("outcome", OUTCOMES),
            flask.request.args.get("text", ""),
        )

    def asked_study() -> Study:
        return studies.get(flask.request.args.get("id", "")) or flask.abort(404, "No scored study has this id.")

    def query_of(wanted: Filter) -> dict[str, str]:
        return {name: value for name, value in wanted._asdict().items() if value and (name, value) != ("system", first)}

    def reading(system: System, study: Study, scope: str) -> Reading:
        marks = index.marks(system.name, scope, study)
        sections = {
            section: marked_lines(text, section, labeller, marks if scope in ("", section) else [])
            for section, text in system.reports.get(study.id, {}).items()
        }
        return Reading(system.name, sections, [mark for mark in marks if mark.outcome == MISSED])

    @pages.get("/studies")
    def listing() -> str:
        wanted = asked_filter()
        found = index.find(wanted)
        last = max(math.ceil(len(found) / _PER_PAGE), 1)
        number = min(max(flask.request.args.get("page", 1, int), 1), last)
        shown = found[(number - 1) * _PER_PAGE : number * _PER_PAGE]
        return page(
            "studies",
            wanted=wanted,
            query=query_of(wanted),
            systems=systems,
            findings=sorted({*index.findings, wanted.finding} - {""}),
            counts={outcome: len(index.find(wanted._replace(outcome=outcome))) for outcome in ("", *OUTCOMES)},
            total=len(studies),
            tiles=[(study, index.marks(wanted.system, wanted.section, study)) for study in shown],
            number=number,
            last=last,
        )

    @pages.get("/studies.csv")
    def table() -> flask.Response:
        wanted = asked_filter()

        def row(study: Study) -> list[str]:
            written = systems[wanted.system].reports.get(study.id, {})
            marks = index.marks(wanted.system, wanted.section, study)
            terms = ("|".join(mark.term for mark in marks if mark.outcome == outcome) for outcome in OUTCOMES)
            return [study.id, *terms, *(written.get(name, "") for name in SECTIONS), *map(study.text, SECTIONS)]

        header = [
            "id",
            *(name.replace(" ", "_") for name in OUTCOMES),
            *SECTIONS,
            *(f"reference_{s}" for s in SECTIONS),
        ]
        return csv_response("studies.csv", header, map(row, index.find(wanted)))

    @pages.get("/study")
    def study() -> str:
        wanted, shown = asked_filter(), asked_study()
        if shown not in (found := index.find(wanted)):  # a link may outlive its filter
            found = index.find(wanted := Filter(wanted.system))
        place = found.index(shown)
        in_order = sorted(collection.systems, key=lambda system: system.name != wanted.system)
        return page(
            "study",
            study=shown,
            wanted=wanted,
            query=query_of(wanted),
            place=place,
            found=found,
            list_page=place // _PER_PAGE + 1,
            reference={section: labeller.label(shown.text(section), section).sentences for section in SECTIONS},
            readings=[reading(system, shown, wanted.section) for system in in_order],
            runs=collection.runs,
        )

    @pages.get("/image")
    def image() -> flask.Response:
        return image_response(asked_study(), flask.request.args.get("view", 1, int), "small" in flask.request.args)

    return pages


def _choice(name: str, choices: Container[str]) -> str:
    value = flask.request.args.get(name, "")
    return value if not value or value in choices else flask.abort(400, f"This review has no {name} {value!r}.")
