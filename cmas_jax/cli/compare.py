"""`cmas-jax compare`: several systems on the same studies, each tested against the first."""

import argparse
import sys
from collections.abc import Sequence

from cmas_jax.api.scores import System, compare
from cmas_jax.cli.scoring import add_scoring_arguments, labeller_note, scoring_options
from cmas_jax.cli.table_formats import escaped, format_table, printable
from cmas_jax.io import files
from cmas_jax.metrics.chexpert import AVERAGES, PREFIX
from cmas_jax.metrics.meteor import BUILT_IN, meteor_key

_SIGNIFICANT = 0.05
_CSV_HEADER = (
    *("system", "score", "value", "low", "high"),
    *("difference", "difference_low", "difference_high", "p", "signature"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("systems", nargs="+", metavar="RUN_OR_PREDICTIONS", help="each is tested against the first")
    parser.add_argument("--references", metavar="FILE", help="default: those that the runs hold")
    parser.add_argument("--format", choices=("text", "markdown", "csv", "latex"), default="text")
    add_scoring_arguments(parser, meteor=BUILT_IN)


def run(args: argparse.Namespace) -> int:
    systems = compare(args.systems, args.references or None, **scoring_options(args))
    if args.format == "csv":
        sys.stdout.write(files.csv_text(_CSV_HEADER, [row for system in systems for row in _csv_rows(system)]))
    else:
        print(_tables(systems, args.format, meteor_key(args.meteor), labeller_note(args)))
    return 0


def _csv_rows(system: System) -> list[list[object]]:
    cells = {}
    for key, interval in system["scores"]["ci95"].items():
        test = system["minus_first"].get(key)
        tested = [test["difference"], *test["ci95"], test["p"]] if test else [""] * 4
        cells[key] = [system["scores"][key], *interval, *tested]
    cells |= {key: [system["scores"][key], *[""] * 6] for key in ("distinct_reports", "commonest_report_share")}
    cells["overall"] = [system["overall"], *[""] * 6]
    return [[printable(system["name"]), key, *values, system["scores"]["signature"]] for key, values in cells.items()]


def _tables(systems: Sequence[System], style: str, meteor: str, labels: str) -> str:
    first = systems[0]
    keys = [key for key in first["scores"]["ci95"] if not key.startswith(PREFIX)]

    def marked(system: System, key: str) -> str:
        tests = system["minus_first"]
        return f"{system['scores'][key]:.3f}" + ("*" if tests and tests[key]["p"] < _SIGNIFICANT else " ")

    def untested(system: System) -> list[str]:
        own = system["scores"]
        return [str(own["distinct_reports"]), f"{own['commonest_report_share']:.3f}", f"{system['overall']:.3f}"]

    scores = [[s["name"], *(marked(s, key) for key in keys), *untested(s)] for s in systems]
    differences = [
        [s["name"], key, f"{test['difference']:+.3f}", "[{:+.3f}, {:+.3f}]".format(*test["ci95"]), f"{test['p']:.3f}"]
        for s in systems
        for key, test in s["minus_first"].items()
    ]
    parts = [format_table(["system", *keys, "distinct", "commonest", "overall"], scores, style)]
    clinical = [[s["name"], *(marked(s, PREFIX + name) for name in AVERAGES)] for s in systems]
    parts.append(format_table(["F1 over CheXpert's classes", *AVERAGES], clinical, style))
    if differences:
        parts.append(format_table(["system", "score", "difference", "95% interval", "p"], differences, style, labels=2))
    notes = (
        f"{first['scores']['studies']} studies. Differences are from {first['name']}, by a paired bootstrap over "
        f"patients. A star marks p < {_SIGNIFICANT}, not corrected for multiple tests.",
        "Commonest is the share of studies that get the system's commonest report.",
        f"Overall is the mean share of this table's best bleu4, {meteor}, rouge_l and cider.",
        labels,
        f"Signature: {first['scores']['signature']}",
    )
    return "\n\n".join([*parts, "\n".join(escaped(note, style) for note in notes)])
