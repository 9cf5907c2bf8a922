"""`cmas_jax.label`: the sentences, writers and abnormality terms of reports."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cmas_jax.data.readers.columns import choose_columns, expected_columns, field_names, parse_mapping
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike
from cmas_jax.io.limits import MAX_REPORT_CHARACTERS
from cmas_jax.io.tables import TABLE_SUFFIXES, Table, cell, column_key, read_table, read_text
from cmas_jax.scoring.report_files import items_of, path_of
from cmas_jax.scoring.score import check_choice
from cmas_jax.text.labeller import UNCERTAIN_POLICIES, Labeller
from cmas_jax.text.language import LANGUAGES, detect_language
from cmas_jax.text.lexicon import SECTIONS, Lexicon
from cmas_jax.text.markup import plain_texts
from cmas_jax.text.sections import cut_report

logger = logging.getLogger(__name__)

_COLUMNS_SHOWN = 30
_WRAP = re.compile(r"[a-z,]\n[a-z]")
_OTHER_NAMES = ("Report Impression", "Reports", "prediction")  # of a whole report. The first two are CheXbert's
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
    elif columns or path.lower().endswith((*TABLE_SUFFIXES, ".json")):
        reports = _table_reports(path, columns, section)
    else:
        reports = _line_reports(path, section)
    _check_lengths(reports)
    plain = iter(plain_texts(((r.origin, text) for r in reports for text in r.sections.values()), path or "texts"))
    reports = [_cut(report._replace(sections={name: next(plain) for name in report.sections})) for report in reports]
    _say_left_out(reports)
    language = language or detect_language(text for report in reports for text in report.sections.values())
    _warn_of_other_language(reports, language)
    labeller = Labeller(Lexicon.load(lexicon, language), uncertain)
    return [_labelled(report, labeller) for report in reports]


def _line_reports(path: str, section: str) -> list[_Report]:
    text = read_text(path)
    lines = text.removesuffix("\n").split("\n") if text else []
    if _is_one_report(lines, path):
        return [_Report(path, "1", {section: text})]
    return [_Report(f"{path}, line {number}", str(number), {section: line}) for number, line in enumerate(lines, 1)]


def _is_one_report(lines: Sequence[str], path: str) -> bool:
    """Whether its headings show that one report spans the lines. A wrapped denial, read alone, would be a finding."""
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    # Each line is cut with a word after it, which shows a heading that stands alone.
    cuts = [cut_report(f"{line}\nX") for _, line in filled]
    opened = [[name for name in SECTIONS if cut.headed and getattr(cut, name)] for cut in cuts]
    uses = Counter(itertools.chain(*opened))
    stands_alone = any(cut.headed and cut.findings + cut.impression == "X" for cut in cuts)
    has_history = any(cut.indication and not cut.headed for cut in cuts)
    is_spread = len(uses) + has_history > 1 and max(map(len, opened)) == 1
    has_headings = stands_alone or is_spread
    if has_headings and max(uses.values()) == 1:
        return True
    wrapped = [n for (_, line), (n, following) in itertools.pairwise(filled) if _WRAP.search(f"{line}\n{following}")]
    if has_headings or (4 * len(wrapped) >= len(filled) > 1 and filled[0][1][0].isupper()):
        raise InputError(
            f"{path}: its reports seem to span several lines{f', as at line {wrapped[0]}' if wrapped else ''}, but a "
            "text file holds one report a line. Give several reports a row each in a CSV file. If it is one report, "
            'put "FINDINGS:" on a line above it.'
        )
    return False


def _table_reports(path: str, mapping: str, section: str) -> list[_Report]:
    named = parse_mapping(mapping)
    table = read_table(path, [*expected_columns(named), *_OTHER_NAMES], headless=True)
    is_usual = named.keys() & {*SECTIONS, "report"} or table.find(*field_names(*SECTIONS, "report"))
    if not is_usual and (column := table.find(*_OTHER_NAMES)):
        named["report"] = column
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
