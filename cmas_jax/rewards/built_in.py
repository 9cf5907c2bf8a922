"""The built-in rewards: three for word overlap, and one for the terms that a report asserts.

Reports are ids in the layout of `text.encoding`. Row i is rewarded against reference row i.
"""

import functools
from collections.abc import Sequence

import numpy as np

from cmas_jax.metrics.clinical import report_f1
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
from cmas_jax.rewards.registry import Earned, Episodes, register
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
def _corpus_bleu(episodes: Episodes) -> Earned:
    """What each sentence adds to the BLEU-4 of the whole batch, times its number of reports. EOS counts as ".".

    This is the score that is published. A mean of single reports' scores instead favours short, stock reports.
    """
    tokens, references, sentences = episodes.tokens, episodes.reference_tokens, episodes.actions.shape[-1]
    ignored, sentence_ids = _punctuation(episodes.codec.vocabulary.words), sentence_numbers(tokens)
    present = references[:, 0] != PAD  # the number of padding rows depends on the devices
    kept = present[:, None] & is_scored(tokens) & ~np.isin(tokens, ignored) & (sentence_ids < sentences)
    written = NGrams.of_padded(_with_unmatchable_unk(tokens), kept)
    wanted = NGrams.of_padded(references, is_scored(references) & ~np.isin(references, ignored))

    def in_batch(values: np.ndarray | None) -> np.ndarray:
        """The batch's counts if a report had only its first 0, 1, 2... sentences: [reports, sentences + 1, ORDERS]."""
        own = np.pad(_prefix_sums(written, sentence_ids[kept], sentences, values), ((0, 0), (1, 0), (0, 0)))
        return episodes.over_hosts(own[:, -1].sum(0)) - own[:, -1:] + own

    reports, wanted_length = episodes.over_hosts(np.array([present.sum(), wanted.lengths.sum()]))
    matches, guesses = in_batch(written.repeats < written.counts_in(wanted)), in_batch(None)
    scores = bleu(matches, guesses, wanted_length, smooth=True)[..., -1]
    return Earned(reports * np.diff(scores), scores[:, -1])


@register("cider")
def _cider(episodes: Episodes) -> np.ndarray:
    return cider_gains(episodes.tokens, episodes.reference_tokens, episodes.frequencies, episodes.actions.shape[-1])


@register("clinical_f1")
def _clinical_f1(episodes: Episodes) -> Earned:
    """What each sentence's terms add to the report's F1. Saying nothing of a normal study scores 1."""
    true = [frozenset().union(*report) for report in _asserted(episodes, episodes.reference_sentences)]
    gains, scores = np.zeros(episodes.actions.shape), np.array([report_f1(set(), terms) for terms in true])
    for row, sentences in enumerate(_asserted(episodes, episodes.sentences)):
        said = set[str]()
        for n, terms in enumerate(sentences[: episodes.actions.shape[-1]]):
            if terms:
                said |= terms
                gains[row, n] = report_f1(said, true[row]) - scores[row]
                scores[row] += gains[row, n]
    return Earned(gains, scores)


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


def cider_gains(
    tokens: np.ndarray, reference_tokens: np.ndarray, frequencies: DocumentFrequencies, max_sentences: int
) -> np.ndarray:
    """What each sentence adds to the CIDEr of the report so far: [reports, max_sentences]. EOS counts as "."."""
    sentence_ids = sentence_numbers(tokens)
    kept = is_scored(tokens) & (sentence_ids < max_sentences)
    written = NGrams.of_padded(_with_unmatchable_unk(tokens), kept)
    wanted = NGrams.of_padded(reference_tokens, is_scored(reference_tokens))
    weights = frequencies.squared_weights(written)
    parts = (product_parts(written.repeats, written.counts_in(wanted), weights), norm_parts(written, weights), None)
    products, norms, guesses = (_prefix_sums(written, sentence_ids[kept], max_sentences, part) for part in parts)
    wanted_norms = wanted.sum_by_row(norm_parts(wanted, frequencies.squared_weights(wanted)))
    return np.diff(cider(products, norms, wanted_norms[:, None], guesses[..., 0], wanted.lengths[:, None]), prepend=0)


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


def sentence_numbers(tokens: np.ndarray) -> np.ndarray:
    """For each token, the place of its sentence in its report."""
    ends = tokens == EOS
    return np.cumsum(ends, axis=1) - ends


def _streams(tokens: np.ndarray, is_word: np.ndarray, actions: np.ndarray) -> tuple[NGrams, np.ndarray]:
    """The n-grams of two rows for each report, one for each writer, and the sentence of each of their words."""
    sentence_ids = sentence_numbers(tokens)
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
