"""`cmas-jax compare`: several systems on the same studies, each tested against the first."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

from cmas_jax.cli.score import add_scoring_arguments, labeller_note, scoring_options
from cmas_jax.cli.table_formats import BETTER, WORSE, Cell, escaped, format_table, printable
from cmas_jax.io import files
from cmas_jax.metrics.clinical import AVERAGES, PREFIX
from cmas_jax.metrics.scorer import LOWER_IS_BETTER, labeller_of, title_of
from cmas_jax.scoring.compare import SHUFFLED, UNTESTED, System, compare_systems, score_rows

_SIGNIFICANT = 0.05
_COUNTS = ("distinct_reports", "studies", "missing_references", "sides_compared", "tag_sides_compared")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("systems", nargs="*", metavar="RUN_OR_PREDICTIONS", help="runs that differ only in seed share a row")
    add("--row", nargs="+", action="append", default=[], metavar=("NAME", "SEED"), help="a named row; may repeat")
    add("--columns", default="", metavar="KEY,KEY=TITLE", help="one table of these: bleu4,impression:cider,shuffled:f1")
    add("--references", metavar="FILE", help="default: those that the runs hold")
    add("--format", choices=("text", "markdown", "csv", "latex"), default="text")
    add_scoring_arguments(parser, meteor=None)


def run(args: argparse.Namespace) -> int:
    rows = [(name, seeds) for name, *seeds in args.row]
    columns = (column.partition("=") for column in args.columns.split(",") if column.strip())
    titles = {key.strip(): title.strip() for key, _, title in columns}
    systems = compare_systems(args.systems, rows, args.references or None, list(titles), scoring_options(args))
    if args.format == "csv":
        flat = [row | {"system": printable(row["system"])} for row in score_rows(systems)]
        sys.stdout.write(files.csv_text(list(flat[0]), (list(row.values()) for row in flat)))
    else:
        tables = [_chosen_table(systems, titles, args.format)] if titles else _all_tables(systems, args.format)
        notes = "\n".join(escaped(note, args.format) for note in _notes(systems, list(titles)))
        print("\n\n".join([*tables, notes]))
    return 0


def _values(system: System) -> dict[str, Any]:
    return system["scores"] | {"overall": system["overall"]}


def _cell(system: System, key: str, best: str) -> Cell:
    scores, digits = _values(system), 0 if key in _COUNTS else 3
    mark = "" if key in UNTESTED else " "
    if key not in scores:
        return Cell("–", mark=mark)
    value = f"{scores[key]:.{digits}f}"
    spread = f" ± {scores['sd'][key]:.{digits}f}" if key in scores.get("sd", ()) else ""
    if (test := system["minus_first"].get(key)) and test["p"] < _SIGNIFICANT:
        mark = BETTER if (test["difference"] < 0) == _is_lower_better(key) else WORSE
    return Cell(value + spread, value == best, mark)


def _is_lower_better(column: str) -> bool:
    return column.rpartition(":")[2] in LOWER_IS_BETTER


def _best(systems: Sequence[System], key: str) -> str:
    """As it is printed, so that a tie in the table is bold twice. Empty for a column in which nothing is best."""
    values = [scores[key] for scores in map(_values, systems) if key in scores]
    is_ranked = key.rpartition(":")[2] not in (*_COUNTS, "commonest_report_share") and not key.startswith(SHUFFLED)
    return f"{(min if _is_lower_better(key) else max)(values):.3f}" if is_ranked and len(values) > 1 else ""


def _table(systems: Sequence[System], corner: str, titles: dict[str, str], style: str) -> str:
    best = {key: _best(systems, key) for key in titles}
    rows: list[list[str | Cell]] = [[one["name"], *(_cell(one, key, best[key]) for key in titles)] for one in systems]
    return format_table([corner, *titles.values()], rows, style)


def _chosen_table(systems: Sequence[System], titles: dict[str, str], style: str) -> str:
    signature = systems[0]["scores"]["signature"]

    def title(column: str) -> str:
        prefix, _, key = column.rpartition(":")
        if titles[column]:
            return titles[column] + f" ({labeller_of(signature)})" * key.startswith(PREFIX)
        if prefix == SHUFFLED:
            return f"{title_of(key, signature)} on shuffled images"
        return f"{prefix.capitalize()} {title_of(key, signature)}".strip()

    return _table(systems, "System", {column: title(column) for column in titles}, style)


def _all_tables(systems: Sequence[System], style: str) -> list[str]:
    keys = {key: key for system in systems for key in system["scores"]["ci95"] if not key.startswith(PREFIX)}
    clinical = f"F1 over CheXpert's classes ({labeller_of(systems[0]['scores']['signature'])})"
    tables = [
        _table(systems, "system", keys | UNTESTED, style),
        _table(systems, clinical, {PREFIX + name: name for name in AVERAGES}, style),
    ]
    if differences := [
        [s["name"], key, f"{test['difference']:+.3f}", "[{:+.3f}, {:+.3f}]".format(*test["ci95"]), f"{test['p']:.3f}"]
        for s in systems
        for key, test in s["minus_first"].items()
    ]:
        tables.append(
            format_table(["system", "score", "difference", "95% interval", "p"], differences, style, labels=2)
        )
    return tables


def _notes(systems: Sequence[System], columns: Sequence[str]) -> list[str]:
    def shown(part: str) -> bool:
        return not columns or any(part in column for column in columns)

    first = systems[0]["scores"]
    notes = [
        f"{first['studies']} studies. Differences are from {systems[0]['name']}, by a paired bootstrap over "
        f"patients. {BETTER} marks a better score and {WORSE} a worse one, at p < {_SIGNIFICANT}, not corrected for "
        "multiple tests."
    ]
    if counts := [f"{len(system['seeds'])} for {system['name']}" for system in systems if system["seeds"]]:
        notes.append(f"Mean ± standard deviation over seeds, which the test also covers: {'; '.join(counts)}.")
    if shown("commonest"):
        notes.append("Commonest is the share of studies that get the system's commonest report.")
    if shown("overall"):
        meteor = "meteor" if "meteor" in first else "meteor_exact_stem"
        notes.append(f"Overall is the mean share of this table's best bleu4, {meteor}, rouge_l and cider.")
    if shown(PREFIX):
        notes.append(labeller_note(first["signature"]))
    return [*notes, f"Signature: {first['signature']}"]
