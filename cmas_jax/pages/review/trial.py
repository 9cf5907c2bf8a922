"""The page on which a model writes a report for dropped images or for a study, at any setting of its dial."""

import contextlib
import copy
import functools
import hashlib
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import flask
import numpy as np
from werkzeug.datastructures import FileStorage

from cmas_jax.data.images import read_for_viewing
from cmas_jax.errors import InputError
from cmas_jax.images.dicom import is_dicom, read_identity
from cmas_jax.inference.pixels import StudyPixels
from cmas_jax.inference.predictor import Predictor
from cmas_jax.inference.reports import Report
from cmas_jax.models.interface import Inputs
from cmas_jax.pages.cards import card
from cmas_jax.pages.pictures import data_uri, lossless
from cmas_jax.pages.review.collection import Collection
from cmas_jax.pages.review.responses import page
from cmas_jax.runs.run import Run

MAX_UPLOAD_BYTES = 256 << 20
MAX_UPLOAD_FILES = 16
_KEPT_PREDICTORS = 4  # each holds its weights


class Dial(NamedTuple):
    field: str  # of `decode`
    label: str
    low: float
    high: float
    step: float
    ends: tuple[str, str]
    note: str


_PRECISION = Dial(
    *("precision", "Target precision", 0.05, 0.95, 0.05, ("more findings", "fewer, surer findings")),
    "The share of asserted findings that should be right, as measured on held-out studies.",
)
_BIAS = Dial(
    *("abnormal_bias", "Bias towards findings", -4, 4, 0.5, ("fewer findings", "more findings")),
    "It moves only models that choose between a normal and an abnormal sentence.",
)
DIAL_FIELDS = (_PRECISION.field, _BIAS.field)


def dial_for(report: Report) -> Dial:
    return _PRECISION if report.get("observations") else _BIAS


class Dialled:
    """A run at any setting of its dial. The last study's features are kept, so the backbone runs once for a study."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._compiled = functools.lru_cache(_KEPT_PREDICTORS)(functools.partial(_Remembering, run, {}))

    def at(self, **decode: str) -> Predictor:
        # The precision only chooses what the writers are given, so all its settings share the compiled decoders.
        predictor = copy.copy(self._compiled(**{k: v for k, v in decode.items() if k != _PRECISION.field}))
        predictor.run = self._run.with_decoding(**decode)
        return predictor


class _Remembering(Predictor):
    def __init__(self, run: Run, last: dict[bytes, Inputs], /, **decode: object) -> None:
        super().__init__(run, **decode)
        self._last = last

    def _inputs(self, pixels: Sequence[Sequence[np.ndarray]]) -> Inputs:
        (views,) = pixels
        if (key := hashlib.sha256(np.stack(views).tobytes()).digest()) not in self._last:
            self._last.clear()
            self._last[key] = super()._inputs(pixels)
        return self._last[key]


def trial_pages(collection: Collection) -> flask.Blueprint:
    pages, one_at_a_time = flask.Blueprint("trial", __name__), threading.Lock()
    studies = {study.id: study for study in collection.studies}
    models = {name: Dialled(run) for name, run in collection.runs.items()}

    @pages.get("/try")
    def form() -> str:
        return page(
            "trial",
            runs=collection.runs,
            chosen=flask.request.args.get("run"),
            study=studies.get(flask.request.args.get("id", "")),
            most_bytes=MAX_UPLOAD_BYTES,
        )

    @pages.post("/try")
    def write() -> str:
        """The browser keeps the files, and sends them again when the dial moves."""
        sent = flask.request.form
        if (name := sent.get("run", "")) not in collection.runs:
            flask.abort(400, "This review has no such run.")
        run, study = collection.runs[name], studies.get(sent.get("id", ""))
        decode = {field: sent[field] for field in DIAL_FIELDS if field in sent}
        indication = sent.get("indication", "") if run.config.model.indication else None
        files = flask.request.files.getlist("images")
        with one_at_a_time, _uploaded(files) as names:
            source = StudyPixels(list(study.images if study else _one_study(names)), run.config.data, one_study=True)
            predictor = models[name].at(**decode)
            ((report, pixels),) = predictor.stream(source, None, True, show_progress=False, indication=indication)
            shown = [] if "keep_images" in sent else [lossless(read_for_viewing(path)) for path in report["images"]]
        if study:  # an archive's paths stay out of the page
            names = {path: f"View {number}" for number, path in enumerate(study.images, 1)}
        report["warnings"] = [_renamed(warning, names) for warning in report["warnings"]]
        dial = dial_for(report)
        return page(
            "written",
            card=card(report, pixels, run.labeller, study),
            run=run,
            pictures=[data_uri(content, "png") for content in shown],
            dial=dial,
            setting=getattr(predictor.run.config.decode, dial.field),
        )

    return pages


@contextlib.contextmanager
def _uploaded(files: Sequence[FileStorage]) -> Iterator[dict[str, str]]:
    """Each file's path, which lasts only this long, and the user's name for it, which is never part of a path."""
    if len(files) > MAX_UPLOAD_FILES:
        raise InputError(f"These are {len(files)} files. Drop the views of one study: at most {MAX_UPLOAD_FILES}.")
    with tempfile.TemporaryDirectory(prefix="cmas-jax-upload-") as folder:
        names = {str(Path(folder, f"{n:02}")): file.filename or "A file" for n, file in enumerate(files)}
        for path, file in zip(names, files, strict=True):
            file.save(path)
        try:
            yield names
        except InputError as error:
            raise InputError(_renamed(str(error), names)) from error


def _one_study(names: dict[str, str]) -> list[str]:
    if not names:
        raise InputError("No image came. Choose a PNG, JPEG or DICOM file.")
    if len(studies := {read_identity(path).study_uid for path in names if is_dicom(path)} - {""}) > 1:
        raise InputError(f"These DICOMs are of {len(studies)} studies. Drop one study at a time.")
    return list(names)


def _renamed(message: str, names: dict[str, str]) -> str:
    for path, name in names.items():
        message = message.replace(path, name)
    return message
