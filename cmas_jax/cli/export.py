"""`cmas-jax export`: a model to share, without the patients' data."""

import argparse
from pathlib import Path

from cmas_jax.cli.console import printable
from cmas_jax.errors import InputError
from cmas_jax.io.files import is_remote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_folder", metavar="RUN", help="a finished run")
    add("out", metavar="OUT", help="a new or empty folder")
    add("--data-name", default="", metavar="NAME", help="what the card calls the training data")
    add("--min-patients", type=int, default=3, metavar="N", help="blank words of fewer training patients (default: 3)")
    add("--blank", action="append", default=[], metavar="WORDS", help="also blank these words; may repeat")


def run(args: argparse.Namespace) -> int:
    if not args.out or is_remote(args.out):
        raise InputError(f"OUT is {args.out!r}. Name a local folder, and upload it once you have read its card.")
    if args.min_patients < 0:
        raise InputError("--min-patients must be at least 0.")
    if args.data_name.startswith(("/", "~", ".")) or "://" in args.data_name:
        raise InputError("--data-name is shown on the card, so it takes a name, such as 'IU X-Ray', and not a path.")
    # Imported late, so that a mistyped flag is answered at once.
    from cmas_jax.runs.run import Run

    trained = Run.open(args.run_folder)
    from cmas_jax.sharing.export import CARD, export_run

    export_run(trained, Path(args.out), args.min_patients, args.blank, args.data_name)
    card = Path(args.out) / CARD
    print(printable(f"Wrote {args.out}, which only you can read. Before you share it, read the text left in {card}."))
    return 0
