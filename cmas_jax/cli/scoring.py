"""The flags that `score` and `compare` share."""

import argparse
from typing import cast

from cmas_jax.cli.config_flags import add_metric_flags, metric_values
from cmas_jax.data.study import SECTIONS
from cmas_jax.metrics.protocols import PROTOCOLS
from cmas_jax.metrics.scorer import labeller_of
from cmas_jax.scoring.report_columns import PREDICTION, REFERENCE
from cmas_jax.scoring.scoring_options import DEFAULTS, Options
from cmas_jax.text.labeller import UNCERTAIN_POLICIES
from cmas_jax.text.language import LANGUAGES

_SOURCES = {
    "our labeller": "our lexicon, and do not compare with CheXbert's",
    "given labels": "the files given with --labels",
}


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
        help="training reports: adds the fixed-report control, and chooses the terms",
    )
    add("--uncertain", choices=UNCERTAIN_POLICIES, default="present", help="what an uncertain mention counts as")
    for name in (PREDICTION, REFERENCE, "id"):
        add(f"--{name}-column", action="append", default=[], metavar="NAME", help=f"the {name}s' column; may repeat")
    add("--by-order", action="store_true", help="pair the rows as they stand, whatever their ids")
    labeller = parser.add_mutually_exclusive_group().add_argument
    labeller("--lexicon", default="", metavar="FILE", help="an abnormality lexicon of your own")
    labeller("--labels", action="append", metavar="CSV", help="CheXbert's output; once for each file that it labelled")
    add_metric_flags(parser)


def scoring_options(args: argparse.Namespace) -> Options:
    values = vars(args) | {"metric_options": metric_values(args)}
    return cast(Options, {name: values[name] for name in DEFAULTS})


def labeller_note(signature: str) -> str:
    name = labeller_of(signature)
    source = _SOURCES.get(name, name)
    return f"The F1 scores over CheXpert's classes take their labels from {source}."
