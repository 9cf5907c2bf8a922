"""`cmas-jax score`: one system's reports against references."""

import argparse
from typing import Any

from cmas_jax.cli.console import print_json
from cmas_jax.cli.scoring import add_scoring_arguments, labeller_note, scoring_options
from cmas_jax.cli.table_formats import format_table, printable
from cmas_jax.scoring.scores import score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", help="a text file of one report a line, a table, JSON, or a run folder")
    parser.add_argument("references", help="the same, or an archive")
    add_scoring_arguments(parser, meteor="")
    parser.add_argument("--json", action="store_true", help="write one JSON object")


def run(args: argparse.Namespace) -> int:
    scores = score(args.predictions, args.references, **scoring_options(args))
    if args.json:
        print_json(scores)
    else:
        _print_table(scores)
    return 0


def _print_table(scores: dict[str, Any]) -> None:
    constant = scores.get("constant")
    systems = {"predictions": scores} | ({"fixed report": constant} if constant else {})
    rows = [
        [key, *("{:.3f} [{:.3f}, {:.3f}]".format(system[key], *system["ci95"][key]) for system in systems.values())]
        for key in scores["ci95"]
    ]
    rows.append(["distinct_reports", *(str(system["distinct_reports"]) for system in systems.values())])
    rows.append(["commonest_report_share", *(f"{s['commonest_report_share']:.3f}" for s in systems.values())])
    print(format_table(["", *systems], rows))
    print(f"\n{scores['studies']} studies. Brackets hold 95% bootstrap intervals over patients.")
    print(labeller_note(scores["signature"]))
    if constant:
        print(f"Fixed report: {printable(constant['report'])}")
    print(f"Signature: {scores['signature']}")
