"""The review app, put together: its pages, who may ask for them, and its server."""

import hmac
import io
import logging
import os
import socket
import sys
from pathlib import Path
from urllib.parse import urlencode
from wsgiref.types import WSGIApplication

import flask
import waitress
from werkzeug import Response
from werkzeug.exceptions import HTTPException, InternalServerError, RequestEntityTooLarge
from werkzeug.formparser import FormDataParser

from cmas_jax.errors import InputError
from cmas_jax.io.files import fingerprint
from cmas_jax.pages.review.blind import rating_pages
from cmas_jax.pages.review.browse import browse_pages
from cmas_jax.pages.review.collection import Collection
from cmas_jax.pages.review.ratings import RatingsFile, Sample
from cmas_jax.pages.review.responses import page
from cmas_jax.pages.review.results import rater_pages, summary_pages
from cmas_jax.pages.review.trial import MAX_UPLOAD_BYTES, trial_pages

_logger = logging.getLogger(__name__)

_THREADS = 8
_HEADERS = {
    "Cache-Control": "no-store",  # patients' images stay out of the browser's disk cache
    "Content-Security-Policy": "frame-ancestors 'none'",  # the rest of the policy is in the page
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def open_ratings(collection: Collection, path: Path, drawn: Sample) -> RatingsFile:
    file = RatingsFile(path, drawn)
    if drawn.cases and not os.access(path.absolute().parent, os.W_OK):
        _logger.warning("No rating can be saved in %s. To rate, name another file with --ratings.", path)
    if collection.systems and file.sample.cases != drawn.cases:
        for case in file.sample.cases:
            if case.study not in collection.archive or collection.archive[case.study].patient != case.patient:
                raise InputError(f"{path} rates studies of another archive. Name a new file with --ratings.")
        _logger.warning(
            "%s was begun with another sample or other reports, and the rating goes on with those: %d studies, "
            "with %s. To rate what is named here, name a new file with --ratings.",
            *(path, len(file.sample.cases), ", ".join(file.sample.cases[0].reports)),
        )
    return file


def create_app(collection: Collection, ratings: RatingsFile, token: str) -> flask.Flask:
    """`token` admits the owner, who sees which system wrote what. Raters have links of their own."""
    app, run = flask.Flask("review", static_folder=None), collection.run
    app.request_class = InMemoryRequest
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=MAX_UPLOAD_BYTES)
    app.config["FRAME"] = {
        "review": next(iter(collection.runs)),
        "language": run.language,
        "synthetic": run.synthetic,
        "has_studies": bool(collection.systems),
    }
    # The same at every start, so that links last. No rater's page names it, so a rater who uses the owner's browser
    # cannot walk from the rating to the answers.
    home = f"/{fingerprint('review', run.data_fingerprint)[:8]}/"
    app.register_blueprint(trial_pages(collection), url_prefix=home)
    if collection.systems:
        for pages in (browse_pages(collection), rater_pages(ratings), summary_pages(ratings)):
            app.register_blueprint(pages, url_prefix=home)
        app.register_blueprint(rating_pages(collection, ratings))
    first_page = "browse.listing" if collection.systems else "trial.form"
    app.add_url_rule(home, "home", lambda: flask.redirect(flask.url_for(first_page)))
    _guard(app, home, token)

    app.register_error_handler(HTTPException, lambda error: _refusal(error.description, error.code))
    app.register_error_handler(InputError, lambda error: _refusal(str(error), 400))
    app.register_error_handler(InternalServerError, lambda _: _refusal("The app failed. Its terminal says why.", 500))
    too_large = f"The upload is over the limit of {MAX_UPLOAD_BYTES >> 20} MiB, or has far too many files."
    app.register_error_handler(RequestEntityTooLarge, lambda _: _refusal(too_large, 413))
    return app


def _guard(app: flask.Flask, home: str, token: str) -> None:
    """The token comes in the printed address, and from then on in a cookie, so a link to a study admits nobody."""

    def is_token(given: str) -> bool:
        return hmac.compare_digest(given.encode(), token.encode())

    @app.before_request
    def admit() -> Response | None:
        request = flask.request
        # Any page that the user has open can send requests to a port on loopback.
        if request.headers.get("Origin", own := f"http://{request.host}") != own:
            flask.abort(403, "This request came from another site.")
        if request.blueprint == "rate":  # it checks the rater's link
            return None
        cookie = f"cmas-jax-{request.host.rpartition(':')[2]}"  # cookies ignore ports, and two reviews may be open
        query = request.args.to_dict()
        if is_token(query.pop("token", "").strip().rpartition("token=")[2]):  # the whole address may be pasted
            response = flask.redirect(f"{home}{request.path.rpartition('/')[2]}?{urlencode(query)}".rstrip("?"))
            response.set_cookie(cookie, token, path=home, httponly=True, samesite="Lax")  # so others' links work
            return response
        if request.path.startswith(home) and is_token(request.cookies.get(cookie, "")):
            flask.g.is_owner = True
            return None
        if _wants_page():
            return Response(page("refusal", query=query), 403, mimetype="text/html")
        flask.abort(403, "The app has been started again. Open the address that it printed.")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response


def _wants_page() -> bool:
    """A page's own script asks for any type, and shows a refusal's text itself."""
    return "text/html" in flask.request.accept_mimetypes.values()


def _refusal(message: str, status: int) -> flask.Response:
    if _wants_page():
        return flask.Response(page("refusal", message=message), status)
    return flask.Response(message.encode(errors="replace"), status, mimetype="text/plain")


class InMemoryRequest(flask.Request):
    """Flask would write an upload of over 500 kB to a temporary file."""

    def make_form_data_parser(self) -> FormDataParser:
        parser = super().make_form_data_parser()
        parser.stream_factory = lambda *_, **__: io.BytesIO()
        return parser


def serve(app: WSGIApplication, listener: socket.socket) -> None:
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page of thumbnails always queues
    # Past these sizes, waitress would keep an upload, or the answer that shows it, in a temporary file.
    in_memory = {"inbuf_overflow": sys.maxsize, "outbuf_overflow": sys.maxsize}
    waitress.create_server(
        app, sockets=[listener], threads=_THREADS, max_request_body_size=MAX_UPLOAD_BYTES, **in_memory
    ).run()
