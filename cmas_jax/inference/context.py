"""A run with a data set, its features and the devices."""

import copy
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from cmas_jax.data.prepared import PreparedData
from cmas_jax.features.cache import FeatureCache
from cmas_jax.inference.decoder import Candidates, GivenFindings, SectionDecoder, salt_of, with_indications
from cmas_jax.inference.seeing import Seeing, SeenArchive, Sight
from cmas_jax.io.progress import progress
from cmas_jax.metrics.registry import Metric
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.run import Run
from cmas_jax.text.tokens import default_protocol

Reports = dict[str, list[str]]  # for each section, every study's text


class Context:
    """Training and evaluation share one, so that each section's decoder is compiled once."""

    def __init__(self, run: Run, data: PreparedData, frozen: FeatureCache, mesh: DataMesh) -> None:
        self.run, self.data, self.mesh, self.frozen = run, data, mesh, frozen
        self.seeing = Seeing(run)
        self.archive = SeenArchive(self.seeing, data, frozen)
        self.reader, self.seen = self.seeing.reader, self.archive.seen
        self.decoder = functools.cache(lambda section: SectionDecoder.of(run, section, mesh))

    def with_decoding(self, **settings: object) -> "Context":
        other = copy.copy(self)
        other.run = self.run.with_decoding(**settings)
        other.decoder = functools.cache(lambda section: SectionDecoder.of(other.run, section, self.mesh))
        return other

    def without_cleaning(self) -> "Context":
        other = copy.copy(self)
        other.decoder = functools.cache(lambda section: self.decoder(section).without_cleaning())
        return other

    @property
    def protocol(self) -> str:
        named = self.run.config.eval.protocol
        return default_protocol(self.run.language) if named == "auto" else named

    def split(self, name: str) -> np.ndarray:
        return np.flatnonzero([name in (study.split, "all") for study in self.data.studies])

    def inputs(self, studies: np.ndarray, images: np.ndarray | None = None) -> Inputs:
        """A negative study is padding. `images` names other studies, whose images take the place of their own."""
        return self.archive.look(studies, studies if images is None else images, self.run.config.decode).inputs

    def taught_inputs(self, studies: np.ndarray) -> Inputs:
        """For training alone, as a head's verdicts are then the references' own."""
        inputs, head = self.inputs(studies), self.seeing.head
        if not head or self.run.config.model.indication:  # given the truth, a model would ignore the indication
            return inputs
        return head.taught(inputs, [self.data.studies[n] for n in studies], self.run.labeller)

    def sight(self, studies: np.ndarray) -> Sight:
        """These studies seen anew, as the archive keeps no maps."""
        own = [self.data.studies[index] for index in studies]
        frozen = with_indications(self.frozen.read(studies), [study.indication for study in own], self.run)
        return self.seeing.look(frozen, own, lambda row: list(self.data.pixels(studies[row])))

    def references(self, studies: np.ndarray, section: str) -> list[str]:
        return [self.data.studies[index].text(section) for index in studies]

    def scorer(self, studies: np.ndarray, section: str, meteor: str = "", metrics: Sequence[Metric] = ()) -> Scorer:
        patients = [self.data.studies[index].patient for index in studies]
        references, terms = self.references(studies, section), self.run.scored_terms[section]
        training = self.references(self.split("train"), section)
        return Scorer(
            references,
            self.run.labeller,
            self.protocol,
            section,
            terms,
            patients,
            meteor,
            training=training,
            metrics=metrics,
        )

    def candidates(
        self, studies: np.ndarray, section: str, findings: Sequence[str] | None = None, images: np.ndarray | None = None
    ) -> Iterator[Candidates]:
        """All that the run's weights write for these studies, batch by batch. Impression reads `findings`."""
        seen = studies if images is None else images
        given = GivenFindings.of(findings, self.run.codec) if findings else None

        def load(rows: np.ndarray) -> Inputs:
            return self.inputs(*(np.where(rows >= 0, own[rows], rows) for own in (studies, seen)))

        weights, salts = self.mesh.replicate(self.run.read(section)), [salt_of(self.data.keys[n][0]) for n in seen]
        return self.decoder(section).candidates(weights, load, np.arange(len(studies)), salts, given)

    def write(
        self, studies: np.ndarray, section: str, findings: Sequence[str] | None = None, images: np.ndarray | None = None
    ) -> list[str]:
        """The run's text for these studies. Impression reads `findings`."""
        if section == "findings" and not self.run.sections:
            return self.seeing.listed_findings(self.inputs(studies, images))
        if section not in self.run.sections or not len(studies):
            return [""] * len(studies)
        texts = list[str]()
        with progress(f"Writing the {section.capitalize()}", len(studies), "reports") as report:
            for batch in self.candidates(studies, section, findings, images):
                texts += batch.texts(self.run.codec)
                report(len(texts))
        return texts

    def write_reports(self, studies: np.ndarray, images: np.ndarray | None = None) -> Reports:
        findings = self.write(studies, "findings", None, images)
        return {"findings": findings, "impression": self.write(studies, "impression", findings, images)}
