"""The page on which a model writes a report for dropped images or for a study, at any setting of its dial."""

import functools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import flask
from werkzeug.datastructures import FileStorage

from cmas_jax.data.images import read_for_viewing
from cmas_jax.errors import InputError
from cmas_jax.images.dicom import is_dicom, read_identity
from cmas_jax.images.sources import ImageBytes
from cmas_jax.inference.predictor import Predictor
from cmas_jax.inference.seeing import reader_of
from cmas_jax.inference.studies import RefusedError, Studies
from cmas_jax.models.unused import refuse_unused
from cmas_jax.pages.cards import card
from cmas_jax.pages.pictures import data_uri, lossless
from cmas_jax.pages.review.collection import Collection
from cmas_jax.pages.review.responses import page
from cmas_jax.runs.run import Run

MAX_UPLOAD_BYTES = 256 << 20
MAX_UPLOAD_FILES = 16

_PRECISIONS = [step / 20 for step in range(1, 20)]
_BIASES = [step / 2 for step in range(-8, 9)]


class Dial(NamedTuple):
    """The one setting that trades findings found against findings invented."""

    field: str  # of `decode`
    stops: list[float]  # from the fewest findings to the most
    own: float  # the stop at which the run itself stands


class DialledModel:
    """A run at any setting of its dial. Its weights are loaded for the first report."""

    def __init__(self, run: Run) -> None:
        self.run, self._reader = run, reader_of(run)
        self.at = functools.lru_cache(len(_BIASES))(lambda **decode: self._own.with_decoding(**decode))

    @functools.cached_property
    def _own(self) -> Predictor:
        return Predictor(self.run)

    def dial(self, views: int) -> Dial | None:
        decode = self.run.config.decode
        if self._reader:
            own = self._reader.aimed_precision(views, decode)
            return Dial("precision", sorted({*_PRECISIONS, own}, reverse=True), own)
        try:
            refuse_unused(self.run.config, {"decode.abnormal_bias": 1.0})
        except InputError:
            return None
        return Dial("abnormal_bias", sorted({*_BIASES, decode.abnormal_bias}), decode.abnormal_bias)


def trial_pages(collection: Collection) -> flask.Blueprint:
    pages, one_at_a_time = flask.Blueprint("trial", __name__), threading.Lock()
    studies = {study.id: study for study in collection.studies if all(study.images)}
    models = {name: DialledModel(run) for name, run in collection.runs.items()}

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
        model = models.get(sent.get("run", "")) or flask.abort(400, "This review has no such run.")
        run, study = model.run, studies.get(sent.get("id", ""))
        uploads = {} if study else _uploads(flask.request.files.getlist("images"))
        decode = {field: sent[field] for field in ("precision", "abnormal_bias") if field in sent}
        indication = sent.get("indication", "") if run.config.model.indication else None
        with one_at_a_time:
            try:
                images = study or list(uploads.values())
                source = Studies([images], run.config.data, any_image="any_image" in sent)
                written = model.at(**decode).stream(source, None, True, show_progress=False, indication=indication)
                ((report, pixels),) = written
            except RefusedError as error:
                flask.abort(422, str(error))  # the page then offers to write one all the same
        views = dict(zip(report["images"], report["views"], strict=True)) | report["left_out"]
        frontals = [name for name, view in views.items() if view == "frontal"]
        shown = list(dict.fromkeys([*report["images"], *frontals]))
        if study:  # an archive's paths stay out of the page
            for number, path in enumerate(views, 1):
                report["warnings"] = [warning.replace(path, f"View {number}") for warning in report["warnings"]]
        # Cropped as the model saw them, so that its maps lie in the right place.
        pictures = (read_for_viewing(uploads.get(name, name), crop=run.config.data.crop) for name in shown)
        return page(
            "written",
            card=card(report, pixels, run.labeller, study),
            run=run,
            pictures=[] if "keep_images" in sent else [data_uri(lossless(one), "png") for one in pictures],
            files={name: views.get(name, "unknown") for name in uploads},
            shown=shown,
            read=report["images"],
            doubted=frontals if uploads and len(frontals) > 1 and "one_patient" not in sent else [],
            dial=model.dial(len(report["images"])),
        )

    return pages


def _uploads(files: Sequence[FileStorage]) -> dict[str, ImageBytes]:
    """The files of one study, by name and in the order sent. They are never written to the disk."""
    if not files:
        raise InputError("No image came. Choose a PNG, JPEG or DICOM file.")
    if len(files) > MAX_UPLOAD_FILES:
        raise InputError(f"These are {len(files)} files. Drop the views of one study: at most {MAX_UPLOAD_FILES}.")
    uploads: dict[str, ImageBytes] = {}
    for file in files:
        name = file.filename or "A file"
        while name in uploads:
            name += " (again)"
        uploads[name] = ImageBytes(name, file.read())
    if len(studies := {read_identity(one).study_uid for one in uploads.values() if is_dicom(one)} - {""}) > 1:
        raise InputError(f"These DICOMs are of {len(studies)} studies. Drop one study at a time.")
    return uploads
