"""`cmas_jax.label`: the sentences, writers and abnormality terms of reports."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from cmas_jax.data.readers.columns import choose_columns, expected_columns, parse_mapping
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike
from cmas_jax.io.limits import MAX_REPORT_CHARACTERS
from cmas_jax.io.tables import TABLE_SUFFIXES, Table, cell, column_key, read_table, read_text
from cmas_jax.scoring.report_files import items_of, path_of
from cmas_jax.scoring.score import check_choice
from cmas_jax.text.labeller import UNCERTAIN_POLICIES, Labeller
from cmas_jax.text.language import LANGUAGES, detect_language
from cmas_jax.text.lexicon import SECTIONS, Lexicon
from cmas_jax.text.sections import cut_report

logger = logging.getLogger(__name__)

_COLUMNS_SHOWN = 30
_WORDS = re.compile(r"[\w*#]+")


class _Report(NamedTuple):
    origin: str
    id: str  # a line's number; a row's id, or its place among the rows
    sections: Mapping[str, str]
    left_out: int = 0  # characters


def label(
    texts: PathLike | Iterable[str],
    *,
    language: str | None = None,
    lexicon: PathLike = "",
    uncertain: str = "present",
    section: str = "findings",
    columns: str = "",
) -> list[dict[str, Any]]:
    """Each report's `id`, `terms` and `sentences`, as `cmas-jax label --json` prints them.

    `texts` is a list of reports, or the path of a file. Keywords are the command's flags.
    """
    check_choice("uncertain", uncertain, UNCERTAIN_POLICIES)
    check_choice("section", section, SECTIONS)
    if language:
        check_choice("language", language, LANGUAGES)
    if not (path := path_of(texts)):
        reports = [
            _Report(f"texts[{n}]", str(n + 1), {section: text}) for n, text in enumerate(items_of(texts, "texts"))
        ]
    elif columns or path.lower().endswith(TABLE_SUFFIXES):
        reports = _table_reports(path, columns, section)
    else:
        reports = _line_reports(path, section)
    _check_lengths(reports)
    reports = list(map(_cut, reports))
    _say_left_out(reports)
    language = language or detect_language(text for report in reports for text in report.sections.values())
    _warn_of_other_language(reports, language)
    labeller = Labeller(Lexicon.load(lexicon, language), uncertain)
    return [_labelled(report, labeller) for report in reports]


def _line_reports(path: str, section: str) -> list[_Report]:
    text = read_text(path)
    lines = text.removesuffix("\n").split("\n") if text else []
    return [_Report(f"{path}, line {number}", str(number), {section: line}) for number, line in enumerate(lines, 1)]


def _table_reports(path: str, mapping: str, section: str) -> list[_Report]:
    named = parse_mapping(mapping)
    table = read_table(path, expected_columns(named))
    columns = choose_columns(table, named)
    _say_columns(table, {field: columns[field] for field in ("id", *SECTIONS, "report")})
    reports = []
    for place, row in enumerate(table.rows, 1):
        sections = {name: cell(row, columns[name]) for name in SECTIONS}
        if not sections[section]:
            sections[section] = cell(row, columns["report"])
        reports.append(_Report(row.origin, row[columns["id"]] or str(place), sections))
    return reports


def _say_columns(table: Table, columns: Mapping[str, str]) -> None:
    fields = {column_key(column): field for field, column in columns.items() if column}
    used = [f"{fields[column_key(name)]} from {name!r}" for name in table.header if column_key(name) in fields]
    ignored = [repr(name[:40]) for name in table.header if name and column_key(name) not in fields]
    logger.info("Read %s: one report a row, %s in all; %s.", table.name, f"{len(table.rows):,}", ", ".join(used))
    if ignored:
        logger.info("Columns ignored: %s. Name one with --columns to use it.", ", ".join(ignored[:_COLUMNS_SHOWN]))


def _cut(report: _Report) -> _Report:
    """A section's own cell comes before the same section under a heading in another cell."""
    cuts = {name: cut_report(text, name) for name, text in report.sections.items()}
    sections, left_out = {}, sum(cut.left_out for cut in cuts.values())
    for name in SECTIONS:
        texts = [getattr(cuts[source], name) for source in sorted(cuts, key=name.__ne__)]
        sections[name], *unused = list(filter(None, texts)) or [""]
        left_out += sum(map(len, unused))
        if name in cuts and _WORDS.findall(sections[name]) == _WORDS.findall(report.sections[name]):
            sections[name] = report.sections[name]  # nothing was cut, so it is shown as it was typed
    return report._replace(sections=sections, left_out=left_out)


def _say_left_out(reports: list[_Report]) -> None:
    if cut := [report for report in reports if report.left_out]:
        logger.info(
            "Left out %s characters outside Findings and Impression, from %s of the reports: see %s.",
            f"{sum(report.left_out for report in cut):,}",
            f"{len(cut):,}",
            cut[0].origin,
        )


def _check_lengths(reports: list[_Report]) -> None:
    too_long = [report.origin for report in reports if sum(map(len, report.sections.values())) > MAX_REPORT_CHARACTERS]
    if too_long:
        heading = f"Reports are over the limit of {MAX_REPORT_CHARACTERS:,} characters."
        raise InputError.listing(heading, too_long, "Give each report a line, or a row, of its own.")


def _warn_of_other_language(reports: list[_Report], language: str) -> None:
    worded = (report for report in reports if any(map(str.isalpha, "".join(report.sections.values()))))
    foreign = [report.origin for report in worded if detect_language(report.sections.values()) != language]
    if foreign:
        logger.warning(
            "%d reports seem not to be in %r, so their terms are missed: see %s.", len(foreign), language, foreign[0]
        )


def _labelled(report: _Report, labeller: Labeller) -> dict[str, Any]:
    sentences: list[dict[str, Any]] = [
        {
            "section": section,
            "text": sentence.text,
            "abnormal": sentence.abnormal,
            "terms": sorted(sentence.terms),
            "mentions": [mention._asdict() for mention in labeller.mentions(sentence.text, section)],
        }
        for section, text in report.sections.items()
        for sentence in labeller.label(text, section).sentences
    ]
    terms = sorted({term for sentence in sentences for term in sentence["terms"]})
    return {"id": report.id, "terms": terms, "sentences": sentences}
