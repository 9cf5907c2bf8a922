"""A section's phrasebook as arrays, whose shapes follow from the config alone."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.best.phrasebook import Phrasebook, Words
from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.io.progress import tracked
from cmas_jax.metrics.overlap import WordOverlap
from cmas_jax.models.interface import Inputs, ModelSpec, TrainingData
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.places import PLACES, Mention
from cmas_jax.text.tokens import default_protocol, tokenize
from cmas_jax.text.vocabulary import EOS

_logger = logging.getLogger(__name__)

_NORMAL_SENTENCES, _WORDINGS = 128, 4
_LONGEST = {"findings": 16, "impression": 9}
# An Impression keeps to the usual verdict on a normal study, and to each finding's shortest wordings.
_VERDICT_SHARE, _SHORTEST = 0.5, 2
_INCIDENTAL_BELOW = 0.3  # the share of a finding's reports whose Impression repeats it

# For choosing the stock of normal sentences.
_STOCK_STUDIES = 2000
_SCREENING_STUDIES, _FINALISTS = 400, 16  # every sentence is tried on a few studies, and the best on all
_CIDER_WEIGHT = 0.3  # beside BLEU-4's 1
_SWEEPS = 2

Tokens = Sequence[str]


class Wording(NamedTuple):
    """A sentence is its words, EOS and PAD. An unused row is all PAD."""

    normal: Int[np.ndarray, "sentences words"]
    overlaps: Bool[np.ndarray, "sentences sentences"]
    denies: Bool[np.ndarray, "sentences terms"]
    abnormal: Int[np.ndarray, "terms 1+places wordings words"]
    order: Float[np.ndarray, " terms"]  # how far into a section each finding is usually stated

    @classmethod
    def blank(cls, spec: ModelSpec) -> "Wording":
        words = min(_LONGEST[spec.section], spec.max_words, spec.max_tokens - 1) + 1
        return cls(
            np.zeros((_NORMAL_SENTENCES, words), np.int32),
            np.zeros((_NORMAL_SENTENCES, _NORMAL_SENTENCES), bool),
            np.zeros((_NORMAL_SENTENCES, spec.terms), bool),
            np.zeros((spec.terms, 1 + len(PLACES), _WORDINGS, words), np.int32),
            np.zeros(spec.terms, np.float32),
        )

    def barred(self, inputs: Inputs) -> Bool[Array, "batch sentences"]:
        """A cautious dial leaves a likely finding unsaid, but must not have it denied."""
        assert inputs.observed is not None
        return ((inputs.observed > 0) | (False if inputs.chances is None else inputs.chances > 0.5)) @ self.denies.T


def fit_wording(spec: ModelSpec, studies: Sequence[Study], codec: SectionCodec) -> Wording:
    """Either section's sentences may state a finding, as most findings have few."""
    wording, terms, section = Wording.blank(spec), codec.labeller.lexicon.terms, spec.section
    book = Phrasebook(codec, section, wording.normal.shape[1] - 1)

    def fill(rows: np.ndarray, sentences: Sequence[Words]) -> None:
        for row, words in zip(rows, sentences, strict=False):
            row[: len(words) + 1] = [*codec.vocabulary.encode(words), EOS]

    brief, texts = section == "impression", ((study.patient, study.text(section)) for study in studies)
    normal = book.normal(texts, _NORMAL_SENTENCES, _VERDICT_SHARE * brief)
    fill(wording.normal, normal)
    wording.overlaps[: len(normal), : len(normal)] = book.overlaps(normal)
    for row, denied in zip(wording.denies, map(book.denied, normal), strict=False):
        row[:] = [term in denied for term in terms]
    abnormal = book.abnormal((study.patient, study.text(name)) for study in studies for name in SECTIONS)
    if brief:
        abnormal = {mention: sorted(own[:_WORDINGS], key=len)[:_SHORTEST] for mention, own in abnormal.items()}
    left_out = _incidental(studies, codec.labeller) if brief else set()
    order = _usual_order(studies, codec.labeller, section)
    for index, term in enumerate(terms):
        wording.order[index] = order.get(term, 0.5)
        for code, (side, zone) in enumerate(PLACES if term not in left_out else (), 1):
            # A sentence may say less of the place than is known, and never anything else.
            nearest = (Mention(term, *place) for place in ((side, zone), (side, None), (None, zone), (None, None)))
            fill(wording.abnormal[index, code], next((abnormal[one] for one in nearest if one in abnormal), ()))
    _logger.info(
        "%s: the writers keep to %d normal sentences, and to wordings for %d findings.",
        *(section.capitalize(), len(normal), wording.abnormal.any((1, 2, 3)).sum()),
    )
    if unsaid := sorted(order.keys() - {mention.term for mention in abnormal}):
        _logger.info("No plain sentence is shared by two patients, so these are never written: %s.", ", ".join(unsaid))
    if not normal:
        _logger.warning("No training report has a plain normal sentence, so a normal study's %s is empty.", section)
    return wording


def _incidental(studies: Sequence[Study], labeller: Labeller) -> set[str]:
    found, repeated = Counter[str](), Counter[str]()
    for study in studies:
        if study.findings and study.impression:
            found.update(terms := labeller.label(study.findings, "findings").terms)
            repeated.update(terms & labeller.label(study.impression, "impression").terms)
    return {term for term, count in found.items() if repeated[term] < _INCIDENTAL_BELOW * count}


def _usual_order(studies: Sequence[Study], labeller: Labeller, section: str) -> dict[str, float]:
    places = defaultdict(list)
    for study in studies:
        sentences = labeller.label(study.text(section), section).sentences
        for number, sentence in enumerate(sentences):
            for term in sentence.terms:
                places[term].append((number + 0.5) / len(sentences))
    return {term: float(np.mean(own)) for term, own in places.items()}


def with_stock(wording: Wording, count: int, data: TrainingData) -> Wording:
    """Keeps the few normal sentences that together overlap most with the training reports: the stock.

    REINFORCE alone settles on the first passable set that it meets, and that is another for each seed.
    """
    codec, written = data.codec, [index for index in data.splits["train"] if data.studies[index].findings]
    assert codec
    studies, protocol = np.random.default_rng(0).permutation(written)[:_STOCK_STUDIES], default_protocol(codec.language)
    inputs = data.inputs(studies)

    def tokens_of(rows: np.ndarray) -> Tokens:
        return [token for row in rows for sentence in codec.decode(row) for token in tokenize(sentence, protocol)]

    normal = [tokens_of(row[None]) for row in wording.normal if row.any()]
    stated = wording.abnormal[np.arange(len(wording.order)), inputs.observed, 0][:, np.argsort(wording.order)]
    findings = [tokens_of(rows[rows.any(-1)]) for rows in stated]
    references = [tokenize(data.studies[index].findings, protocol) for index in studies]
    stock = choose_stock(count, normal, wording.overlaps, np.asarray(wording.barred(inputs)), findings, references)
    return wording._replace(normal=wording.normal * np.isin(np.arange(len(wording.normal)), stock)[:, None])


def choose_stock(
    count: int,
    sentences: Sequence[Tokens],
    overlaps: Bool[np.ndarray, "sentences sentences"],
    barred: Bool[np.ndarray, "studies sentences"],
    findings: Sequence[Tokens],
    references: Sequence[Tokens],
) -> list[int]:
    """At most `count` of the `sentences`.

    A study's report is each that is not `barred` for it and overlaps no earlier one, and then its `findings`.
    """
    kinds, kind_of = np.unique(barred, axis=0, return_inverse=True)
    scorers = {size: WordOverlap(references[:size]) for size in (_SCREENING_STUDIES, len(references))}

    def said(stock: Sequence[int], banned: np.ndarray) -> list[int]:
        kept: list[int] = []
        for index in stock:
            if not (banned[index] or overlaps[index, kept].any()):
                kept.append(index)
        return kept

    def merit(stock: Sequence[int], size: int = len(references)) -> float:
        kind_of_each = kind_of.ravel()[:size].tolist()
        openings = {kind: [w for n in said(stock, kinds[kind]) for w in sentences[n]] for kind in set(kind_of_each)}
        reports = [[*openings[kind], *own] for kind, own in zip(kind_of_each, findings, strict=False)]
        bleu4, cider = scorers[size].bleu4_and_cider(reports)
        return bleu4 + _CIDER_WEIGHT * cider

    stock = said(range(len(sentences)), np.zeros(len(sentences), bool))[:count]  # the commonest that go together
    for place in tracked("Choosing the normal sentences", list(range(count)) * _SWEEPS, "choices"):
        before, after = stock[:place], stock[place + 1 :]
        changed = [[*before, index, *after] for index in range(len(sentences)) if index not in stock]
        changed.sort(key=lambda own: -merit(own, _SCREENING_STUDIES))
        stock = max([stock, *changed[:_FINALISTS]], key=merit)
    return stock
