"""A trained run and images give reports."""

import contextlib
import copy
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.features.encoder import FrozenEncoder
from cmas_jax.inference.decoder import Candidates, GivenFindings, SectionDecoder, salt_of, take_rows, with_indications
from cmas_jax.inference.gate import Admitted, Gate
from cmas_jax.inference.reports import Report, add_findings, add_section, blank_report
from cmas_jax.inference.seeing import Seeing
from cmas_jax.inference.studies import GivenStudy, Images, Studies
from cmas_jax.io.files import key_of
from cmas_jax.io.limits import MAX_REPORT_CHARACTERS
from cmas_jax.io.progress import progress
from cmas_jax.models.backbones.backbone import backbone_of
from cmas_jax.models.interface import Inputs
from cmas_jax.models.registry import model_of
from cmas_jax.models.unused import refuse_unused
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.run import Run, stored_scores
from cmas_jax.text.vocabulary import PAD, UNK

_logger = logging.getLogger(__name__)

NOTICE = "For research only. Not a medical device, and not for patient care."

_BATCH_SIZE, _MOST_PADDED_ROWS = 8, 32


def _decoded_rows(run: Run, studies: int) -> int:
    """As many as the run decoded at once, if its model skips padding: that decoder is compiled already."""
    config = run.config
    skips_padding = model_of(run, "findings").skips_padding(config.decode.of_section("findings"))
    fits = _BATCH_SIZE <= config.eval.batch_size <= _MOST_PADDED_ROWS
    if skips_padding and fits:
        return config.eval.batch_size
    return 1 if studies == 1 else _BATCH_SIZE


def _with_decoding(run: Run, decode: Mapping[str, object]) -> Run:
    run = run.with_decoding(**decode)
    refuse_unused(run.config, {f"decode.{name}": getattr(run.config.decode, name) for name in decode})
    return run


class Predictor:
    """Writes reports. For research, not for patient care. Keywords replace the run's `decode` settings."""

    def __init__(self, run: Run, /, **decode: object) -> None:
        # A stored table of probabilities is of the training studies, and new ones may bear the same names.
        self.run = run = _with_decoding(run, {"probabilities": ""} | decode)
        self._mesh = DataMesh(jax.local_devices()[:1])
        self._gate = Gate(run, FrozenEncoder(backbone_of(run), run.read("backbone"), self._mesh))
        self._seeing = Seeing(run)
        self._weights = {section: self._mesh.replicate(run.read(section)) for section in run.sections}
        self._decoders = dict[tuple[str, int], SectionDecoder]()  # by section and rows
        self._metrics = stored_scores(run.folder)  # now, as the run may be trained further
        if run.synthetic:
            _logger.warning("This model was trained on synthetic phantoms. It cannot read real X-rays.")

    @property
    def metrics(self) -> dict[str, dict[str, dict[str, Any]]]:
        """The run's `metrics.json`, by section and system, with the run's own decoding. An export has none."""
        return copy.deepcopy(self._metrics)

    def with_decoding(self, **decode: object) -> "Predictor":
        """The same model with other `decode` settings. It shares the weights, and the last study's features."""
        other = copy.copy(self)
        other.run = _with_decoding(self.run, decode)
        other._seeing = Seeing(other.run)
        # The precision only chooses what the writers are given, so it needs nothing compiled again.
        if replace(other.run.config.decode, precision=0) != replace(self.run.config.decode, precision=0):
            other._decoders = {}
        return other

    def _decoder(self, section: str, studies: int) -> SectionDecoder:
        if (key := (section, rows := _decoded_rows(self.run, studies))) not in self._decoders:
            self._decoders[key] = SectionDecoder.of(self.run, section, self._mesh, rows)
        return self._decoders[key]

    def generate(
        self,
        images: Images,
        *,
        one_study: bool = False,
        skip_bad: bool = False,
        any_image: bool = False,
        findings: str | None = None,
        details: bool = False,
        indication: str | Sequence[str] | None = None,
    ) -> list[Report]:
        """One report for each study, as `cmas-jax predict --json` prints it.

        An image is a path, a binary file or its bytes, a PIL image, or an array. An array is (height, width) or
        (height, width, channels), of numbers in any range, with bone bright. Each item of `images` is a study: one
        image, or a list of its views in any order. `images` may also be a dictionary of such items by their ids.
        `one_study` makes all the items the views of one study, and a folder's DICOMs are grouped by study.

        A study that is unreadable, or has no upright frontal chest, raises `InputError`. `skip_bad` leaves such studies
        out, and `any_image` reports on whatever can be decoded. With `findings`, only the Impression is written, from
        that text. `details` adds every candidate report, with its vote and its attention maps. `indication` is a text
        for each study, if the run reads it.
        """
        source = Studies(images, self.run.config.data, one_study, skip_bad, any_image)
        return self._reports(source, findings, details, indication)

    def _reports(
        self, source: Studies, findings: str | None, details: bool, indication: str | Sequence[str] | None
    ) -> list[Report]:
        return [report for report, _ in self.stream(source, findings, details, indication=indication)]

    def stream(
        self,
        source: Studies,
        findings: str | None = None,
        details: bool = False,
        show_progress: bool = True,
        indication: str | Sequence[str] | None = None,
    ) -> Iterator[tuple[Report, list[np.ndarray]]]:
        """Each report with the pixels that the model saw. While a refusal could stop the call, none is given out."""
        doubts = [] if findings is None else self._check_typed(findings, len(source.studies))
        indications = self._check_indications(indication, source.studies)
        held = list[tuple[Report, list[np.ndarray]]]()
        silent = contextlib.nullcontext(lambda _: None)
        with progress("Writing", len(source.studies), "reports") if show_progress else silent as report_progress:
            for start in range(0, len(source.studies), _BATCH_SIZE):
                studies = source.studies[start : start + _BATCH_SIZE]
                if (admitted := self._gate.admit(source, studies)) and not source.has_failed:
                    texts = [indications[study] for study in admitted]
                    reports = [
                        _begin(study, views, doubts + self._doubts_of(indications[study]), details)
                        for study, views in admitted.items()
                    ]
                    self._fill(reports, list(admitted.values()), findings, texts)
                    held += zip(reports, (views.pixels for views in admitted.values()), strict=True)
                if source.skip_bad or source.any_image:
                    yield from held
                    held.clear()
                report_progress(start + len(studies))
        source.raise_if_failed()
        yield from held

    def _check_typed(self, findings: str, studies: int) -> list[str]:
        """Warnings of what the model cannot read in them."""
        if "impression" not in self.run.sections or not model_of(self.run, "impression").spec.sees_findings:
            raise InputError(f"{self.run.folder} does not write an Impression from Findings.")
        if studies != 1:
            raise InputError(f"Typed Findings describe one study, but there are {studies}. Pass --one-study for views.")
        if len(findings) > MAX_REPORT_CHARACTERS:
            raise InputError(f"The typed Findings are over the limit of {MAX_REPORT_CHARACTERS:,} characters.")
        if (self.run.codec.encode(findings, "findings").tokens == PAD).all():
            raise InputError("The typed Findings hold no words.")
        return self._unread(findings, "the typed words")

    def _check_indications(
        self, given: str | Sequence[str] | None, studies: Sequence[GivenStudy]
    ) -> dict[GivenStudy, str]:
        if given is None:
            return {study: study.indication if self.run.config.model.indication else "" for study in studies}
        if not self.run.config.model.indication:
            raise InputError(f"{self.run.folder} does not read the indication. Train with config.model.indication.")
        texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping | Set) else [given]
        if not all(isinstance(text, str) and len(text) <= MAX_REPORT_CHARACTERS for text in texts):
            raise InputError(f'An indication is text of at most {MAX_REPORT_CHARACTERS:,} characters, or "" for none.')
        if len(texts) != len(studies):
            raise InputError(
                f"A study takes one indication, but there are {len(texts)} for {len(studies)}. "
                "Pass --one-study for views."
            )
        return dict(zip(studies, texts, strict=True))

    def _doubts_of(self, indication: str) -> list[str]:
        if self.run.config.model.indication and not indication.strip():
            return ["The model reads the indication, and none was given."]
        return self._unread(indication, "the indication's words")

    def _unread(self, text: str, words: str) -> list[str]:
        encoded = self.run.codec.encode(text, "findings")
        unread = {"past its limit": encoded.cut_words, "not in its vocabulary": (encoded.tokens == UNK).sum()}
        return [f"The model cannot read {n} of {words}, which are {why}." for why, n in unread.items() if n]

    def _fill(
        self,
        reports: Sequence[Report],
        studies: Sequence[Admitted],
        typed: str | None,
        indications: Sequence[str],
    ) -> None:
        frozen = with_indications(_frozen_inputs(studies), indications, self.run)
        named = [Study(report["id"], "", tuple(report["images"])) for report in reports]
        sight = self._seeing.look(frozen, named, lambda row: studies[row].pixels)
        salts = [salt_of(key_of(study.pixels[0].tobytes())) for study in studies]
        if typed is not None:
            add_findings(reports[0], typed, self.run.language, "user")
        elif not self.run.sections:
            for report, text in zip(reports, self._seeing.listed_findings(sight.inputs), strict=True):
                add_findings(report, text, self.run.language, "rule")
        for section in self.run.sections if typed is None else ("impression",):
            texts = [report["findings"] for report in reports]
            given = GivenFindings.of(texts, self.run.codec, typed is not None) if section == "impression" else None
            written = self._decode(section, sight.inputs, salts, given)
            for row, report in enumerate(reports):
                add_section(report, self.run, section, written, row, len(studies[row].pixels))
        self._seeing.add_observations(reports, sight)
        for report in reports:  # a peak points into the caller's image, borders and all
            left, top, right, bottom = report["crops"][0]
            for observation in report.get("observations", ()):
                x, y = observation["peak"]
                observation["peak"] = [round(left + x * (right - left), 4), round(top + y * (bottom - top), 4)]

    def _decode(self, section: str, inputs: Inputs, salts: Sequence[int], given: GivenFindings | None) -> Candidates:
        def load(rows: np.ndarray) -> Inputs:
            return jax.tree.map(lambda leaf: take_rows(leaf, rows), inputs)

        rows = np.arange(len(salts))
        (written,) = self._decoder(section, len(rows)).candidates(self._weights[section], load, rows, salts, given)
        return written


def _begin(study: GivenStudy, admitted: Admitted, doubts: list[str], details: bool) -> Report:
    warnings = [*admitted.warnings, *doubts]
    for warning in warnings:
        _logger.warning("%s", warning)
    return blank_report(study.id, details) | admitted.description | {"warnings": warnings}


def _frozen_inputs(studies: Sequence[Admitted]) -> Inputs:
    counts = np.array([len(study.features) for study in studies])
    views = np.arange(counts.max()) < counts[:, None]
    features = np.zeros((*views.shape, *studies[0].features[0].shape), np.float16)
    features[views] = [own for study in studies for own in study.features]
    return Inputs(features, views)  # type: ignore[arg-type]
