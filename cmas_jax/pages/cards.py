"""One study as the gallery shows it: its images, and the generated report beside the reference."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.inference.reports import Report
from cmas_jax.pages.pictures import Overlay, overlay, picture
from cmas_jax.text.labeller import Labeller


class Line(NamedTuple):
    text: str
    writer: str  # "" in a reference
    marks: list[tuple[str, str]]  # "found", "missed" or "invented", and the term
    confidence: float | None = None
    overlay: Overlay | None = None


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


class Card(NamedTuple):
    title: str
    pictures: list[str]
    sections: list[Section]
    warnings: list[str]


def card(report: Report, pixels: Sequence[np.ndarray], labeller: Labeller, study: Study | None = None) -> Card:
    """`report` is `predict`'s, with details. `study` holds the reference."""
    sections = [_section(name, report, labeller, study) for name in SECTIONS]
    return Card(report["id"], list(map(picture, pixels)), list(filter(None, sections)), report.get("warnings", []))


def _section(name: str, report: Report, labeller: Labeller, study: Study | None) -> Section | None:
    reference = labeller.label(study.text(name), name) if study and study.text(name) else None

    def lines(sentences: Sequence[dict[str, Any]]) -> list[Line]:
        return [
            Line(one["text"], one["writer"], marks(one["text"]), one["confidence"], overlay(one.get("attention")))
            for one in sentences
        ]

    def marks(text: str) -> list[tuple[str, str]]:
        terms = sorted(labeller.label(text, name).terms)
        return [("found" if term in reference.terms else "invented", term) for term in terms] if reference else []

    candidates = [
        Candidate(one["name"], lines(one["sentences"]), one["vote"], one["chosen"], overlay(one.get("attention")))
        for one in report["candidates"]
        if one["section"] == name
    ]
    if not candidates and report[name]:  # typed Findings
        candidates = [Candidate("typed", lines([one for one in report["sentences"] if one["section"] == name]))]
    if not candidates:
        return None
    stated = labeller.label(report[name], name).terms
    wanted = [
        Line(sentence.text, "", [("missed", term) for term in sorted(sentence.terms - stated)])
        for sentence in (reference.sentences if reference else ())
    ]
    return Section(name, candidates, wanted if study else None)
