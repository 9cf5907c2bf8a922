"""What is said of each finding, from probabilities that are written here."""

import itertools

import numpy as np
import pytest

from cmas_jax.best.policy import DENIABLE, PLAINLY, POSSIBLY, UNKNOWN, UNSAID, inputs_of
from cmas_jax.best.reader import Decisions, Reader, Seen
from cmas_jax.best.statements import BuiltInSentences
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.metrics.calibration import PRECISIONS
from cmas_jax.text.faults import Contradictions
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.places import PLACES
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import write_sentence

LEXICON = Lexicon.load("", "en")
CLASSES = [
    "airspace_disease",
    "atelectasis",
    "cardiomegaly",
    "degenerative_change",
    "effusion",
    "emphysema",
    "granuloma",
]
CLASSES += ["hyperinflation", "hypoinflation", "nodule", "opacity", "pneumothorax", "fracture"]


def inputs_for(chances, abnormal=0.9, place=("right", "lower"), lexicon=LEXICON, hedges=True, **options):
    """A dictionary is one study, whose other findings are most unlikely. The reader cannot detect a fracture."""
    if isinstance(chances, dict):
        chances = np.array([[chances.get(name, 0.001) for name in CLASSES]])
    prevalence = np.where(np.equal(CLASSES, "pneumothorax"), 0.01, 0.1)
    decisions = Decisions(*[None] * len(Decisions._fields))._replace(
        thresholds=np.array([0.18]),
        dial=PRECISIONS[None] ** 2,
        detectable=np.not_equal(CLASSES, "fracture"),
        prevalence=prevalence,
    )
    reader = Reader(np.array([lexicon.terms.index(name) for name in CLASSES]), *[None] * 4, decisions)
    places, rows = np.full(chances.shape, 1 + PLACES.index(place)), len(chances)
    seen = Seen(chances, np.broadcast_to(abnormal, rows), places, np.zeros(rows, int), None, None)
    return inputs_of(reader, seen, DecodeConfig(**options), lexicon.terms, hedges)


def strength(term, *given, **options):
    return inputs_for(*given, **options).strengths[0, LEXICON.terms.index(term)]


def test_a_finding_is_plain_possible_unsaid_or_deniable_by_its_probability_and_one_setting_moves_each():
    assert [strength("effusion", {"effusion": p}) for p in (0.6, 0.3, 0.12, 0.05)] == [
        PLAINLY,
        POSSIBLY,
        UNSAID,
        DENIABLE,
    ]
    assert strength("effusion", {"effusion": 0.6}, plain_above=0.7) == POSSIBLY
    assert strength("effusion", {"effusion": 0.3}, precision=0.7) == UNSAID
    assert strength("effusion", {"effusion": 0.12}, deny_below=1.5) == DENIABLE


def test_only_the_image_can_speak_against_a_finding():
    assert strength("pneumothorax", {"pneumothorax": 0.02}) == UNSAID  # unlikely, and yet likelier than usual
    assert strength("fracture", {}) == UNKNOWN
    assert [strength("consolidation", {"airspace_disease": p}) for p in (0.05, 0.6)] == [DENIABLE, UNSAID]


def test_a_study_that_looks_normal_keeps_only_its_plain_findings():
    assert [strength("effusion", {"effusion": p}, 0.5) for p in (0.3, 0.6)] == [UNSAID, PLAINLY]
    assert strength("effusion", {"effusion": 0.3}, 0.5, normal_below=0.4) == POSSIBLY


def test_without_hedges_all_is_plain_and_only_a_probable_finding_is_not_denied():
    assert [strength("effusion", {"effusion": p}, 0.1, hedges=False) for p in (0.3, 0.12)] == [PLAINLY, DENIABLE]
    assert strength("effusion", {"effusion": 0.6}, hedges=False, precision=0.9) == UNSAID


@pytest.mark.parametrize(
    ("language", "wanted"),
    [
        ("en", "Possible cardiomegaly. Right basilar opacity, which may be airspace disease or atelectasis."),
        ("zh", "心影增大可能。右下肺阴影，可能为气腔病变或肺不张。"),
    ],
)
def test_one_shadow_gets_one_sentence_and_the_organs_come_in_turn(language, wanted):
    lexicon, chances = Lexicon.load("", language), {"atelectasis": 0.6, "airspace_disease": 0.2, "cardiomegaly": 0.3}
    assert BuiltInSentences(lexicon).findings(inputs_for(chances, lexicon=lexicon)) == [wanted]


def test_no_study_gets_opposites_or_a_shadow_twice_and_the_dial_only_adds_findings():
    random, finder = np.random.default_rng(0), Contradictions(LEXICON)
    chances, abnormal = random.random((60, len(CLASSES))) ** 2, random.random(60)
    dial = [inputs_for(chances, abnormal, precision=precision) for precision in (0.9, 0.6, 0.0, 0.2)]
    for fewer, more in itertools.pairwise(dial):
        assert ((more.observed > 0) >= (fewer.observed > 0)).all() and more.observed.sum() > fewer.observed.sum()
        assert np.array_equal(more.likely, fewer.likely)
    for text in BuiltInSentences(LEXICON).findings(dial[-1]):
        sentences = split_sentences(text, "en")
        assert not (finder.has_opposites(sentences, "findings") or finder.names_a_shadow_twice(sentences, "findings"))


@pytest.mark.parametrize("language", ["en", "zh"])
def test_every_term_has_a_sentence_for_each_strength_and_place_that_reads_as_it_is_meant(language):
    lexicon = Lexicon.load("", language)
    built_in, labeller = BuiltInSentences(lexicon), Contradictions(lexicon).labeller
    assert {statement.term for statement in built_in.statements} == set(lexicon.terms)
    for statement, place in itertools.product(
        built_in.statements, [(None, None), ("left", "upper"), ("bilateral", "lower")]
    ):
        first, *others = built_in.sentences(statement, place, "findings")
        for words in (first, *others):
            assert built_in.is_read_as(words, statement, "findings"), words
            sides = {mention.side for mention in labeller.all_mentions(write_sentence(words, language))}
            has_a_side = words not in built_in.sentences(statement, (None, place[1]), "findings")
            assert sides == {place[0] if has_a_side else None}, words
