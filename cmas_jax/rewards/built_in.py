"""The built-in rewards: three for word overlap, and one for the terms that a report asserts.

Reports are ids in the layout of `text.encoding`. Row i is rewarded against reference row i.
"""

import functools
from collections.abc import Sequence, Set

import numpy as np

from cmas_jax.metrics.ngrams import ORDERS, NGrams
from cmas_jax.metrics.overlap import (
    DocumentFrequencies,
    bleu,
    cider,
    guess_counts,
    is_scored,
    norm_parts,
    product_parts,
)
from cmas_jax.metrics.tags import tag_name
from cmas_jax.rewards.registry import Episodes, register
from cmas_jax.text.encoding import ABNORMAL, NORMAL
from cmas_jax.text.vocabulary import EOS, PAD, UNK

_WRITERS = np.array([NORMAL, ABNORMAL])


@register("bleu4")
def _two_stream_bleu(episodes: Episodes) -> np.ndarray:
    # A model without the two writers has one stream: the whole section.
    one_stream = (episodes.actions > ABNORMAL).any(-1, keepdims=True)
    actions, writers = (
        np.where(one_stream, np.minimum(part, NORMAL), part) for part in (episodes.actions, episodes.reference_actions)
    )
    ignored = _punctuation(episodes.codec.vocabulary.words)
    return two_stream_gains(
        episodes.tokens, actions, episodes.reference_tokens, writers, episodes.config.smooth, ignored
    )


@register("corpus_bleu4")
def _corpus_bleu(episodes: Episodes) -> np.ndarray:
    sentences, ignored = episodes.actions.shape[-1], _punctuation(episodes.codec.vocabulary.words)
    return corpus_bleu_gains(episodes.tokens, episodes.reference_tokens, sentences, ignored)


@register("cider")
def _cider(episodes: Episodes) -> np.ndarray:
    return cider_gains(episodes.tokens, episodes.reference_tokens, episodes.frequencies, episodes.actions.shape[-1])


@register("clinical_f1")
def _clinical_f1(episodes: Episodes) -> np.ndarray:
    true = [frozenset().union(*report) for report in _asserted(episodes, episodes.reference_sentences)]
    return f1_gains(_asserted(episodes, episodes.sentences), true, episodes.actions.shape[-1])


def two_stream_gains(
    tokens: np.ndarray,
    actions: np.ndarray,
    reference_tokens: np.ndarray,
    reference_actions: np.ndarray,
    smooth: bool,
    ignored: Sequence[int] = (),
) -> np.ndarray:
    """What each sentence adds to the BLEU-4 of its own writer's stream (CMAS eq. 13-14): [reports, sentences].

    A stream is one writer's sentences end to end, without EOS and the `ignored` ids.
    """
    reports, sentences = actions.shape
    written, sentence_of_word = _streams(_with_unmatchable_unk(tokens), _is_word(tokens, ignored), actions)
    wanted, _ = _streams(reference_tokens, _is_word(reference_tokens, ignored), reference_actions)
    matches = _prefix_sums(written, sentence_of_word, sentences, written.repeats < written.counts_in(wanted))
    lengths = _prefix_sums(written, sentence_of_word, sentences)[..., 0]
    wanted_lengths = wanted.lengths[:, None]
    scores = np.where(wanted_lengths > 0, bleu(matches, guess_counts(lengths), wanted_lengths, smooth)[..., -1], 0)
    # A sentence leaves the other writer's stream as it was, so the sum holds its own stream's gain alone.
    return np.diff(scores, prepend=0).reshape(reports, len(_WRITERS), sentences).sum(axis=1)


def corpus_bleu_gains(
    tokens: np.ndarray, reference_tokens: np.ndarray, max_sentences: int, ignored: Sequence[int] = ()
) -> np.ndarray:
    """What each sentence adds to the BLEU-4 of all these reports together, times their number. EOS counts as ".".

    This is the score that is published. A mean of single reports' scores instead favours short, stock reports.
    """
    sentence_ids = _sentence_ids(tokens)
    kept = is_scored(tokens) & ~np.isin(tokens, ignored) & (sentence_ids < max_sentences)
    written = NGrams.of_padded(_with_unmatchable_unk(tokens), kept)
    wanted = NGrams.of_padded(reference_tokens, is_scored(reference_tokens) & ~np.isin(reference_tokens, ignored))
    with_others = []
    for values in (written.repeats < written.counts_in(wanted), None):
        own = np.pad(_prefix_sums(written, sentence_ids[kept], max_sentences, values), ((0, 0), (1, 0), (0, 0)))
        with_others.append(own + own[:, -1].sum(0) - own[:, -1:])
    matches, guesses = with_others
    return len(tokens) * np.diff(bleu(matches, guesses, wanted.lengths.sum(), smooth=True)[..., -1])


def cider_gains(
    tokens: np.ndarray, reference_tokens: np.ndarray, frequencies: DocumentFrequencies, max_sentences: int
) -> np.ndarray:
    """What each sentence adds to the CIDEr of the report so far: [reports, max_sentences]. EOS counts as "."."""
    sentence_ids = _sentence_ids(tokens)
    kept = is_scored(tokens) & (sentence_ids < max_sentences)
    written = NGrams.of_padded(_with_unmatchable_unk(tokens), kept)
    wanted = NGrams.of_padded(reference_tokens, is_scored(reference_tokens))
    weights = frequencies.squared_weights(written)
    parts = (product_parts(written.repeats, written.counts_in(wanted), weights), norm_parts(written, weights), None)
    products, norms, guesses = (_prefix_sums(written, sentence_ids[kept], max_sentences, part) for part in parts)
    wanted_norms = wanted.sum_by_row(norm_parts(wanted, frequencies.squared_weights(wanted)))
    return np.diff(cider(products, norms, wanted_norms[:, None], guesses[..., 0], wanted.lengths[:, None]), prepend=0)


def f1_gains(asserted: Sequence[Sequence[Set[str]]], wanted: Sequence[Set[str]], max_sentences: int) -> np.ndarray:
    """What each sentence's terms add to the report's F1. Saying nothing of a normal study scores 1."""
    gains = np.zeros((len(asserted), max_sentences))
    for row, (sentences, true) in enumerate(zip(asserted, wanted, strict=True)):
        said, score = set[str](), float(not true)
        for n, terms in enumerate(sentences[:max_sentences]):
            if terms:
                said |= terms
                gains[row, n] = 2 * len(said & true) / (len(said) + len(true)) - score
                score += gains[row, n]
    return gains


def _asserted(episodes: Episodes, reports: list[list[str]]) -> list[list[frozenset[str]]]:
    """Each sentence's terms. Those that tag F1 counts as one are one here too."""
    label, section = episodes.codec.labeller.label, episodes.section
    return [[frozenset(map(tag_name, label(text, section).terms)) for text in report] for report in reports]


@functools.lru_cache(1)
def _punctuation(words: tuple[str, ...]) -> list[int]:
    return [n for n, word in enumerate(words) if not any(map(str.isalnum, word))]


def _with_unmatchable_unk(tokens: np.ndarray) -> np.ndarray:
    # No reference has PAD among its words. Words are picked out of the original tokens, so this one still counts.
    return np.where(tokens == UNK, PAD, tokens)


def _is_word(tokens: np.ndarray, ignored: Sequence[int]) -> np.ndarray:
    return is_scored(tokens) & ~np.isin(tokens, [EOS, *ignored])


def _sentence_ids(tokens: np.ndarray) -> np.ndarray:
    ends = tokens == EOS
    return np.cumsum(ends, axis=1) - ends


def _streams(tokens: np.ndarray, is_word: np.ndarray, actions: np.ndarray) -> tuple[NGrams, np.ndarray]:
    """The n-grams of two rows for each report, one for each writer, and the sentence of each of their words."""
    sentence_ids = _sentence_ids(tokens)
    sentences = actions.shape[1]
    writers = np.take_along_axis(actions, np.minimum(sentence_ids, sentences - 1), axis=1)
    in_stream = (is_word & (sentence_ids < sentences))[:, None] & (writers[:, None] == _WRITERS[:, None])
    report, _, place = np.nonzero(in_stream)
    return NGrams.of_flat(tokens[report, place], in_stream.sum(axis=2).ravel()), sentence_ids[report, place]


def _prefix_sums(
    grams: NGrams, sentence_of_word: np.ndarray, sentences: int, values: np.ndarray | None = None
) -> np.ndarray:
    """Sums over the n-grams that end in each sentence or before it: [rows, sentences, ORDERS]."""
    rows = len(grams.lengths)
    sums = grams.sum_by(grams.rows * sentences + sentence_of_word[grams.ends], rows * sentences, values)
    return sums.reshape(rows, sentences, ORDERS).cumsum(axis=1)
