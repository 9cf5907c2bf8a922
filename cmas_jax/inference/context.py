"""A run with a data set, its features and the devices."""

import copy
import functools
from collections.abc import Sequence

import numpy as np

from cmas_jax.best.reader.reader import Reader, Seen
from cmas_jax.data.prepared import PreparedData
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.head import Head, in_chunks
from cmas_jax.inference.decoder import GivenFindings, SectionDecoder, take_rows, texts_of, with_indications
from cmas_jax.inference.observations import reader_of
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
        self.features = Head(**run.read("head")).cached(frozen) if run.config.backbone.head_components else frozen
        self.reader = reader_of(run)
        self.seen = _seen_in(frozen, self.reader) if self.reader else None
        self.decoder = functools.cache(lambda section: SectionDecoder.of(run, section, mesh))

    def with_decoding(self, **settings: object) -> "Context":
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

    def inputs(self, studies: np.ndarray, images: np.ndarray | None = None) -> Inputs:
        """A negative study is padding. `images` names other studies, whose images take the place of their own."""
        texts = [self.data.studies[index].indication if index >= 0 else "" for index in studies]
        rows = studies if images is None else images
        if not (self.reader and self.seen):
            return with_indications(self.features.read(rows), texts, self.run)
        seen = Seen(*(take_rows(part, rows) for part in self.seen))
        inputs = self.reader.inputs(seen, self.run.config.decode, len(self.run.lexicon.terms))
        return with_indications(inputs, texts, self.run)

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

    def write(
        self, studies: np.ndarray, section: str, findings: Sequence[str] | None = None, images: np.ndarray | None = None
    ) -> list[str]:
        """The run's text for these studies. Impression reads `findings`."""
        if section not in self.run.sections or not len(studies):
            return [""] * len(studies)
        given = None if findings is None else GivenFindings.of(findings, self.run.codec)

        def load(rows: np.ndarray) -> Inputs:
            inputs = self.inputs(
                *(np.where(rows >= 0, own[rows], rows) for own in (studies, images) if own is not None)
            )
            return inputs if given is None else given.added_to(inputs, rows)

        weights = self.mesh.replicate(self.run.read(section))
        texts = list[str]()
        with progress(f"Writing the {section.capitalize()}", len(studies), "reports") as report:
            for batch in self.decoder(section).candidates(weights, load, np.arange(len(studies))):
                texts += texts_of(batch.reports, self.run.codec)
                report(len(texts))
        return texts

    def write_reports(self, studies: np.ndarray, images: np.ndarray | None = None) -> Reports:
        findings = self.write(studies, "findings", None, images)
        return {"findings": findings, "impression": self.write(studies, "impression", findings, images)}


def _seen_in(frozen: FeatureCache, reader: Reader) -> Seen:
    """Every study, once, as what the writers need of one is a hundredth of its features."""
    parts, count = [], len(frozen.keys)
    with progress("Reading", count, "studies") as report:
        for chunk in in_chunks(np.arange(count)):
            parts.append(reader.look(frozen.read(chunk))[0])
            report(chunk.max() + 1)
    return Seen(*(np.concatenate(own)[:count] for own in zip(*parts, strict=True)))
