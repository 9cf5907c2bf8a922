"""A trained run and images give reports."""

import contextlib
import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import jax
import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.features.encoder import FrozenEncoder
from cmas_jax.images.novelty import Familiarity
from cmas_jax.inference.decoder import Candidates, GivenFindings, SectionDecoder, take_rows, with_indications
from cmas_jax.inference.given import Images
from cmas_jax.inference.pixels import StudyPixels
from cmas_jax.inference.readable import ReadablePixels
from cmas_jax.inference.reports import Report, add_section, add_typed_findings, blank_report
from cmas_jax.inference.seeing import Seeing
from cmas_jax.inference.studies import StudyFiles
from cmas_jax.io.limits import MAX_REPORT_CHARACTERS
from cmas_jax.io.progress import progress
from cmas_jax.models.backbones.backbone import backbone_of
from cmas_jax.models.interface import Inputs
from cmas_jax.models.registry import model_of
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.run import Run
from cmas_jax.text.vocabulary import PAD, UNK

_logger = logging.getLogger(__name__)

NOTICE = "For research only. Not a medical device, and not for patient care."

_BATCH_SIZE, _MOST_PADDED_ROWS = 8, 32


def _decoded_rows(run: Run) -> int:
    """As many as the run decoded at once, if its model skips padding: that decoder is compiled already."""
    config = run.config
    skips_padding = model_of(run, "findings").skips_padding(config.decode.of_section("findings"))
    fits = _BATCH_SIZE <= config.eval.batch_size <= _MOST_PADDED_ROWS
    return config.eval.batch_size if skips_padding and fits else _BATCH_SIZE


class Predictor:
    """Writes reports. For research, not for patient care. Keywords replace the run's `decode` settings."""

    def __init__(self, run: Run, /, **decode: object) -> None:
        self.run = run = run.with_decoding(**decode)
        mesh = DataMesh(jax.local_devices()[:1])
        self._encoder = FrozenEncoder(backbone_of(run), run.read("backbone"), mesh)
        self._seeing = Seeing(run)
        self._weights = {section: mesh.replicate(run.read(section)) for section in run.sections}
        self._decoders = {
            section: SectionDecoder.of(run, section, mesh, _decoded_rows(run)) for section in run.sections
        }
        self._familiarity = Familiarity.from_arrays(run.read("familiarity"))
        scores = run.folder / "metrics.json"
        self._metrics = scores.read_bytes() if scores.exists() else b"{}"  # now, as the run may be trained further
        if run.synthetic:
            _logger.warning("This model was trained on synthetic phantoms. It cannot read real X-rays.")

    @property
    def metrics(self) -> dict[str, dict[str, dict[str, Any]]]:
        """The run's `metrics.json`, by section and system, with the run's own decoding. An export has none."""
        return json.loads(self._metrics)

    def generate(
        self,
        images: Images,
        *,
        one_study: bool = False,
        findings: str | None = None,
        details: bool = False,
        indication: str | Sequence[str] | None = None,
    ) -> list[Report]:
        """One report for each study, as `cmas-jax predict --json` prints it.

        An item of `images` is a path, a PIL image, an array, or a list of those as one study's views, frontal first.
        An array is (height, width) or (height, width, channels), of numbers in any range, with bone bright.
        Each item is a study, unless `one_study` makes them all the views of one; a folder's DICOMs are grouped by
        study. With `findings`, only the Impression is written, from that text. `details` adds every candidate
        report, with its vote and its attention maps. `indication` is a text for each study, if the run reads it.
        """
        source = StudyPixels(images, self.run.config.data, one_study)
        return [report for report, _ in self.stream(source, findings, details, indication=indication)]

    def stream(
        self,
        source: StudyPixels | ReadablePixels,
        findings: str | None,
        details: bool,
        show_progress: bool = True,
        indication: str | Sequence[str] | None = None,
    ) -> Iterator[tuple[Report, list[np.ndarray]]]:
        """Each report with its study's pixels, as soon as its batch is done."""
        doubts = [] if findings is None else self._check_typed(findings, len(source.studies))
        indications = self._check_indications(indication, len(source.studies))
        silent = contextlib.nullcontext(lambda _: None)
        with progress("Writing", len(source.studies), "reports") if show_progress else silent as report_progress:
            for start in range(0, len(source.studies), _BATCH_SIZE):
                studies = source.studies[start : start + _BATCH_SIZE]
                if read := {n: views for n, study in enumerate(studies, start) if (views := source.of(study))}:
                    pixels, texts = list(read.values()), [indications[n] for n in read]
                    batch = [
                        self._begin(source.studies[n], views, doubts + self._doubts_of(indications[n]), details)
                        for n, views in read.items()
                    ]
                    self._fill(batch, pixels, findings, texts)
                    yield from zip(batch, pixels, strict=True)
                report_progress(start + len(studies))

    def _check_typed(self, findings: str, studies: int) -> list[str]:
        """Warnings of what the model cannot read in them."""
        if "impression" not in self.run.sections or not model_of(self.run, "impression").spec.sees_findings:
            raise InputError(f"{self.run.folder} does not write an Impression from Findings.")
        if studies != 1:
            raise InputError(f"Typed Findings describe one study, but there are {studies}. Pass --one-study for views.")
        if (self.run.codec.encode(findings, "findings").tokens == PAD).all():
            raise InputError("The typed Findings hold no words.")
        return self._unread(findings, "the typed words")

    def _check_indications(self, given: str | Sequence[str] | None, studies: int) -> list[str]:
        if given is None:
            return [""] * studies
        if not self.run.config.model.indication:
            raise InputError(f"{self.run.folder} does not read the indication. Train with config.model.indication.")
        texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping | Set) else [given]
        if not all(isinstance(text, str) and len(text) <= MAX_REPORT_CHARACTERS for text in texts):
            raise InputError(f'An indication is text of at most {MAX_REPORT_CHARACTERS:,} characters, or "" for none.')
        if len(texts) != studies:
            raise InputError(
                f"A study takes one indication, but there are {len(texts)} for {studies}. Pass --one-study for views."
            )
        return texts

    def _doubts_of(self, indication: str) -> list[str]:
        if self.run.config.model.indication and not indication.strip():
            return ["The model reads the indication, and none was given."]
        return self._unread(indication, "the indication's words")

    def _unread(self, text: str, words: str) -> list[str]:
        encoded = self.run.codec.encode(text, "findings")
        unread = {"past its limit": encoded.cut_words, "not in its vocabulary": (encoded.tokens == UNK).sum()}
        return [f"The model cannot read {n} of {words}, which are {why}." for why, n in unread.items() if n]

    def _begin(self, study: StudyFiles, pixels: Sequence[np.ndarray], doubts: list[str], details: bool) -> Report:
        unfamiliar = zip(study.images, map(self._familiarity.warning, pixels), strict=True)
        warnings = [*study.warnings, *(f"{path}: {warning}" for path, warning in unfamiliar if warning), *doubts]
        for warning in warnings:
            _logger.warning("%s", warning)
        return blank_report(study.id, details) | {"images": list(study.images), "warnings": warnings}

    def _fill(
        self,
        reports: Sequence[Report],
        pixels: Sequence[Sequence[np.ndarray]],
        typed: str | None,
        indications: Sequence[str],
    ) -> None:
        sight = self._seeing.look(self._inputs(pixels))
        inputs = with_indications(sight.inputs, indications, self.run)
        # Sampling is seeded by the image, so that a study's report does not depend on what else is asked for.
        salts = [zlib.crc32(views[0].tobytes()) for views in pixels]
        if typed is not None:
            add_typed_findings(reports[0], typed, self.run.language)
        for section in self.run.sections if typed is None else ("impression",):
            if section == "impression":
                given = GivenFindings.of([report["findings"] for report in reports], self.run.codec)
                inputs = given.added_to(inputs, np.arange(len(reports)))
            written = self._decode(section, inputs, salts)
            for row, report in enumerate(reports):
                add_section(report, self.run, section, written, row, len(pixels[row]))
        self._seeing.add_observations(reports, sight)

    def _decode(self, section: str, inputs: Inputs, salts: Sequence[int]) -> Candidates:
        def load(rows: np.ndarray) -> Inputs:
            return jax.tree.map(lambda leaf: take_rows(leaf, rows), inputs)

        (written,) = self._decoders[section].candidates(self._weights[section], load, np.arange(len(salts)), salts)
        return written

    def _inputs(self, pixels: Sequence[Sequence[np.ndarray]]) -> Inputs:
        counts, flat = np.array([len(views) for views in pixels]), [image for views in pixels for image in views]
        views = np.arange(counts.max()) < counts[:, None]
        features = np.zeros((*views.shape, *self._encoder.backbone.feature_shape), np.float16)
        features[views] = self._encoder.encode(flat)
        return Inputs(features, views)  # type: ignore[arg-type]
