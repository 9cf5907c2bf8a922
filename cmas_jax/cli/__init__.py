"""The `cmas-jax` command: flags and messages only."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from cmas_jax.cli.console import run_command
from cmas_jax.plugins import load_plugins

# Each is a module here with `add_arguments(parser)` and `run(args) -> int`. Only the chosen one is imported.
COMMANDS = {
    "check": "show what would be read from an archive, and every problem with it",
    "train": "train a model and score it beside controls; run again, it resumes",
    "predict": "write reports for images, with a trained run",
    "evaluate": "score a trained run on another data set, beside the controls",
    "export": "write a model to share, without the patients' data",
    "score": "score reports against references",
    "compare": "compare runs or prediction files, with paired significance",
    "review": "browse a run's studies, try an image and rate reports blind, in a local web app",
    "label": "show the sentences, writers and abnormality terms of reports",
    "cache": "show what the cache holds and for which data, or clean it",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    return run_command(lambda: _run(words))


def _run(words: list[str]) -> int:
    plugins = argparse.ArgumentParser(prog="cmas-jax", add_help=False, allow_abbrev=False)
    plugins.add_argument(
        "--plugin", action="append", default=[], metavar="MODULE", help="import this plug-in first; may repeat"
    )
    load_plugins(plugins.parse_known_args(words)[0].plugin)  # before the help is made, as it lists their options
    parser = argparse.ArgumentParser(
        prog="cmas-jax",
        description="Chest X-ray report generation. For research, not for patient care.",
        epilog="To begin: cmas-jax train --config=il",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, parents=[plugins])
        if words[:1] == [name]:
            module = importlib.import_module(f"cmas_jax.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args, others = parser.parse_known_args(words)
    if others and "other_words" not in args:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    args.other_words = others
    load_plugins(args.plugin)  # with any whose flag was abbreviated
    return args.run(args)
