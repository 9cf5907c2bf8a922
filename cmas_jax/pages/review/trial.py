"""The page on which a model writes a report for dropped images, or for one of the studies."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import flask
from werkzeug.datastructures import FileStorage

from cmas_jax.errors import InputError
from cmas_jax.images.decoding import read_for_viewing
from cmas_jax.images.dicom import is_dicom, read_identity
from cmas_jax.inference.pixels import StudyPixels
from cmas_jax.pages.cards import card
from cmas_jax.pages.pictures import data_uri, lossless
from cmas_jax.pages.review.collection import Collection
from cmas_jax.pages.review.dial import DIAL_FIELDS, Dialled, dial_for
from cmas_jax.pages.review.guards import MAX_UPLOAD_BYTES, MAX_UPLOAD_FILES
from cmas_jax.pages.review.responses import page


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
