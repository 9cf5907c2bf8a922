"""A section's phrasebook as arrays, whose shapes follow from the config alone, and how it is fitted to an archive."""

import functools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.best.phrasebook import Phrasebook
from cmas_jax.best.policy import DENIABLE, PLAINLY, POSSIBLY, UNSAID
from cmas_jax.best.statements import BuiltInSentences, Statement, Words
from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.io.progress import tracked
from cmas_jax.metrics.overlap import WordOverlap, bleu4_and_cider
from cmas_jax.models.interface import Inputs, ModelSpec, TrainingData
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.faults import read_rules
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.places import PLACES, Mention, Place
from cmas_jax.text.tokens import default_protocol, tokenize, write_sentence
from cmas_jax.text.vocabulary import EOS, PAD, UNK

_logger = logging.getLogger(__name__)

_NORMAL_SENTENCES, _WORDINGS = 128, 4
_SHADOW_STATEMENTS, _BUILT_IN_WORDINGS = 48, 2
_LONGEST = {"findings": 16, "impression": 9, "built in": 20}
# An Impression keeps to the usual verdict on a normal study, and to each finding's shortest wordings.
_VERDICT_SHARE, _SHORTEST = 0.5, 2
_INCIDENTAL_BELOW = 0.3  # the share of a chronic finding's reports whose Impression repeats it
_NEARLY_ALWAYS = 0.8  # the share of a finding's sentences from which a word belongs to it, and is no detail

# For choosing the stock of normal sentences.
_STOCK_STUDIES = 2000
_SCREENING_STUDIES, _FINALISTS = 400, 16  # every sentence is tried on a few studies, and the best on all
_CIDER_WEIGHT = 0.4  # beside BLEU-4's 1
_SWEEPS = 2

_ONLY_WITH_HEDGES = ("says", "built_in", "names", "organs", "last_resort")

Tokens = Sequence[str]


class Items(NamedTuple):
    """An agenda: the statements to make, in their order. Past the last, an item has no term and is all PAD."""

    terms: Bool[Array, "batch items terms"]
    wordings: Int[Array, "batch items wordings words"]
    organs: Int[Array, "batch items"]


class Wording(NamedTuple):
    """A sentence is its words, EOS and PAD. An unused row is all PAD. Statement t states term t plainly."""

    normal: Int[np.ndarray, "sentences words"]
    overlaps: Bool[np.ndarray, "sentences sentences"]
    denies: Bool[np.ndarray, "sentences terms"]
    names: Bool[np.ndarray, "sentences terms"]  # what it denies by name
    organs: Int[np.ndarray, " sentences"]
    last_resort: Bool[np.ndarray, " sentences"]  # written only where the section would be empty
    abnormal: Int[np.ndarray, "terms 1+places wordings words"]  # the archive's own, which are plain
    says: Int[np.ndarray, "statements terms"]  # the strength of each term that a statement holds, or 0
    built_in: Int[np.ndarray, "statements 1+places wordings words"]
    order: Float[np.ndarray, " statements"]  # its whole part is the organ

    @classmethod
    def blank(cls, spec: ModelSpec) -> "Wording":
        words, built_in = (
            min(_LONGEST[own], spec.max_words, spec.max_tokens - 1) + 1 for own in (spec.section, "built in")
        )
        hedges, sentences, places = spec.config.hedges, _NORMAL_SENTENCES, 1 + len(PLACES)
        statements = 2 * spec.terms + _SHADOW_STATEMENTS if hedges else spec.terms
        return cls(
            np.zeros((sentences, words), np.int32),
            np.zeros((sentences, sentences), bool),
            np.zeros((sentences, spec.terms), bool),
            np.zeros((sentences, spec.terms), bool),
            np.zeros(sentences, np.int32),
            np.zeros(sentences, bool),
            np.zeros((spec.terms, places, _WORDINGS, words), np.int32),
            PLAINLY * np.eye(statements, spec.terms, dtype=np.int32),
            np.zeros((statements, places, _BUILT_IN_WORDINGS * hedges, built_in), np.int32),
            np.zeros(statements, np.float32),
        )

    @classmethod
    def of(cls, constants: Mapping[str, Any], spec: ModelSpec) -> "Wording":
        return jax.tree.map(jnp.asarray, cls.blank(spec)._replace(**constants))

    def constants(self, spec: ModelSpec) -> dict[str, Any]:
        return {
            name: own for name, own in self._asdict().items() if spec.config.hedges or name not in _ONLY_WITH_HEDGES
        }

    def barred(self, inputs: Inputs, spec: ModelSpec) -> Bool[Array, "batch sentences"]:
        """The normal sentences that would deny what the image does not speak against.

        It must speak against each finding that a sentence names, and against the sum of those that it rules out.
        """
        strengths = _strengths(inputs, spec)
        in_doubt = strengths >= (UNSAID if inputs.excess is None else POSSIBLY)
        in_doubt |= False if inputs.likely is None else inputs.likely
        barred = (in_doubt @ self.denies.T) | ((strengths != DENIABLE) @ self.names.T)
        if inputs.excess is not None:
            barred |= (inputs.excess @ self.denies.T >= 0) & ~self.last_resort
        return barred

    def items(self, inputs: Inputs, spec: ModelSpec) -> Items:
        wordings, holds = self._wordings(inputs, spec), jnp.asarray(self.says) > 0
        lengths, rows = (wordings != PAD).sum(-1).max(-1), np.arange(len(wordings))[:, None]
        # A shadow's sentence takes the place of those that hold fewer of its names.
        shared, size = holds @ holds.T, holds.sum(-1)
        rank = size * len(size) - np.arange(len(size))
        shadow = (lengths > 0) & (size > 1)
        shadow &= ~(shadow @ (shared & (rank[:, None] > rank)))
        lengths = jnp.where(shadow | ((size == 1) & ~(shadow @ shared)), lengths, 0)
        # Where the length limits leave no room for all, the likeliest are stated.
        order = jnp.asarray(self.order)
        worth = -order if inputs.chances is None else (inputs.chances[:, None] * holds).max(-1)
        chosen = jnp.argsort(jnp.where(lengths > 0, -worth, jnp.inf), -1)[:, : spec.max_sentences]
        kept = (lengths[rows, chosen] > 0) & (jnp.cumsum(lengths[rows, chosen], 1) <= spec.max_tokens)
        in_order = jnp.lexsort((chosen, jnp.where(kept, order[chosen], jnp.inf)))
        chosen, kept = chosen[rows, in_order], kept[rows, in_order, None]
        wordings = jnp.where(kept[..., None], wordings[rows, chosen], PAD)
        return Items(holds[chosen] & kept, wordings, order[chosen].astype(jnp.int32))

    def _wordings(self, inputs: Inputs, spec: ModelSpec) -> Int[Array, "batch statements wordings words"]:
        """Of each statement whose terms all have its strength and one place. The others' are all PAD."""
        assert inputs.observed is not None
        says, observed = jnp.asarray(self.says), jnp.asarray(inputs.observed)
        place = observed[:, (says > 0).argmax(-1)]
        fits = (_strengths(inputs, spec)[:, None] == says) & (observed[:, None] == place[..., None])
        place *= (fits | (says == 0)).all(-1)
        own = jnp.asarray(self.abnormal)[np.arange(spec.terms), place[:, : spec.terms]]
        built_in = jnp.asarray(self.built_in)[np.arange(len(says)), place]
        more = ((0, 0), (0, len(says) - spec.terms), (0, 0), (0, built_in.shape[-1] - own.shape[-1]))
        return jnp.concatenate([jnp.pad(own, more), built_in], 2)


def _strengths(inputs: Inputs, spec: ModelSpec) -> Int[Array, "batch terms"]:
    assert inputs.observed is not None
    given = DENIABLE if inputs.strengths is None else inputs.strengths
    return jnp.where(inputs.observed > 0, jnp.where((given == POSSIBLY) & spec.config.hedges, POSSIBLY, PLAINLY), given)


def fit_wording(spec: ModelSpec, studies: Sequence[Study], codec: SectionCodec) -> Wording:
    wording, built_in = Wording.blank(spec), BuiltInSentences(codec.labeller.lexicon)
    book = Phrasebook(codec, spec.section, wording.normal.shape[1] - 1)
    _fit_normal(wording, spec, studies, codec, book, built_in)
    _fit_abnormal(wording, spec, studies, codec, book, built_in)
    _logger.info(
        "%s: the writers keep to %d normal sentences, and to the archive's own wordings for %d findings.",
        *(spec.section.capitalize(), (wording.denies.any(1)).sum(), wording.abnormal.any((1, 2, 3)).sum()),
    )
    return wording


def _fill(rows: np.ndarray, sentences: Sequence[Words], codec: SectionCodec) -> None:
    usable = (ids for ids in map(codec.vocabulary.encode, sentences) if UNK not in ids and len(ids) < rows.shape[1])
    for row, ids in zip(rows, usable, strict=False):
        row[: len(ids) + 1] = [*ids, EOS]


def _fit_normal(
    wording: Wording,
    spec: ModelSpec,
    studies: Sequence[Study],
    codec: SectionCodec,
    book: Phrasebook,
    built_in: BuiltInSentences,
) -> None:
    terms, concludes = codec.labeller.lexicon.terms, spec.section == "impression"
    texts = ((study.patient, study.text(spec.section)) for study in studies)
    normal = book.normal(texts, _NORMAL_SENTENCES - 1, _VERDICT_SHARE * concludes)
    # Any normal sentence of an Impression reads as an all-clear. In the Findings, one must deny what the reader knows.
    acute = set(terms).difference(read_rules("denials_terms")["chronic"]) if concludes else set()
    denials = {words: denied for words in normal if (denied := book.denied(words) | acute)}
    if concludes and spec.config.hedges and not any(denied <= acute for denied in denials.values()):
        denials = {built_in.all_clear: acute} | dict(list(denials.items())[: _NORMAL_SENTENCES - 2])
    if not denials:
        _logger.warning("No training report has a plain normal sentence, so the %s can deny nothing.", spec.section)
    _fill(wording.normal, list(denials), codec)
    wording.overlaps[: len(denials), : len(denials)] = book.overlaps(list(denials))
    for row, (words, denied) in enumerate(denials.items()):
        wording.denies[row] = np.isin(terms, list(denied))
        if not concludes:
            wording.names[row] = np.isin(terms, list(book.named(words)))
            wording.organs[row] = built_in.organ(book.subject(words) or min(denied, key=built_in.organ))
    if spec.config.hedges:
        _fill(wording.normal[-1:], [built_in.inconclusive], codec)
        wording.last_resort[-1] = True


def _fit_abnormal(
    wording: Wording,
    spec: ModelSpec,
    studies: Sequence[Study],
    codec: SectionCodec,
    book: Phrasebook,
    built_in: BuiltInSentences,
) -> None:
    """Either section's sentences may state a finding, as most findings have few."""
    terms, section = codec.labeller.lexicon.terms, spec.section
    archive = book.abnormal((study.patient, study.text(name)) for study in studies for name in SECTIONS)
    left_out = _incidental(studies, codec.labeller) if section == "impression" else set()
    for row, statement in enumerate(built_in.statements[: len(wording.says)]):
        term, strength, causes = statement
        wording.says[row] = strength * np.equal(terms, term) + POSSIBLY * np.isin(terms, causes)
        wording.order[row] = built_in.order(statement, section)
        usual = built_in.sentences(statement, (None, None), section)
        is_built_in = spec.config.hedges and usual and built_in.is_read_as(usual[0], statement, section)
        harmless = _harmless_words(archive, built_in, term) if is_built_in and row < len(terms) else None
        for code, place in enumerate(PLACES if term not in left_out else (), 1):
            if is_built_in:
                sentences = built_in.sentences(statement, place, section)
                own = _without_details(archive, sentences[0], harmless, codec) if harmless else []
            else:
                own = [] if causes else _nearest(archive, term, place)
                sentences = [words for one in own for words in built_in.forms(one, strength, section)]
                sentences = [
                    one for one in sentences if strength == POSSIBLY and built_in.is_read_as(one, statement, section)
                ]
            _fill(wording.built_in[row, code], sentences, codec)
            if row < len(terms):
                own = sorted(own[:_WORDINGS], key=len)[:_SHORTEST] if section == "impression" else own
                _fill(wording.abnormal[row, code], own, codec)
    worded = wording.abnormal.any((1, 2, 3)) | wording.built_in[: len(terms)].any((1, 2, 3))
    if section == "findings" and (unsaid := np.array(terms)[~worded].tolist()):
        _logger.info("These have no sentence, built in or shared by two patients: %s.", ", ".join(unsaid))


def _nearest(archive: Mapping[Mention, list[Words]], term: str, place: Place) -> list[Words]:
    """A sentence may say less of the place than is known, and never anything else."""
    side, zone = place
    mentions = (Mention(term, *own) for own in ((side, zone), (side, None), (None, zone), (None, None)))
    return next((archive[mention] for mention in mentions if mention in archive), [])


def _harmless_words(archive: Mapping[Mention, list[Words]], built_in: BuiltInSentences, term: str) -> set[str]:
    """The words that add no detail to a finding: "hiatal" to a hernia, but not "prominent"."""
    own = [words for mention, some in archive.items() if mention.term == term for words in some]
    uses = Counter(word for words in own for word in set(words))
    usual = {word for word, count in uses.items() if count >= _NEARLY_ALWAYS * len(own) > _WORDINGS}
    sentences = (words for place in PLACES for words in built_in.sentences(Statement(term, PLAINLY), place, "findings"))
    return usual.union(built_in.harmless_words(term), *sentences)


def _without_details(
    archive: Mapping[Mention, list[Words]], built_in: Words, harmless: set[str], codec: SectionCodec
) -> list[Words]:
    """The archive's sentences that say just what a built-in one does."""
    mentions = codec.labeller.all_mentions(write_sentence(built_in, codec.language))
    return [words for mention in mentions[:1] for words in archive.get(mention, ()) if harmless.issuperset(words)]


def _incidental(studies: Sequence[Study], labeller: Labeller) -> set[str]:
    found, repeated = Counter[str](), Counter[str]()
    for study in studies:
        if study.findings and study.impression:
            found.update(terms := labeller.label(study.findings, "findings").terms)
            repeated.update(terms & labeller.label(study.impression, "impression").terms)
    chronic = read_rules("denials_terms")["chronic"]
    return {term for term in chronic if repeated[term] < _INCIDENTAL_BELOW * found[term]}


def with_stock(wording: Wording, spec: ModelSpec, data: TrainingData) -> Wording:
    """Keeps the few normal sentences that together overlap most with the training reports: the stock.

    REINFORCE alone settles on the first passable set that it meets, and that is another for each seed.
    """
    codec, written = data.codec, [index for index in data.splits["train"] if data.studies[index].findings]
    assert codec
    studies, protocol = np.random.default_rng(0).permutation(written)[:_STOCK_STUDIES], default_protocol(codec.language)
    inputs = data.inputs(studies)

    def tokens_of(rows: np.ndarray) -> Tokens:
        return [token for row in rows for sentence in codec.decode(row) for token in tokenize(sentence, protocol)]

    normal = [tokens_of(row[None]) for row in wording.normal[~wording.last_resort] if row.any()]
    items, barred = jax.device_get(jax.jit(lambda own: (own.items(inputs, spec), own.barred(inputs, spec)))(wording))
    findings = [
        [(organ, tokens_of(rows[rows.any(-1)][:1])) for organ, rows in zip(*own, strict=True) if rows.any()]
        for own in zip(items.organs.tolist(), items.wordings, strict=True)
    ]
    references = [tokenize(data.studies[index].findings, protocol) for index in studies]
    count = spec.config.normal_sentences
    stock = choose_stock(count, normal, wording.overlaps, wording.organs, barred, findings, references)
    kept = np.isin(np.arange(len(wording.normal)), stock) | wording.last_resort
    return wording._replace(normal=wording.normal * kept[:, None])


def choose_stock(
    count: int,
    sentences: Sequence[Tokens],
    overlaps: Bool[np.ndarray, "sentences sentences"],
    organs: Int[np.ndarray, " sentences"],
    barred: Bool[np.ndarray, "studies sentences"],
    findings: Sequence[Sequence[tuple[int, Tokens]]],
    references: Sequence[Tokens],
) -> list[int]:
    """At most `count` of the `sentences`.

    A study's report is each that is not `barred` for it and overlaps no earlier one, with its `findings`, by organ.
    """
    banned, clashes = barred.tolist(), [set(np.flatnonzero(row).tolist()) for row in overlaps]
    scorers = {size: WordOverlap(references[:size]) for size in (_SCREENING_STUDIES, len(references))}

    def said(stock: Sequence[int], is_banned: Sequence[bool]) -> list[int]:
        kept: list[int] = []
        for index in stock:
            if not (is_banned[index] or clashes[index].intersection(kept)):
                kept.append(index)
        return kept

    def report(kept: Sequence[int], study: int) -> Tokens:
        parts = sorted([*((organs[n], sentences[n]) for n in kept), *findings[study]], key=itemgetter(0))
        return [word for _, words in parts for word in words]

    @functools.lru_cache(len(scorers))
    def scores_of(stock: tuple[int, ...], size: int) -> np.ndarray:
        return scorers[size].by_report([report(said(stock, own), n) for n, own in enumerate(banned[:size])])

    @functools.cache
    def merit(before: tuple[int, ...], after: tuple[int, ...], size: int, index: int) -> float:
        """Of the stock with this sentence between the others. Only the reports that say it are scored again."""
        each = [[] if own[index] else said((*before, index, *after), own) for own in banned[:size]]
        says, scores = np.array([index in kept for kept in each]), scores_of(before + after, size)
        if says.any():
            changed = scorers[size].by_report([report(kept, n) if says[n] else () for n, kept in enumerate(each)])
            scores = np.where(says[:, None], changed, scores)
        bleu4, cider = bleu4_and_cider(scores)
        return bleu4 + _CIDER_WEIGHT * cider

    stock = said(range(len(sentences)), [False] * len(sentences))[:count]  # the commonest that go together
    for place in tracked("Choosing the normal sentences", list(range(count)) * _SWEEPS, "choices"):
        in_place = functools.partial(merit, tuple(stock[:place]), tuple(stock[place + 1 :]))
        others = [index for index in range(len(sentences)) if index not in stock]
        others.sort(key=functools.partial(in_place, _SCREENING_STUDIES), reverse=True)
        if finalists := stock[place : place + 1] + others[:_FINALISTS]:
            stock[place : place + 1] = [max(finalists, key=functools.partial(in_place, len(references)))]
    return stock
