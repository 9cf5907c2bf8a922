"""`cmas-jax score`: one system's reports against references. `compare` shares its flags."""

import argparse
import dataclasses
from typing import Any

from cmas_jax.cli.config_flags import add_metric_flags, metric_values
from cmas_jax.cli.console import print_json
from cmas_jax.cli.table_formats import format_table, printable
from cmas_jax.data.study import SECTIONS
from cmas_jax.metrics.fixed_report import FIXED_REPORTS
from cmas_jax.metrics.scorer import labeller_of
from cmas_jax.scoring.report_columns import PREDICTION, REFERENCE
from cmas_jax.scoring.score import Options, score
from cmas_jax.text.labeller import UNCERTAIN_POLICIES
from cmas_jax.text.language import LANGUAGES
from cmas_jax.text.tokens import PROTOCOLS

_SOURCES = {
    "our labeller": "our lexicon, and do not compare with CheXbert's",
    "given labels": "the files given with --labels",
}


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
    fixed = {name: scores[key] for key, name in FIXED_REPORTS.items() if key in scores}
    systems = {"predictions": scores} | fixed
    rows = [
        [key, *("{:.3f} [{:.3f}, {:.3f}]".format(system[key], *system["ci95"][key]) for system in systems.values())]
        for key in scores["ci95"]
    ]
    rows.append(["distinct_reports", *(str(system["distinct_reports"]) for system in systems.values())])
    rows.append(["commonest_report_share", *(f"{s['commonest_report_share']:.3f}" for s in systems.values())])
    print(format_table(["", *systems], rows))
    print(f"\n{scores['studies']} studies. Brackets hold 95% bootstrap intervals over patients.")
    print(labeller_note(scores["signature"]))
    for name, own in fixed.items():
        print(f"{name.capitalize()}: {printable(own['report'])}")
    print(f"Signature: {scores['signature']}")


def add_scoring_arguments(parser: argparse.ArgumentParser, meteor: str | None) -> None:
    add = parser.add_argument
    add("--protocol", choices=PROTOCOLS, help="how text becomes tokens (default: r2gen, or jieba for Chinese)")
    add("--language", choices=LANGUAGES, help="default: detected from the references")
    add("--section", choices=SECTIONS, default="findings", help="the section to score (default: findings)")
    add("--meteor", default=meteor, metavar="stem|JAR|auto", help="ours, METEOR 1.5, or both if that is installed")
    add(
        "--train",
        type=lambda path: path or None,
        metavar="FILE",
        help="training reports: they add two controls, and choose the terms",
    )
    add("--uncertain", choices=UNCERTAIN_POLICIES, default="present", help="what an uncertain mention counts as")
    for name in (PREDICTION, REFERENCE, "id"):
        add(f"--{name}-column", action="append", default=[], metavar="NAME", help=f"the {name}s' column; may repeat")
    add("--by-order", action="store_true", help="pair the rows as they stand, whatever their ids")
    labeller = parser.add_mutually_exclusive_group().add_argument
    labeller("--lexicon", default="", metavar="FILE", help="an abnormality lexicon of your own")
    labeller(
        "--labels",
        action="append",
        metavar="CSV",
        help="CheXbert's output, by text or by id; once for each file that it labelled",
    )
    add_metric_flags(parser)


def scoring_options(args: argparse.Namespace) -> dict[str, Any]:
    values = vars(args) | {"metric_options": metric_values(args)}
    return {field.name: values[field.name] for field in dataclasses.fields(Options)}


def labeller_note(signature: str) -> str:
    name = labeller_of(signature)
    source = _SOURCES.get(name, name)
    return f"The F1 scores over CheXpert's classes take their labels from {source}."
