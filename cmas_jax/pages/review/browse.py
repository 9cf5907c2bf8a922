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
from cmas_jax.text.labeller import LabelledSentence

_PER_PAGE = 48
_NOT_INVENTED = "not invented"  # of two systems, the outcome of the one that is rightly silent
_SCOPES = {"both": SECTIONS} | {section: (section,) for section in SECTIONS}  # the sections that are compared


class Filter(NamedTuple):
    """An empty field lets everything through. The two outcomes are of one and the same finding."""

    system: str
    section: str  # one of _SCOPES
    versus: str = ""  # a second system
    finding: str = ""
    outcome: str = ""
    versus_outcome: str = ""
    text: str = ""

    @property
    def systems(self) -> list[str]:
        return [self.system, self.versus] if self.versus else [self.system]


class Reading(NamedTuple):
    """One system's report of a study."""

    name: str
    sections: dict[str, list[Line]]  # none if it did not answer the study
    missed: list[Mark]
    unwritten: list[str]  # the compared sections that it never writes. With any, it gets no marks


class Index:
    """Every study's outcomes and text, worked out once so that a filter only looks them up."""

    def __init__(self, collection: Collection) -> None:
        self.studies = {study.id: study for study in collection.studies}
        self.systems = {system.name: system for system in collection.systems}
        self._labeller = collection.run.labeller
        self._sides = functools.cache(functools.partial(sides_of, self._labeller))
        self._marks: dict[tuple[str, str, str], dict[str, Mark]] = {}
        self._texts: dict[tuple[str, str], str] = {}
        with progress("Labelling", len(self.studies), "studies") as report:
            for done, study in enumerate(self.studies.values(), 1):
                for system in collection.systems:
                    if study.id in system.reports:
                        self._add(system, study)
                report(done)
        self.findings = {term for marks in self._marks.values() for term in marks}

    def _add(self, system: System, study: Study) -> None:
        written = system.reports[study.id]
        parts = (study.id, study.indication, study.findings, study.impression, *written.values())
        self._texts[system.name, study.id] = "\n".join(map(_searchable, parts))
        for scope, sections in _SCOPES.items():
            # As in the scores, a missing reference says nothing.
            if not self.unwritten(system.name, scope) and any(map(study.text, sections)):
                said = self._joined({section: written[section] for section in sections})
                wanted = self._joined({section: study.text(section) for section in sections})
                self._marks[system.name, scope, study.id] = {mark.term: mark for mark in marks_of(said, wanted)}

    def _joined(self, texts: dict[str, str]) -> Sides:
        return joined_sides(pair for section, text in texts.items() for pair in self._sides(text, section).items())

    def unwritten(self, system: str, scope: str) -> list[str]:
        return [section for section in _SCOPES[scope] if section not in self.systems[system].sections]

    def marks(self, system: str, scope: str, study: Study) -> dict[str, Mark]:
        """By finding."""
        return self._marks.get((system, scope, study.id), {})

    def reading(self, system: str, scope: str, study: Study) -> Reading:
        marks = list(self.marks(system, scope, study).values())
        sections = {
            section: marked_lines(text, section, self._labeller, marks if section in _SCOPES[scope] else [])
            for section, text in self.systems[system].reports.get(study.id, {}).items()
        }
        missed = [mark for mark in marks if mark.outcome == MISSED]
        return Reading(system, sections, missed, self.unwritten(system, scope))

    def answered(self, wanted: Filter) -> list[Study]:
        """By each of the filter's systems."""
        first, last = (self.systems[name].reports for name in (wanted.system, wanted.versus or wanted.system))
        return [study for study in self.studies.values() if study.id in first and study.id in last]

    def find(self, wanted: Filter) -> list[Study]:
        found = self.answered(wanted)
        if wanted.finding or wanted.outcome or wanted.versus_outcome:
            found = [study for study in found if self.fitting_findings(wanted, study)]
        if phrase := _searchable(wanted.text):
            found = [study for study in found if any(phrase in self._texts[name, study.id] for name in wanted.systems)]
            found.sort(key=lambda study: _searchable(study.id) != phrase)
        return found

    def fitting_findings(self, wanted: Filter, study: Study) -> list[str]:
        ours, theirs = (self.marks(name, wanted.section, study) for name in (wanted.system, wanted.versus))

        def fits(term: str, marks: dict[str, Mark], outcome: str) -> bool:
            return outcome in ("", marks[term].outcome if term in marks else _NOT_INVENTED)

        terms = (term for term in ours | theirs if wanted.finding in ("", term))
        return [
            term for term in terms if fits(term, ours, wanted.outcome) and fits(term, theirs, wanted.versus_outcome)
        ]


def _searchable(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def browse_pages(collection: Collection) -> flask.Blueprint:
    pages, index = flask.Blueprint("browse", __name__), Index(collection)
    labeller, first = collection.run.labeller, collection.systems[0]
    # Every system is held to the same part of the reference, which at first is the part that they all write.
    shared = collection.shared_sections or first.sections
    default = Filter(first.name, next(scope for scope, sections in _SCOPES.items() if sections == shared))

    def asked_filter() -> Filter:
        system, versus = _choice("system", index.systems) or default.system, _choice("versus", index.systems)
        section, finding = _choice("section", _SCOPES) or default.section, _choice("finding", labeller.lexicon.terms)
        ours, theirs = (_choice(name, (*OUTCOMES, _NOT_INVENTED)) for name in ("outcome", "versus_outcome"))
        if versus in ("", system):
            versus, ours, theirs = "", ours if ours in OUTCOMES else "", ""
        return Filter(system, section, versus, finding, ours, theirs, flask.request.args.get("text", ""))

    def asked_study() -> Study:
        return index.studies.get(flask.request.args.get("id", "")) or flask.abort(404, "No scored study has this id.")

    def query_of(wanted: Filter) -> dict[str, str]:
        return {name: value for name, value in wanted._asdict().items() if value != getattr(default, name)}

    def why_not_compared(wanted: Filter) -> str:
        gaps = ((name, section) for name in wanted.systems for section in index.unwritten(name, wanted.section))
        return next((f"{name} writes no {section.capitalize()}. Choose another section." for name, section in gaps), "")

    def reference(study: Study) -> dict[str, tuple[LabelledSentence, ...]]:
        return {section: labeller.label(study.text(section), section).sentences for section in SECTIONS}

    @pages.get("/studies")
    def listing() -> str:
        wanted = asked_filter()
        found, answered = index.find(wanted), index.answered(wanted)
        last = max(math.ceil(len(found) / _PER_PAGE), 1)
        number = min(max(flask.request.args.get("page", 1, int), 1), last)
        outcomes = ("", *OUTCOMES, *[_NOT_INVENTED] * bool(wanted.versus))
        return page(
            "studies",
            wanted=wanted,
            query=query_of(wanted),
            index=index,
            reference=reference,
            sections=_SCOPES[wanted.section],
            problem=why_not_compared(wanted),
            findings=sorted({*index.findings, wanted.finding} - {""}),
            counts={
                field: {outcome: len(index.find(wanted._replace(**{field: outcome}))) for outcome in outcomes}
                for field in ("outcome", "versus_outcome")[: len(wanted.systems)]
            },
            found=len(found),
            answered=len(answered),
            without_reference=sum(not any(map(study.text, _SCOPES[wanted.section])) for study in answered),
            shown=found[(number - 1) * _PER_PAGE : number * _PER_PAGE],
            number=number,
            last=last,
        )

    @pages.get("/studies.csv")
    def table() -> flask.Response:
        if problem := why_not_compared(wanted := asked_filter()):
            flask.abort(400, problem)

        def cells(system: str, study: Study) -> list[str]:
            written, marks = index.systems[system].reports[study.id], index.marks(system, wanted.section, study)
            terms = ("|".join(term for term, mark in marks.items() if mark.outcome == one) for one in OUTCOMES)
            return [*terms, *(written.get(section, "") for section in SECTIONS)]

        columns = [*(outcome.replace(" ", "_") for outcome in OUTCOMES), *SECTIONS]
        own = [f"{name}: {column}" for name in wanted.systems for column in columns] if wanted.versus else columns
        rows = (
            [study.id, *(cell for name in wanted.systems for cell in cells(name, study)), *map(study.text, SECTIONS)]
            for study in index.find(wanted)
        )
        return csv_response("studies.csv", ["id", *own, *(f"reference_{section}" for section in SECTIONS)], rows)

    @pages.get("/study")
    def study() -> str:
        wanted, shown = asked_filter(), asked_study()
        if shown not in (found := index.find(wanted)):  # a link may outlive its filter
            found = index.find(wanted := default)
        place = found.index(shown)
        return page(
            "study",
            study=shown,
            wanted=wanted,
            query=query_of(wanted),
            place=place,
            found=found,
            list_page=place // _PER_PAGE + 1,
            reference=reference(shown),
            readings={name: index.reading(name, wanted.section, shown) for name in index.systems},
            runs=collection.runs if all(shown.images) else {},
        )

    @pages.get("/image")
    def image() -> flask.Response:
        return image_response(asked_study(), flask.request.args.get("view", 1, int), "small" in flask.request.args)

    return pages


def _choice(name: str, choices: Container[str]) -> str:
    value = flask.request.args.get(name, "")
    return value if not value or value in choices else flask.abort(400, f"This review has no {name} {value!r}.")
