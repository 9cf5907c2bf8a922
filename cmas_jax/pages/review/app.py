"""The review app, put together, and who may ask it for what."""

import hmac
import logging
import os
import secrets
from pathlib import Path
from typing import NamedTuple

import flask
from werkzeug import Response
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from cmas_jax.errors import InputError
from cmas_jax.pages.review.blind import draw_sample, rating_pages
from cmas_jax.pages.review.browse import browse_pages
from cmas_jax.pages.review.collection import Collection
from cmas_jax.pages.review.ratings import RatingsFile
from cmas_jax.pages.review.responses import page
from cmas_jax.pages.review.results import result_pages
from cmas_jax.pages.review.trial import MAX_UPLOAD_BYTES, trial_pages

_BLIND = "rate"  # the blueprint that a rater's token opens
_HEADERS = {
    "Cache-Control": "no-store",  # patients' images stay out of the browser's disk cache
    "Content-Security-Policy": "frame-ancestors 'none'",  # the rest of the policy is in the page
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Tokens(NamedTuple):
    owner: str
    rater: str  # opens only the blind pages, as the others say which system wrote what

    @classmethod
    def fresh(cls) -> "Tokens":
        return cls(secrets.token_urlsafe(24), secrets.token_urlsafe(24))


def guard(app: flask.Flask, tokens: Tokens) -> None:
    """A token comes in the printed address, and then in a cookie, so that a link to a study holds no secret."""
    app.config.update(
        TRUSTED_HOSTS=["127.0.0.1", "localhost"],
        MAX_CONTENT_LENGTH=MAX_UPLOAD_BYTES,
    )

    @app.before_request
    def admit() -> None:
        request = flask.request
        if request.headers.get("Origin", own := f"http://{request.host}") != own:
            flask.abort(403, "This request came from another site.")
        given = request.args.get("token") or request.cookies.get(_cookie_name(), "")
        flask.g.is_owner, is_rater = (hmac.compare_digest(given.encode(), token.encode()) for token in tokens)
        if not (flask.g.is_owner or is_rater):
            flask.abort(403, "Open the address that cmas-jax review printed. It changes each time the app starts.")
        flask.g.token = given
        if is_rater and request.blueprint != _BLIND:
            flask.abort(403, "A rater's address opens only the blind rating.")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        if "token" in flask.g and "token" in flask.request.args:
            response.set_cookie(_cookie_name(), flask.g.token, httponly=True, samesite="Strict")
        return response


def _cookie_name() -> str:
    """Cookies ignore ports, and two reviews may be open at once."""
    return f"cmas-jax-{flask.request.host.rpartition(':')[2]}"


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
