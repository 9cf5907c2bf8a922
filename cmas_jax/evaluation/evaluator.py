"""Scores a run on one split of a data set, beside the controls."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.study import Study
from cmas_jax.evaluation import controls
from cmas_jax.evaluation.training_controls import Reports, TrainingControls
from cmas_jax.evaluation.verdict import warnings_of
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.head import Head
from cmas_jax.inference.decoder import GivenFindings, SectionDecoder, texts_of
from cmas_jax.metrics.faults import fault_rates
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.metrics.seen_text import SeenText
from cmas_jax.metrics.tag_scorer import TagScorer, WholeReports, tags_to_score
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.run import Run
from cmas_jax.text.contradictions import Contradictions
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

    def __init__(self, run: Run, data: PreparedData, frozen: FeatureCache, mesh: DataMesh) -> None:
        self.run, self.data, self.mesh, self._frozen = run, data, mesh, frozen
        self.features = Head(**run.read("head")).cached(frozen) if run.config.backbone.head_components else frozen
        self.decoder = functools.cache(lambda section: SectionDecoder.of(run, section, mesh))

    def with_decoding(self, **settings: object) -> "Evaluator":
        other = copy.copy(self)
        other.run = self.run.with_decoding(**settings)
        other.decoder = functools.cache(lambda section: SectionDecoder.of(other.run, section, self.mesh))
        return other

    @property
    def protocol(self) -> str:
        named = self.run.config.eval.protocol
        return default_protocol(self.run.language) if named == "auto" else named

    def split(self, name: str) -> np.ndarray:
        return np.flatnonzero([name in (study.split, "all") for study in self.data.studies])

    def references(self, studies: np.ndarray, section: str) -> list[str]:
        return [self.data.studies[index].text(section) for index in studies]

    def scorer(self, studies: np.ndarray, section: str, meteor: str = "") -> Scorer:
        patients = [self.data.studies[index].patient for index in studies]
        references, terms = self.references(studies, section), self.run.scored_terms[section]
        training = self.references(self.split("train"), section)
        return Scorer(references, self.run.labeller, self.protocol, section, terms, patients, meteor, training=training)

    @functools.cached_property
    def scored_tags(self) -> list[str]:
        return tags_to_score((study.tags for study in self.data.studies), self.run.labeller)

    def tag_scorer(self, studies: np.ndarray) -> TagScorer | None:
        """None when the data has no tags to score."""
        chosen = [self.data.studies[index] for index in studies]
        tags, patients = [study.tags for study in chosen], [study.patient for study in chosen]
        return TagScorer(tags, self.scored_tags, self.run.labeller, patients) if self.scored_tags else None

    def tag_f1(self, studies: np.ndarray, reports: WholeReports) -> float | None:
        """`reports` holds one section or both, as in {"findings": texts}."""
        scorer = self.tag_scorer(studies)
        return scorer.score(reports)["tag_f1"] if scorer else None

    def write(self, studies: np.ndarray, section: str, findings: Sequence[str] | None = None) -> list[str]:
        """The run's text for these studies. Impression reads `findings`."""
        if section not in self.run.sections or not len(studies):
            return [""] * len(studies)
        given = None if findings is None else GivenFindings.of(findings, self.run.codec)

        def load(rows: np.ndarray) -> Inputs:
            inputs = self.features.read(np.where(rows >= 0, studies[rows], rows))
            return inputs if given is None else given.added_to(inputs, rows)

        weights = self.mesh.replicate(self.run.read(section))
        return texts_of(self.decoder(section).reports(weights, load, np.arange(len(studies))), self.run.codec)

    def write_reports(self, studies: np.ndarray) -> Reports:
        findings = self.write(studies, "findings")
        return {"findings": findings, "impression": self.write(studies, "impression", findings)}

    def evaluate(self, split: str, parent: Reports | None = None) -> Evaluation:
        """`parent` is what the run that this one started from wrote for the same studies."""
        indices = self.split(split)
        studies, written = [self.data.studies[index] for index in indices], self.write_reports(indices)
        donors, tags, run = controls.shuffled(studies), self.tag_scorer(indices), self.run
        trained = TrainingControls(run, self.data.studies, indices, self._describe, self.protocol, self.scored_tags)
        # A report depends on its own images alone, so shuffling the reports is shuffling the images.
        shuffled = {section: [texts[donor] for donor in donors] for section, texts in written.items()}
        references = {section: self.references(indices, section) for section in written}
        stages = {"before_cleaning": self._uncleaned(indices) or written, "after_cleaning": written}
        evaluation, whole = Evaluation(split, self.data.synthetic, studies, {}, {}, {}), dict[str, Reports]()
        for section in run.sections:
            if not any(references[section]):
                evaluation.texts[section] = {"model": written[section]}
                evaluation.warnings[section] = ["No scored study has this section, so it is not scored."]
                continue
            reports = {"model": written, **trained.reports(section), "shuffled_images": shuffled}
            reports |= self._oracle(indices, section, written)
            reports |= {"parent": parent} if parent and any(parent[section]) else {}
            whole = reports | whole  # tags score the reports that were chosen for the first section
            texts = evaluation.texts[section] = {system: own[section] for system, own in reports.items()}
            scorer = self.scorer(indices, section, run.config.eval.meteor)
            scores = {system: scorer.score(own, intervals=True) for system, own in texts.items()}
            gains = scorer.compare(written[section], shuffled[section])
            if tags:
                scores = {system: tags.add_to(own, whole[system]) for system, own in scores.items()}
                gains |= tags.compare(written, shuffled)
            scores["model"] |= {
                "minus_shuffled": gains,
                "by_term": scorer.by_term(written[section]),
                "by_kind": scorer.by_kind(written[section], intervals=True),
                "faults": self._faults(stages | {"references": references}, section),
            }
            if training := trained.texts(section):
                seen = SeenText(training, run.language)
                shares = {"references": seen.shares(references[section]), "model": seen.shares(written[section])}
                scores["model"]["seen_in_training"] = shares
            evaluation.scores[section], evaluation.warnings[section] = scores, warnings_of(scores)
        return evaluation

    def _oracle(self, studies: np.ndarray, section: str, written: Reports) -> dict[str, Reports]:
        if section == self.run.sections[0] or not self.run.model(section).spec.sees_findings:
            return {}
        pairs = zip(self.references(studies, "findings"), written["findings"], strict=True)
        given = [own or generated for own, generated in pairs]
        return {"model_with_reference_findings": {"findings": given, section: self.write(studies, section, given)}}

    def _uncleaned(self, studies: np.ndarray) -> Reports | None:
        """Decoded afresh, as cleaning also changes the votes and what Impression reads. None if nothing is cleaned."""
        plain = self.with_decoding(ban_unknown=False, ban_repeats=False, drop_contradictions=False, drop_faults=False)
        return None if plain.run.config == self.run.config else plain.write_reports(studies)

    def _faults(self, stages: dict[str, Reports], section: str) -> dict[str, dict[str, float]]:
        """Over the studies that are scored."""
        finder, kept = Contradictions(self.run.lexicon), stages["references"][section]
        return {
            stage: fault_rates({name: list(compress(texts, kept)) for name, texts in reports.items()}, section, finder)
            for stage, reports in stages.items()
        }

    def _describe(self, studies: np.ndarray) -> np.ndarray:
        """One vector for each study's images. The controls do without the run's head."""
        features, views = self._frozen.read(studies)[:2]
        vectors = self.run.backbone.describe(np.asarray(features).reshape(-1, *features.shape[2:]))
        return vectors.reshape(*views.shape, -1).sum(1) / np.asarray(views).sum(1, keepdims=True)
