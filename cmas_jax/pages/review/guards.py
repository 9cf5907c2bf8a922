"""Who may ask the app for what. Any page that the user has open can send requests to a port on loopback."""

import hmac
import secrets
from typing import NamedTuple

import flask

MAX_UPLOAD_BYTES = 256 << 20
MAX_UPLOAD_FILES = 16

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
