"""The review app, put together."""

import logging
import os
from pathlib import Path

import flask
from werkzeug import Response
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from cmas_jax.errors import InputError
from cmas_jax.pages.review.browse import browse_pages
from cmas_jax.pages.review.collection import Collection
from cmas_jax.pages.review.guards import MAX_UPLOAD_BYTES, Tokens, guard
from cmas_jax.pages.review.rate import rating_pages
from cmas_jax.pages.review.ratings import RatingsFile
from cmas_jax.pages.review.responses import page
from cmas_jax.pages.review.results import result_pages
from cmas_jax.pages.review.sample import draw_sample
from cmas_jax.pages.review.trial import trial_pages

_logger = logging.getLogger(__name__)


def create_app(collection: Collection, ratings: RatingsFile, tokens: Tokens) -> flask.Flask:
    app, run = flask.Flask("review", static_folder=None), collection.run
    app.config["FRAME"] = {
        "review": next(iter(collection.runs)),
        "language": run.language,
        "synthetic": run.synthetic,
        "has_studies": bool(collection.systems),
    }
    guard(app, tokens)
    app.register_blueprint(trial_pages(collection))
    if collection.systems:
        for pages in (browse_pages(collection), rating_pages(collection, ratings), result_pages(ratings)):
            app.register_blueprint(pages)

    @app.get("/")
    def home() -> Response:
        first = "browse.listing" if collection.systems else "trial.form"
        return flask.redirect(flask.url_for(first, token=flask.request.args.get("token")))

    app.register_error_handler(HTTPException, lambda error: _refusal(error.description, error.code))
    app.register_error_handler(InputError, lambda error: _refusal(str(error), 400))
    too_large = f"The upload is over the limit of {MAX_UPLOAD_BYTES >> 20} MiB, or has far too many files."
    app.register_error_handler(RequestEntityTooLarge, lambda _: _refusal(too_large, 413))
    return app


def _refusal(message: str, status: int) -> flask.Response:
    """A page for those who were admitted and asked for one. Others learn nothing of the run."""
    if flask.request.method == "GET" and "token" in flask.g:
        return flask.Response(page("refusal", message=message), status)
    return flask.Response(message.encode(errors="replace"), status, mimetype="text/plain")


def open_ratings(collection: Collection, path: Path, size: int, seed: int) -> RatingsFile:
    drawn = draw_sample(collection, size, seed)
    file = RatingsFile(path, drawn)
    if drawn.cases and not os.access(path.absolute().parent, os.W_OK):
        _logger.warning("No rating can be saved in %s. To rate, name another file with --ratings.", path)
    if collection.systems and file.sample != drawn:
        for case in file.sample.cases:
            if case.study not in collection.archive or collection.archive[case.study].patient != case.patient:
                raise InputError(f"{path} rates studies of another archive. Name a new file with --ratings.")
        _logger.warning(
            "%s was begun with another sample or other reports, and the rating goes on with those: %d studies, "
            "with %s. To rate what is named here, name a new file with --ratings.",
            *(path, len(file.sample.cases), ", ".join(file.sample.cases[0].reports)),
        )
    return file
