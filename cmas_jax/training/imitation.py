"""A section's reference reports as arrays, and learning to imitate them by cross-entropy (CMAS section 4.4.2)."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Array

from cmas_jax.data.study import Study
from cmas_jax.inference.decoder import GivenFindings, take_rows
from cmas_jax.io.progress import tracked
from cmas_jax.models.interface import Batch, Inputs, ReportModel, Reports, Term, Variables
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.vocabulary import UNK, Vocabulary
from cmas_jax.training.trainer import Objective


def blank_ids(vocabulary: Vocabulary) -> list[int]:
    """What de-identification left in place of a word."""
    return [n for n, word in enumerate(vocabulary.words) if re.search("xxx|___", word)]


@dataclass(frozen=True)
class SectionText:
    """The studies of a split that have the section. The others are masked from its loss and scores."""

    studies: np.ndarray  # indices into the prepared set
    tokens: np.ndarray
    actions: np.ndarray
    terms: np.ndarray
    sentence_terms: np.ndarray  # packed into bits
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
        sentence_terms = np.zeros((len(chosen), limits.max_sentences, -(-len(names) // 8)), np.uint8)
        for row, index in enumerate(tracked(f"Encoding the {section.capitalize()}", chosen.tolist(), "studies")):
            text = studies[index].text(section)
            tokens[row], actions[row], splits, cut, by_sentence = codec.encode(text, section, learning=True)
            sentence_terms[row] = np.packbits(by_sentence, -1)
            asserted = codec.labeller.label(text, section).terms
            terms[row] = [name in asserted for name in names]
            split_sentences, cut_studies = split_sentences + splits, cut_studies + bool(cut)
        if not limits.learn_blanks:
            tokens[np.isin(tokens, blank_ids(codec.vocabulary))] = UNK
        return cls(chosen, tokens, actions, terms, sentence_terms, split_sentences, cut_studies)


@dataclass
class Examples:
    text: SectionText
    read_features: Callable[[np.ndarray], Inputs]
    findings: GivenFindings | None = None  # for each example, once the Findings can be written

    def __len__(self) -> int:
        return len(self.text.studies)

    def inputs(self, rows: np.ndarray) -> Inputs:
        inputs = self.read_features(np.where(rows >= 0, self.text.studies[rows], rows))
        return inputs if self.findings is None else self.findings.added_to(inputs, rows)

    def batch(self, rows: np.ndarray) -> Batch:
        text = self.text
        tokens, actions, terms, bits = (
            take_rows(part, rows) for part in (text.tokens, text.actions, text.terms, text.sentence_terms)
        )
        by_sentence = np.unpackbits(bits, -1, terms.shape[-1]).astype(bool)
        return Batch(self.inputs(rows), Reports(tokens, actions), terms.astype(np.float32), rows >= 0, by_sentence)  # type: ignore[arg-type]


class Imitation(Objective):
    def __init__(self, model: ReportModel, examples: Examples) -> None:
        self.examples = len(examples)
        self._model, self._batch = model, examples.batch

    def load(self, rows: np.ndarray) -> Batch:
        return self._batch(rows)

    def loss(self, variables: Variables, batch: Batch, keys: Array | None) -> dict[str, Term]:
        return self._model.loss(variables, batch, keys)
