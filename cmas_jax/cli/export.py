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
    add("--min-patients", type=int, default=3, metavar="N", help="blank words of fewer training patients (default: 3)")
    add("--blank", action="append", default=[], metavar="WORDS", help="also blank these, such as a name; repeatable")


def run(args: argparse.Namespace) -> int:
    if not args.out or is_remote(args.out):
        raise InputError(f"OUT is {args.out!r}. Name a local folder, and copy it to a bucket once you have read it.")
    if args.min_patients < 0:
        raise InputError("--min-patients must be at least 0.")
    # Imported late, so that a mistyped flag is answered at once.
    from cmas_jax.runs.run import Run
    from cmas_jax.sharing.export import CARD, export_run

    export_run(Run.open(args.run_folder), Path(args.out), args.min_patients, args.blank)
    print(
        printable(
            f"Wrote {args.out}. Before you share it, read {Path(args.out) / CARD}: it lists the text that remains."
        )
    )
    return 0
