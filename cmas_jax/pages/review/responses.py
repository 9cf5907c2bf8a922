"""What the app's pages have in common: their frame, and how an image or a table is sent."""

import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import flask

from cmas_jax.data.images import read_for_viewing
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.io.files import csv_text
from cmas_jax.pages.pictures import lossless, reduced
from cmas_jax.pages.render import render

_logger = logging.getLogger(__name__)

_THUMBNAIL_SIDE = 320


def page(template: str, **values: Any) -> str:
    frame = {"url_for": flask.url_for, "blueprint": flask.request.blueprint, "is_owner": flask.g.get("is_owner", False)}
    return render(f"review/{template}.html", **frame, **flask.current_app.config["FRAME"], **values)


def image_response(study: Study, view: int, small: bool = False) -> flask.Response:
    """`view` counts from 1. A request never names a file, so none but the archive's images can be reached."""
    if not (1 <= view <= len(study.images) and study.images[view - 1]):
        flask.abort(404, "The study has no such view, or its file is missing.")
    try:
        if small:
            return flask.Response(_thumbnail(study.images[view - 1]), mimetype="image/jpeg")
        return flask.Response(lossless(read_for_viewing(study.images[view - 1])), mimetype="image/png")
    except InputError as error:
        _logger.warning("%s", error)  # not in the page, as a path may name the patient
        flask.abort(404, "The image cannot be read. The terminal says why.")


@functools.lru_cache(2000)
def _thumbnail(path: str) -> bytes:
    return reduced(read_for_viewing(path, _THUMBNAIL_SIDE // 2), _THUMBNAIL_SIDE)


def csv_response(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> flask.Response:
    headers = {"Content-Disposition": f"attachment; filename={name}"}
    return flask.Response(csv_text(header, rows).encode("utf-8-sig"), mimetype="text/csv", headers=headers)
