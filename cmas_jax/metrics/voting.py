"""Expert voting (METransformer's supplement, section 1): the report most like the others wins."""

import itertools

import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.metrics.clinical import report_f1
from cmas_jax.metrics.meteor import StemmedReport, meteor_exact_stem, stemmer
from cmas_jax.metrics.ngrams import ORDERS, NGrams, run_starts
from cmas_jax.metrics.overlap import (
    DocumentFrequencies,
    SubsequenceMatcher,
    bleu,
    cider,
    guess_counts,
    is_scored,
    norm_parts,
    product_parts,
    rouge_l,
)
from cmas_jax.metrics.registry import mix_weights
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.vocabulary import EOS

VOTING_METRICS = ("cider", "bleu4", "rouge_l", "meteor", "clinical_f1")


def voting_weights(metric: str) -> dict[str, float]:
    """Reads "cider", "cider=1,bleu4=0.5" or "off". Metrics of weight 0 are left out."""
    if metric.strip().lower() == "off":
        return {}
    return mix_weights(metric, VOTING_METRICS, "Voting metric", '; or "off"')


class Voter:
    """`frequencies` are the training set's, for CIDEr."""

    def __init__(
        self, metric: str, frequencies: DocumentFrequencies | None, codec: SectionCodec, section: str = "findings"
    ) -> None:
        self._weights = voting_weights(metric)
        if "cider" in self._weights and frequencies is None:
            raise InputError("Voting by CIDEr needs the training set's n-gram frequencies. Vote by bleu4 or rouge_l.")
        if "meteor" in self._weights:
            stemmer()
        self._frequencies, self._codec, self._section = frequencies, codec, section
        self._words = ["." if index == EOS else word for index, word in enumerate(codec.vocabulary.words)]

    def votes(self, tokens: np.ndarray) -> np.ndarray:
        """Each report's mean score against each other report of its study: [studies, reports, length] to
        [studies, reports]. With voting off, or a single report, all are 0."""
        studies, reports, _ = tokens.shape
        if not self._weights or reports < 2 or not studies:
            return np.zeros((studies, reports))
        tokens = np.asarray(tokens)
        scores = self._ngram_scores(tokens) if self._weights.keys() & {"cider", "bleu4"} else {}
        if "rouge_l" in self._weights:
            scores["rouge_l"] = np.array([_rouge_table(study) for study in tokens])
        if "meteor" in self._weights:
            scores["meteor"] = np.array([self._meteor_table(study) for study in tokens])
        if "clinical_f1" in self._weights:
            scores["clinical_f1"] = np.array([self._f1_table(study) for study in tokens])
        mixed = sum(weight * scores[name] for name, weight in self._weights.items())
        # Sorted, so that equal reports add the same numbers in the same order, and tie exactly.
        return np.sort(mixed * (1 - np.eye(reports)), axis=2).sum(axis=2) / (reports - 1)

    def _ngram_scores(self, tokens: np.ndarray) -> dict[str, np.ndarray]:
        """Tables of [studies, candidate, reference]."""
        studies, reports, length = tokens.shape
        flat = tokens.reshape(studies * reports, length)
        grams = NGrams.of_padded(flat, is_scored(flat))
        study, member = np.divmod(grams.rows, reports)
        group = np.cumsum(run_starts(grams.grams) | run_starts(study)) - 1
        counts = np.zeros((reports, len(group)), np.int32)  # of one n-gram, in each report of one study
        counts[member, group] = grams.counts
        reference_counts = counts.take(group, axis=1)
        lengths = grams.lengths.reshape(studies, reports)

        def by_pair(parts: np.ndarray) -> np.ndarray:
            sums = np.stack([grams.sum_by_row(part) for part in parts], axis=1)
            return sums.reshape(studies, reports, reports, ORDERS)

        scores = {}
        if "bleu4" in self._weights:
            matches = by_pair(grams.repeats < reference_counts)
            scores["bleu4"] = bleu(matches, guess_counts(lengths[:, :, None]), lengths[:, None])[..., -1]
        if "cider" in self._weights and self._frequencies is not None:
            weights = self._frequencies.squared_weights(grams)
            products = by_pair(product_parts(grams.repeats, reference_counts, weights))
            norms = grams.sum_by_row(norm_parts(grams, weights)).reshape(studies, reports, ORDERS)
            scores["cider"] = cider(products, norms[:, :, None], norms[:, None], lengths[:, :, None], lengths[:, None])
        return scores

    def _meteor_table(self, study: np.ndarray) -> list[list[float]]:
        reports = [StemmedReport([self._words[word] for word in row]) for row in _unpadded(study)]
        return [[0.0 if one is other else meteor_exact_stem(one, other) for other in reports] for one in reports]

    def _f1_table(self, study: np.ndarray) -> list[list[float]]:
        label, reports = self._codec.labeller.label, map(self._codec.decode, study)
        terms = [{term for text in report for term in label(text, self._section).terms} for report in reports]
        return [[report_f1(one, other) for other in terms] for one in terms]


def _unpadded(study: np.ndarray) -> list[list[int]]:
    return [row[kept].tolist() for row, kept in zip(study, is_scored(study), strict=True)]


def _rouge_table(study: np.ndarray) -> np.ndarray:
    reports = _unpadded(study)
    matchers = [SubsequenceMatcher(report) for report in reports[:-1]]
    common = np.zeros((len(reports), len(reports)))
    for first, second in itertools.combinations(range(len(reports)), 2):
        common[first, second] = matchers[first].common_length(reports[second])
    lengths = np.array([len(report) for report in reports])
    return rouge_l(common + common.T, lengths[:, None], lengths)
