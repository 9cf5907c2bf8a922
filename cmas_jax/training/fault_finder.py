"""Finds the sentences with which a policy could raise its word-overlap scores while writing a worse report."""

import numpy as np

from cmas_jax.config.model import DecodeConfig
from cmas_jax.inference.cleaning import Cleaner
from cmas_jax.metrics.cider import DocumentFrequencies
from cmas_jax.metrics.ngrams import NGrams
from cmas_jax.text.contradictions import Contradictions
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.vocabulary import EOS, PAD, UNK


class FaultFinder:
    def __init__(self, frequencies: DocumentFrequencies, codec: SectionCodec, section: str) -> None:
        self._frequencies, self._codec, self._section = frequencies, codec, section
        self._cleaner = Cleaner(DecodeConfig(ban_repeats=True, drop_contradictions=True), codec, section)
        self._claims = Contradictions(codec.labeller.lexicon).claims

    def __call__(self, tokens: np.ndarray, max_sentences: int) -> np.ndarray:
        """[reports, sentences]: those that are garbled, that cleaning would remove, or that deny nothing new."""
        faulty = self._garbled(tokens, max_sentences)
        for row, report in enumerate(tokens):
            sentences = ["" if faulty[row, n] else text for n, text in enumerate(self._codec.decode(report))]
            faulty[row, self._cleaner.dropped(sentences)] = True
            denied = set[str]()
            for n in np.flatnonzero(~faulty[row, : len(sentences)]):
                claims = self._claims(sentences[n], self._section)
                faulty[row, n] = bool(claims.denied) and not claims.asserted and claims.denied <= denied
                denied |= claims.denied
        return faulty

    def _garbled(self, tokens: np.ndarray, max_sentences: int) -> np.ndarray:
        """Holding <unk>, or up to four words in a row that fewer than two training reports have. The stops around it count."""
        ends = tokens == EOS
        owners = (np.arange(len(tokens))[:, None] * max_sentences + np.cumsum(ends, 1) - ends)[tokens != PAD]
        words, count = tokens[tokens != PAD], len(tokens) * max_sentences
        lengths = np.bincount(owners, minlength=count)
        grams = NGrams.of_flat(np.insert(words, np.cumsum(lengths) - lengths, EOS), lengths + 1)
        unseen = ~np.isin(grams.keys, self._frequencies.keys)[grams.grams]
        faults = np.bincount(grams.rows, unseen, count) + np.bincount(owners, words == UNK, count)
        return ((faults > 0) & (lengths > 0)).reshape(-1, max_sentences)
