"""`cmas-jax review`."""

import argparse
import importlib.util
import logging
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.errors import InputError
from cmas_jax.io.files import is_remote

_logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_folder", metavar="RUN", help="a run folder, or an export")
    add("others", metavar="RUN_OR_PREDICTIONS", nargs="*", help="other systems, on the same studies")
    add("--port", type=_within(0, 65535), default=8642, help="0 takes any free one (default: 8642)")
    add("--data", default="", metavar="ARCHIVE", help="the archive, if it is not where the run read it")
    add("--images", default="", metavar="DIR", help="its folder of images, likewise")
    add("--ratings", metavar="FILE", help="where ratings are kept (default: ratings.sqlite in RUN)")
    add("--sample", type=_within(1, 10**6), default=50, metavar="N", help="studies to rate blind (default: 50)")
    add("--seed", type=int, default=0, help="seeds that sample, and the order of its reports (default: 0)")
    add("--any-reference", action="store_true", help="rate even studies whose reference gives its author away")
    for name in ("prediction", "id"):
        add(f"--{name}-column", action="append", default=[], metavar="NAME", help="as in score")
    add("--by-order", action="store_true", help="as in score")


def _within(low: int, high: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}")
        return int(text)

    return number


def run(args: argparse.Namespace) -> int:
    if not all(map(importlib.util.find_spec, ("flask", "waitress"))):
        raise InputError("The review app needs its extra. In your clone, run: pip install -e '.[review]'")
    if is_remote(args.run_folder) and not args.ratings:
        raise InputError("Ratings cannot be kept in a bucket. Name a local file for them with --ratings.")
    with _listening(args.port) as listener:
        # Imported late, so that a mistyped flag or a busy port is answered at once.
        from cmas_jax.inference.predictor import NOTICE
        from cmas_jax.pages.review.app import create_app, open_ratings, serve
        from cmas_jax.pages.review.blind import draw_sample
        from cmas_jax.pages.review.collection import Matching, open_collection
        from cmas_jax.parallel import runtime

        _logger.info(NOTICE)
        runtime.start(RuntimeConfig())
        matching = Matching(args.prediction_column, args.id_column, args.by_order)
        collection = open_collection([args.run_folder, *args.others], args.data, args.images, matching)
        drawn = draw_sample(collection, args.sample, args.seed, args.any_reference)
        ratings = open_ratings(collection, Path(args.ratings or Path(args.run_folder, "ratings.sqlite")), drawn)
        app = create_app(collection, ratings, token := secrets.token_urlsafe(24))
        print(f"Open http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}")
        if collection.systems:
            print("Keep that address to yourself. Its Raters page gives each rater a link of their own.")
        print("Press Ctrl-C to stop.", flush=True)
        serve(app, listener)
    return 0


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(f"Port {port} cannot be used ({error.strerror}). Name another with --port.") from error
