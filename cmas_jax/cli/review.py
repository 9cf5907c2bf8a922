"""`cmas-jax review`."""

import argparse
import importlib.util
import logging
import socket
from collections.abc import Callable
from pathlib import Path

from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.errors import InputError

_logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_THREADS = 8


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
    with _listening(args.port) as listener:
        # Imported late, so that a mistyped flag or a busy port is answered at once.
        import waitress

        from cmas_jax.inference.predictor import NOTICE
        from cmas_jax.pages.review.app import Tokens, create_app, open_ratings
        from cmas_jax.pages.review.collection import Matching, open_collection
        from cmas_jax.pages.review.trial import MAX_UPLOAD_BYTES
        from cmas_jax.parallel import runtime

        _logger.info(NOTICE)
        runtime.start(RuntimeConfig())
        matching = Matching(args.prediction_column, args.id_column, args.by_order)
        collection = open_collection([args.run_folder, *args.others], args.data, args.images, matching)
        path = Path(args.ratings or Path(args.run_folder, "ratings.sqlite"))
        ratings, tokens = open_ratings(collection, path, args.sample, args.seed), Tokens.fresh()
        app = create_app(collection, ratings, tokens)
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        print(f"Open {address}/?token={tokens.owner}")
        if collection.systems:
            print(f"Give raters {address}/rate?token={tokens.rater}")
        print("Press Ctrl-C to stop.", flush=True)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page of thumbnails always queues
        waitress.create_server(app, sockets=[listener], threads=_THREADS, max_request_body_size=MAX_UPLOAD_BYTES).run()
    return 0


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(f"Port {port} cannot be used ({error.strerror}). Name another with --port.") from error
