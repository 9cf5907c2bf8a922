"""Finds the sentences with which a policy could raise its word-overlap scores while writing a worse report."""

import numpy as np

from cmas_jax.inference.cleaning import sentences_to_drop
from cmas_jax.metrics.cider import DocumentFrequencies
from cmas_jax.metrics.ngrams import NGrams
from cmas_jax.text.contradictions import Contradictions
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.vocabulary import EOS, PAD, UNK
from cmas_jax.training.examples import blank_ids


class FaultFinder:
    def __init__(self, frequencies: DocumentFrequencies, codec: SectionCodec, section: str) -> None:
        self._frequencies, self._codec, self._section = frequencies, codec, section
        self._no_words = [UNK, *blank_ids(codec.vocabulary)]
        self._contradictions = Contradictions(codec.labeller.lexicon)

    def __call__(self, tokens: np.ndarray, max_sentences: int) -> np.ndarray:
        """[reports, sentences]: those that are garbled, that cleaning removes, or that deny only what others do."""
        faulty, claims_of = self._garbled(tokens, max_sentences), self._contradictions.claims
        for row, report in enumerate(tokens):
            sentences = ["" if faulty[row, n] else text for n, text in enumerate(self._codec.decode(report))]
            faulty[row, sentences_to_drop(sentences, self._section, True, self._contradictions)] = True
            kept = {n: claims_of(text, self._section) for n, text in enumerate(sentences) if not faulty[row, n]}
            for n, own in reversed(list(kept.items())):
                others = (claims.denied for place, claims in kept.items() if place != n)
                if own.denied and not own.asserted and own.denied <= frozenset().union(*others):
                    faulty[row, n] = True
                    del kept[n]
        return faulty

    def _garbled(self, tokens: np.ndarray, max_sentences: int) -> np.ndarray:
        """Holding a blank, or up to four tokens in a row, its stops included, that no two training reports share."""
        ends = tokens == EOS
        owners = (np.arange(len(tokens))[:, None] * max_sentences + np.cumsum(ends, 1) - ends)[tokens != PAD]
        words, count = tokens[tokens != PAD], len(tokens) * max_sentences
        lengths = np.bincount(owners, minlength=count)
        grams = NGrams.of_flat(np.insert(words, np.cumsum(lengths) - lengths, EOS), lengths + 1)
        unseen = ~np.isin(grams.keys, self._frequencies.keys)[grams.grams]
        faults = np.bincount(grams.rows, unseen, count) + np.bincount(owners, np.isin(words, self._no_words), count)
        return ((faults > 0) & (lengths > 0)).reshape(-1, max_sentences)
