"""One study as the pages show it: its images, its reports, and what became of each finding."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.inference.reports import Report
from cmas_jax.metrics.clinical import Sides, sides_conflict, sides_of
from cmas_jax.metrics.tags import tag_name
from cmas_jax.pages.pictures import Overlay, finding_overlay, overlay, picture
from cmas_jax.text.faults import Contradictions
from cmas_jax.text.labeller import Labeller

OUTCOMES = FOUND, MISSED, INVENTED, WRONG_SIDE = "found", "missed", "invented", "wrong side"


class Mark(NamedTuple):
    outcome: str
    term: str
    true_side: str | None = None  # the reference's, where the report names another


def marks_of(said: Sides, wanted: Sides) -> list[Mark]:
    """One for each finding that either report asserts. A finding with no side agrees with any."""

    def mark(term: str) -> Mark:
        if term not in said or term not in wanted:
            return Mark(INVENTED if term in said else MISSED, term)
        return Mark(WRONG_SIDE, term, wanted[term]) if sides_conflict(said[term], wanted[term]) else Mark(FOUND, term)

    return list(map(mark, sorted(said.keys() | wanted.keys())))


def marks_on(terms: frozenset[str], marks: list[Mark]) -> list[Mark]:
    return [mark for mark in marks if mark.term in terms]


_THUMBNAIL_SIDE = 128
_RUNNERS_UP = 3


class Support(NamedTuple):
    """How surely a sentence speaks of its surest finding, and that finding's probability."""

    strength: str  # "plainly", "possibly" or "denied"
    term: str
    probability: float


class Line(NamedTuple):
    text: str
    writer: str  # "" where it is not known, as in a reference
    marks: list[Mark]
    confidence: float | None = None  # of the words, in a run without a reader
    overlay: Overlay | None = None
    support: Support | None = None  # in a run with one


class Candidate(NamedTuple):
    name: str
    lines: list[Line]
    vote: float = 0.0
    chosen: bool = True
    overlay: Overlay | None = None


class Section(NamedTuple):
    name: str
    candidates: list[Candidate]
    reference: list[Line] | None


class Finding(NamedTuple):
    term: str
    probability: float
    hedged: bool
    side: str | None
    zone: str | None
    overlay: Overlay | None


class Evidence(NamedTuple):
    """What a model that classifies saw, the likeliest first."""

    asserted: list[Finding]
    runners_up: list[tuple[str, float]]  # a term that is not asserted, and its probability
    thumbnail: str  # of the first view
    abnormal: float | None  # the probability of any finding


class Card(NamedTuple):
    title: str
    pictures: list[str]
    sections: list[Section]
    warnings: list[str]
    evidence: Evidence | None


def card(report: Report, pixels: Sequence[np.ndarray], labeller: Labeller, study: Study | None = None) -> Card:
    """`report` is `predict`'s, with details. `study` holds the reference."""
    sections = list(filter(None, (_section(name, report, labeller, study) for name in SECTIONS)))
    evidence = _evidence(report, pixels[0]) if report.get("observations") else None
    return Card(report["id"], list(map(picture, pixels)), sections, report.get("warnings", []), evidence)


def _evidence(report: Report, first_view: np.ndarray) -> Evidence:
    def finding(one: dict[str, Any]) -> Finding:
        layer = finding_overlay(one["term"], one.get("map"))
        return Finding(
            one["term"], one["probability"], one.get("stated") == "possibly", one["side"], one["zone"], layer
        )

    ranked = sorted(report["observations"], key=lambda one: -one["probability"])
    asserted = [finding(one) for one in ranked if one["asserted"]]
    others = [(one["term"], one["probability"]) for one in ranked if not one["asserted"]]
    thumbnail = picture(first_view, _THUMBNAIL_SIDE)
    return Evidence(asserted, others[:_RUNNERS_UP], thumbnail, report.get("abnormal_probability"))


def _support(sentence: str, section: str, observations: list[dict[str, Any]], labeller: Labeller) -> Support | None:
    """Of what the sentence asserts, or else of what it denies. None if the reader knows none of its findings."""
    claims = _claims_reader(labeller).claims(sentence, section)
    classes = set(map(tag_name, claims.asserted or claims.ruled_out))
    spoken_of = [
        Support(one["stated"] if claims.asserted else "denied", one["term"], one["probability"])
        for one in observations
        if tag_name(one["term"]) in classes and (one["asserted"] or not claims.asserted)
    ]
    return max(spoken_of, key=lambda one: (one.strength == "plainly", one.probability), default=None)


@functools.lru_cache(8)
def _claims_reader(labeller: Labeller) -> Contradictions:
    return Contradictions(labeller.lexicon)


def _section(name: str, report: Report, labeller: Labeller, study: Study | None) -> Section | None:
    reference, observations = study.text(name) if study else "", report.get("observations")
    wanted = sides_of(labeller, reference, name)

    def compared(text: str) -> list[Mark]:
        return marks_of(sides_of(labeller, text, name), wanted) if reference else []

    def lines(text: str, sentences: Sequence[dict[str, Any]]) -> list[Line]:
        marks = compared(text)
        return [
            Line(
                one["text"],
                one["writer"],
                marks_on(labeller.label(one["text"], name).terms, marks),
                None if observations else one["confidence"],
                overlay(one.get("attention")),
                _support(one["text"], name, observations, labeller) if observations else None,
            )
            for one in sentences
        ]

    candidates = [
        Candidate(
            one["name"], lines(one["text"], one["sentences"]), one["vote"], one["chosen"], overlay(one.get("attention"))
        )
        for one in report["candidates"]
        if one["section"] == name
    ]
    if not candidates and report[name]:  # typed Findings
        typed = [one for one in report["sentences"] if one["section"] == name]
        candidates = [Candidate("typed", lines(report[name], typed))]
    if not candidates:
        return None
    missed = [mark for mark in compared(report[name]) if mark.outcome == MISSED]
    return Section(name, candidates, marked_lines(reference, name, labeller, missed) if study else None)


def marked_lines(text: str, section: str, labeller: Labeller, marks: list[Mark]) -> list[Line]:
    """For a text whose writers are not known."""
    return [Line(one.text, "", marks_on(one.terms, marks)) for one in labeller.label(text, section).sentences]
