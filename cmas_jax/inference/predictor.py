"""A trained run and images give reports."""

import logging
import math
import os
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from cmas_jax.data.images import read_image
from cmas_jax.data.novelty import Familiarity
from cmas_jax.errors import InputError
from cmas_jax.features.encoder import FrozenEncoder
from cmas_jax.files import PathLike
from cmas_jax.inference.decoder import Candidates, SectionDecoder, findings_tokens, take_rows
from cmas_jax.inference.studies import StudyFiles, find_studies
from cmas_jax.models.interface import FIRST_TEMPLATE, Inputs
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.run import Run
from cmas_jax.text.encoding import ABNORMAL, NORMAL
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import join_sentences
from cmas_jax.text.vocabulary import EOS

_logger = logging.getLogger(__name__)

Report = dict[str, Any]

_BATCH_SIZE = 8
_WRITERS = {NORMAL: "normal", ABNORMAL: "abnormal"}


class Predictor:
    """Writes reports. For research, not for patient care."""

    def __init__(self, run: Run) -> None:
        self._run = run
        mesh = DataMesh(jax.local_devices()[:1])
        self._encoder = FrozenEncoder(run.backbone, run.read("backbone"), mesh)
        self._weights = {section: mesh.replicate(run.read(section)) for section in run.sections}
        self._decoders = {section: SectionDecoder.of(run, section, mesh, _BATCH_SIZE) for section in run.sections}
        self._familiarity = Familiarity.from_arrays(run.read("familiarity"))

    def generate(
        self,
        images: PathLike | Sequence[PathLike],
        *,
        one_study: bool = False,
        findings: str | None = None,
        details: bool = False,
    ) -> list[Report]:
        """One report for each study, as `cmas-jax predict --json` prints it.

        `images` are files or folders. Each file is a study, unless `one_study` makes them the views of one; a folder's
        DICOMs are grouped by study. With `findings`, only the Impression is written, from that text. `details` adds
        every candidate report, with its vote and its attention maps.
        """
        studies = find_studies([images] if isinstance(images, str | os.PathLike) else images, one_study)
        if findings is not None:
            self._check_typed(findings, len(studies))
        reports = []
        for start in range(0, len(studies), _BATCH_SIZE):
            reports += self._report(studies[start : start + _BATCH_SIZE], findings, details)
        return reports

    def _check_typed(self, findings: str, studies: int) -> None:
        if "impression" not in self._run.sections or not self._run.model("impression").spec.sees_findings:
            raise InputError(f"{self._run.folder} does not write an Impression from Findings.")
        if studies != 1:
            raise InputError(f"Typed Findings describe one study, but there are {studies}. Pass --one-study for views.")
        encoded = self._run.codec.encode(findings, "findings")
        if not encoded.tokens.any():
            raise InputError("The typed Findings hold no words.")
        if encoded.cut_words:
            _logger.warning(
                "The last %d words of the Findings are past the model's limit, and unread.", encoded.cut_words
            )

    def _report(self, studies: Sequence[StudyFiles], typed: str | None, details: bool) -> list[Report]:
        side = self._run.config.data.stored_size
        pixels = [[read_image(path, side) for path in study.images] for study in studies]
        reports: list[Report] = [
            {"id": study.id, "findings": "", "impression": "", "sentences": [], "warnings": self._warnings(study, own)}
            for study, own in zip(studies, pixels, strict=True)
        ]
        inputs = self._inputs(pixels)
        # Sampling is seeded by the image, so that a study's report does not depend on what else is asked for.
        salts = [zlib.crc32(views[0].tobytes()) for views in pixels]
        if typed is not None:
            reports[0]["findings"] = typed
            reports[0]["sentences"] = [
                {"section": "findings", "text": text, "writer": "user", "confidence": None}
                for text in split_sentences(typed, self._run.language)
            ]
        for section in self._run.sections if typed is None else ("impression",):
            if section == "impression":
                tokens = findings_tokens([report["findings"] for report in reports], self._run.codec)
                inputs = inputs._replace(findings=tokens)  # type: ignore[arg-type]
            (written,) = self._decoders[section].candidates(
                self._weights[section],
                lambda rows, inputs=inputs: jax.tree.map(lambda leaf: take_rows(leaf, rows), inputs),  # type: ignore[misc]
                np.arange(len(studies)),
                salts,
            )
            for row, report in enumerate(reports):
                candidates = [
                    self._candidate(written, section, row, n, len(pixels[row]), details)
                    for n in range(written.votes.shape[1])
                ]
                winner = candidates[written.winners[row]]
                report[section] = winner["text"]
                report["sentences"] += winner["sentences"]
                if details:
                    report["candidates"] = report.get("candidates", []) + candidates
        return reports

    def _warnings(self, study: StudyFiles, pixels: Sequence[np.ndarray]) -> list[str]:
        found = zip(study.images, map(self._familiarity.warning, pixels), strict=True)
        warnings = [f"{path}: {warning}" for path, warning in found if warning]
        for warning in warnings:
            _logger.warning("%s", warning)
        return warnings

    def _inputs(self, pixels: Sequence[Sequence[np.ndarray]]) -> Inputs:
        counts, flat = np.array([len(views) for views in pixels]), [image for views in pixels for image in views]
        views = np.arange(counts.max()) < counts[:, None]
        features = np.zeros((*views.shape, *self._encoder.backbone.feature_shape), np.float16)
        features[views] = self._encoder.encode(range(len(flat)), flat.__getitem__, len(flat[0]))
        return Inputs(features, views)  # type: ignore[arg-type]

    def _candidate(
        self, written: Candidates, section: str, row: int, index: int, views: int, details: bool
    ) -> dict[str, Any]:
        (tokens, actions), log_probs, attention = jax.tree.map(lambda leaf: leaf[row, index], written.generation)
        lengths = np.diff(np.flatnonzero(tokens == EOS), prepend=-1)
        maps = None
        if details and attention is not None:
            side = math.isqrt(self._encoder.backbone.feature_shape[0])
            maps = attention.reshape(len(attention), -1, side, side)[:, :views].astype(float).round(5).tolist()
        sentences = [
            {
                "section": section,
                "text": text,
                "writer": "template" if actions[n] >= FIRST_TEMPLATE else _WRITERS.get(actions[n], "decoder"),
                "confidence": round(math.exp(log_probs[n] / lengths[n]), 4),
            }
            | ({"attention": maps[n]} if maps and len(maps) > 1 else {})
            for n, text in enumerate(self._run.codec.decode(tokens))
            if text
        ]
        return {
            "section": section,
            "text": join_sentences([str(sentence["text"]) for sentence in sentences], self._run.language),
            "vote": float(written.votes[row, index]),
            "chosen": bool(index == written.winners[row]),
            "sentences": sentences,
        } | ({"attention": maps[0]} if maps and len(maps) == 1 else {})
