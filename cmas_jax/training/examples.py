"""One section of one split, as arrays."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cmas_jax.data.study import Study
from cmas_jax.inference.decoder import take_rows
from cmas_jax.models.interface import Batch, Inputs, Reports
from cmas_jax.text.encoding import SectionCodec


@dataclass(frozen=True)
class SectionText:
    """The studies of a split that have the section. The others are masked from its loss and scores."""

    studies: np.ndarray  # indices into the prepared set
    tokens: np.ndarray
    actions: np.ndarray
    terms: np.ndarray
    split_sentences: int
    cut_studies: int

    @classmethod
    def encode(cls, studies: Sequence[Study], split: str, section: str, codec: SectionCodec) -> "SectionText":
        chosen = np.flatnonzero([study.split == split and bool(study.text(section)) for study in studies])
        limits, names = codec.text_config, codec.labeller.lexicon.terms
        tokens, actions = (
            np.zeros((len(chosen), size), np.int32) for size in (limits.max_tokens, limits.max_sentences)
        )
        terms, split_sentences, cut_studies = np.zeros((len(chosen), len(names)), bool), 0, 0
        for row, index in enumerate(chosen.tolist()):
            text = studies[index].text(section)
            tokens[row], actions[row], splits, cut = codec.encode(text, section)
            asserted = codec.labeller.label(text, section).terms
            terms[row] = [name in asserted for name in names]
            split_sentences, cut_studies = split_sentences + splits, cut_studies + bool(cut)
        return cls(chosen, tokens, actions, terms, split_sentences, cut_studies)


@dataclass(frozen=True)
class Examples:
    text: SectionText
    read_features: Callable[[np.ndarray], Inputs]
    findings: np.ndarray | None = None  # the tokens that Impression reads, for each example

    def __len__(self) -> int:
        return len(self.text.studies)

    def reading(self, findings: np.ndarray) -> "Examples":
        return dataclasses.replace(self, findings=findings)

    def inputs(self, rows: np.ndarray) -> Inputs:
        inputs = self.read_features(np.where(rows >= 0, self.text.studies[rows], rows))
        return inputs if self.findings is None else inputs._replace(findings=take_rows(self.findings, rows))  # type: ignore[arg-type]

    def batch(self, rows: np.ndarray) -> Batch:
        tokens, actions, terms = (
            take_rows(part, rows) for part in (self.text.tokens, self.text.actions, self.text.terms)
        )
        return Batch(self.inputs(rows), Reports(tokens, actions), terms.astype(np.float32), rows >= 0)  # type: ignore[arg-type]
