"""The flags that `score` and `compare` share."""

import argparse
from typing import cast

from cmas_jax.api.scoring_options import DEFAULTS, Options
from cmas_jax.data.study import SECTIONS
from cmas_jax.evaluation.systems.report_columns import PREDICTION, REFERENCE
from cmas_jax.metrics.protocols import PROTOCOLS
from cmas_jax.text.labeller import UNCERTAIN_POLICIES
from cmas_jax.text.language import LANGUAGES


def add_scoring_arguments(parser: argparse.ArgumentParser, meteor: str) -> None:
    add = parser.add_argument
    add("--protocol", choices=PROTOCOLS, help="how text becomes tokens (default: r2gen, or jieba for Chinese)")
    add("--language", choices=LANGUAGES, help="default: detected from the references")
    add("--section", choices=SECTIONS, default="findings", help="the section to score (default: findings)")
    add("--meteor", default=meteor, metavar="stem|JAR", help="stem for meteor_exact_stem, or METEOR 1.5's jar")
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


def scoring_options(args: argparse.Namespace) -> Options:
    return cast(Options, {name: getattr(args, name) for name in DEFAULTS})


def labeller_note(args: argparse.Namespace) -> str:
    source = "the files given with --labels" if args.labels else "our lexicon, and do not compare with CheXbert's"
    return f"The F1 scores over CheXpert's classes take their labels from {source}."
