"""Scores a run on one split of a data set, beside the controls."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import Study
from cmas_jax.evaluation import controls
from cmas_jax.evaluation.verdict import warnings_of
from cmas_jax.features.cache import FeatureCache
from cmas_jax.inference.decoder import SectionDecoder, findings_tokens, take_rows, texts_of
from cmas_jax.metrics.fixed_report import best_fixed_report
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.run import Run
from cmas_jax.text.tokens import default_protocol

Systems = dict[str, list[str]]  # each system's text for every study


@dataclass(frozen=True)
class Evaluation:
    split: str
    synthetic: bool
    studies: list[Study]
    texts: dict[str, Systems]  # by section
    scores: dict[str, dict[str, dict[str, Any]]]  # by section and system
    warnings: dict[str, list[str]]


class Evaluator:
    """A run with a data set. It also serves training, so that each section's decoder is compiled once."""

    def __init__(self, run: Run, data: PreparedData, features: FeatureCache, mesh: DataMesh) -> None:
        self.run, self.data, self.features, self.mesh = run, data, features, mesh
        self.decoder = functools.cache(lambda section: SectionDecoder.of(run, section, mesh))

    @property
    def protocol(self) -> str:
        named = self.run.config.eval.protocol
        return default_protocol(self.run.language) if named == "auto" else named

    def split(self, name: str) -> np.ndarray:
        return np.flatnonzero([study.split == name for study in self.data.studies])

    def references(self, studies: np.ndarray, section: str) -> list[str]:
        return [self.data.studies[index].text(section) for index in studies]

    def scorer(self, studies: np.ndarray, section: str, meteor: str = "") -> Scorer:
        patients = [self.data.studies[index].patient for index in studies]
        references, terms = self.references(studies, section), self.run.scored_terms[section]
        return Scorer(references, self.run.labeller, self.protocol, section, terms, patients, meteor)

    def write(self, studies: np.ndarray, section: str, findings: Sequence[str] | None = None) -> list[str]:
        """The run's text for these studies. Impression reads `findings`."""
        if section not in self.run.sections or not len(studies):
            return [""] * len(studies)
        tokens = None if findings is None else findings_tokens(findings, self.run.codec)

        def load(rows: np.ndarray) -> Inputs:
            inputs = self.features.read(np.where(rows >= 0, studies[rows], rows))
            return inputs if tokens is None else inputs._replace(findings=take_rows(tokens, rows))  # type: ignore[arg-type]

        weights = self.mesh.replicate(self.run.read(section))
        return texts_of(self.decoder(section).reports(weights, load, np.arange(len(studies))), self.run.codec)

    def write_reports(self, studies: np.ndarray) -> dict[str, list[str]]:
        findings = self.write(studies, "findings")
        return {"findings": findings, "impression": self.write(studies, "impression", findings)}

    def evaluate(self, split: str, parent: dict[str, list[str]] | None = None) -> Evaluation:
        """`parent` is what the run that this one started from wrote for the same studies."""
        indices = self.split(split)
        studies, written = [self.data.studies[index] for index in indices], self.write_reports(indices)
        donors = controls.shuffled(studies)
        evaluation = Evaluation(split, self.data.synthetic, studies, {}, {}, {})
        for section in self.run.sections:
            systems = evaluation.texts[section] = {"model": written[section]}
            if not any(self.references(indices, section)):
                evaluation.warnings[section] = [f"No {split} study has this section, so it is not scored."]
                continue
            systems |= self._from_training_reports(indices, section)
            # A report depends on its own images alone, so shuffling the reports is shuffling the images.
            systems["shuffled_images"] = [written[section][donor] for donor in donors]
            if (
                section == "impression"
                and "findings" in self.run.sections
                and self.run.model(section).spec.sees_findings
            ):
                given = [
                    own or generated
                    for own, generated in zip(self.references(indices, "findings"), written["findings"], strict=True)
                ]
                systems["model_with_reference_findings"] = self.write(indices, section, given)
            if parent and any(parent[section]):
                systems["parent"] = parent[section]
            scorer = self.scorer(indices, section, self.run.config.eval.meteor)
            scores = {system: scorer.score(texts, intervals=True) for system, texts in systems.items()}
            scores["model"] |= {
                "by_term": scorer.by_term(written[section]),
                "by_kind": scorer.by_kind(written[section]),
            }
            evaluation.scores[section], evaluation.warnings[section] = scores, warnings_of(scorer, systems, scores)
        return evaluation

    def _from_training_reports(self, studies: np.ndarray, section: str) -> Systems:
        """The controls that copy a training report. A data set with no training split has neither."""
        training = np.array([index for index in self.split("train") if self.data.studies[index].text(section)])
        if not len(training):
            return {}
        candidates = self.references(training, section)
        judges = list(filter(None, self.references(self.split("validation"), section))) or candidates
        return {
            "constant": [best_fixed_report(candidates, judges, self.protocol)] * len(studies),
            "nearest_neighbour": self.references(controls.nearest(self._describe, studies, training), section),
        }

    def _describe(self, studies: np.ndarray) -> np.ndarray:
        features, views, _ = self.features.read(studies)
        vectors = self.run.backbone.describe(np.asarray(features).reshape(-1, *features.shape[2:]))
        return vectors.reshape(*views.shape, -1).sum(1) / np.asarray(views).sum(1, keepdims=True)
