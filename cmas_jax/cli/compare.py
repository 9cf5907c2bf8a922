"""`cmas-jax compare`: several systems on the same studies, each tested against the first."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cmas_jax.cli.compare_tags import tagged_runs
from cmas_jax.cli.scoring import add_scoring_arguments, prepare_scoring, read_file
from cmas_jax.cli.table_formats import escaped, format_table, printable
from cmas_jax.errors import InputError
from cmas_jax.evaluation.systems.report_columns import REFERENCE
from cmas_jax.evaluation.systems.report_files import ReportFile, carries_references
from cmas_jax.io import files
from cmas_jax.io.tables import column_key
from cmas_jax.metrics.chexpert import AVERAGES, PREFIX
from cmas_jax.metrics.meteor import BUILT_IN, meteor_key
from cmas_jax.metrics.overall import overall_scores
from cmas_jax.text.labeller import Labeller

_SIGNIFICANT = 0.05
_CSV_HEADER = (
    *("system", "score", "value", "low", "high"),
    *("difference", "difference_low", "difference_high", "p", "signature"),
)


@dataclass(frozen=True)
class _System:
    name: str
    scores: dict[str, Any]
    overall: float
    tests: dict[str, dict[str, Any]]  # against the first system, which has none


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("systems", nargs="+", metavar="RUN_OR_PREDICTIONS", help="each is tested against the first")
    parser.add_argument("--references", metavar="FILE", help="default: those that the runs hold")
    parser.add_argument("--format", choices=("text", "markdown", "csv", "latex"), default="text")
    add_scoring_arguments(parser, meteor=BUILT_IN)


def run(args: argparse.Namespace) -> int:
    if not args.meteor:
        raise InputError(f'The Overall score needs a METEOR. Give --meteor "{BUILT_IN}", or the path of the jar.')
    references = read_file(args.references, REFERENCE, args) if args.references else _carried_references(args)
    scoring = prepare_scoring(args.systems, references, args)
    names, reports = list(args.systems), list(scoring.systems)
    if scoring.constant:
        names.append("fixed report")
        reports.append(scoring.constant)
    scores = [scoring.scorer.score(texts, intervals=True) for texts in reports]
    tests = [{}, *(scoring.scorer.compare(texts, reports[0]) for texts in reports[1:])]
    as_runs = all(column_key(file.text_column) == args.section for file in scoring.files)
    if as_runs and isinstance(scoring.labeller, Labeller) and (tagged := tagged_runs(args.systems, scoring.labeller)):
        tags, whole = tagged
        if scoring.constant:
            whole.append({args.section: scoring.constant[:1] * len(whole[0][args.section])})
        scores = [tags.add_to(own, texts) for own, texts in zip(scores, whole, strict=True)]
        tests[1:] = [own | tags.compare(texts, whole[0]) for own, texts in zip(tests[1:], whole[1:], strict=True)]
    overall = overall_scores(scores, meteor_key(args.meteor))
    systems = [_System(*fields) for fields in zip(names, scores, overall, tests, strict=True)]
    if args.format == "csv":
        sys.stdout.write(files.csv_text(_CSV_HEADER, [row for system in systems for row in _csv_rows(system)]))
    else:
        print(_tables(systems, args.format, meteor_key(args.meteor), scoring.labeller_note))
    return 0


def _carried_references(args: argparse.Namespace) -> ReportFile:
    paths = [path for path in args.systems if carries_references(path, args.section, args.reference_column)]
    carriers = [read_file(path, REFERENCE, args) for path in paths]
    if not carriers:
        raise InputError("None of these is a run, or a table with reference columns. Name them with --references.")
    first = {report.id or place: report.text for place, report in enumerate(carriers[0].reports)}
    for file in carriers[1:]:
        for place, report in enumerate(file.reports):
            if first.get(report.id or place, report.text) != report.text:
                raise InputError(
                    f"{file.name} and {carriers[0].name} hold different references ({report.origin}). "
                    "Compare runs on the same data, or choose the references with --references."
                )
    return carriers[0]


def _csv_rows(system: _System) -> list[list[object]]:
    cells = {}
    for key, interval in system.scores["ci95"].items():
        test = system.tests.get(key)
        tested = [test["difference"], *test["ci95"], test["p"]] if test else [""] * 4
        cells[key] = [system.scores[key], *interval, *tested]
    cells |= {key: [system.scores[key], *[""] * 6] for key in ("distinct_reports", "commonest_report_share")}
    cells["overall"] = [system.overall, *[""] * 6]
    return [[printable(system.name), key, *values, system.scores["signature"]] for key, values in cells.items()]


def _tables(systems: Sequence[_System], style: str, meteor: str, labeller_note: str) -> str:
    first = systems[0]
    keys = [key for key in first.scores["ci95"] if not key.startswith(PREFIX)]

    def marked(system: _System, key: str) -> str:
        return f"{system.scores[key]:.3f}" + ("*" if system.tests and system.tests[key]["p"] < _SIGNIFICANT else " ")

    def untested(system: _System) -> list[str]:
        own = system.scores
        return [str(own["distinct_reports"]), f"{own['commonest_report_share']:.3f}", f"{system.overall:.3f}"]

    scores = [[s.name, *(marked(s, key) for key in keys), *untested(s)] for s in systems]
    differences = [
        [s.name, key, f"{test['difference']:+.3f}", "[{:+.3f}, {:+.3f}]".format(*test["ci95"]), f"{test['p']:.3f}"]
        for s in systems
        for key, test in s.tests.items()
    ]
    parts = [format_table(["system", *keys, "distinct", "commonest", "overall"], scores, style)]
    clinical = [[s.name, *(marked(s, PREFIX + name) for name in AVERAGES)] for s in systems]
    parts.append(format_table(["F1 over CheXpert's classes", *AVERAGES], clinical, style))
    if differences:
        parts.append(format_table(["system", "score", "difference", "95% interval", "p"], differences, style, labels=2))
    notes = (
        f"{first.scores['studies']} studies. Differences are from {first.name}, by a paired bootstrap over patients. "
        f"A star marks p < {_SIGNIFICANT}, not corrected for multiple tests.",
        "Commonest is the share of studies that get the system's commonest report.",
        f"Overall is the mean share of this table's best bleu4, {meteor}, rouge_l and cider.",
        labeller_note,
        f"Signature: {first.scores['signature']}",
    )
    return "\n\n".join([*parts, "\n".join(escaped(note, style) for note in notes)])
