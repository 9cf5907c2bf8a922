"""What a grounded report promises must hold for any weights, so these are random."""

import dataclasses
import functools
import re

import jax
import numpy as np
import pytest

from cmas_jax.best.policy import DENIABLE, PLAINLY, POSSIBLY, UNKNOWN, UNSAID
from cmas_jax.best.statements import BuiltInSentences
from cmas_jax.best.wording import Wording, choose_stock, fit_wording, with_stock
from cmas_jax.config.schema import BackboneConfig, DecodeConfig, TextConfig
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.inference.decoder import texts_of
from cmas_jax.metrics.faults import fault_rates
from cmas_jax.models.interface import Reports, TrainingData
from cmas_jax.models.registry import build_model
from cmas_jax.testing.tiny import random_variables, row_keys, tiny_batch, tiny_spec
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.faults import Contradictions
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.places import PLACES
from cmas_jax.text.tokens import sentence_words
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, Vocabulary

pytestmark = pytest.mark.xdist_group("grounded")

REPORTS = [
    ("The heart is normal. The lungs are clear. No effusion. Bony structures are intact.", "No acute disease."),
    ("Heart size is normal. No effusion or pneumothorax. No pneumothorax.", "Normal chest."),
    ("Mild cardiomegaly. There is a small left effusion. Degenerative changes.", "Cardiomegaly. Left effusion."),
    ("Right basilar atelectasis. Bibasilar atelectasis. Prominent hiatal hernia.", "Right basilar atelectasis."),
]
LABELLER = Labeller(Lexicon.load("", "en"))
WORDS = {word for report in REPORTS for word in sentence_words(" ".join(report), "en")}
CODEC = SectionCodec(
    Vocabulary((*SPECIAL_TOKENS, *sorted(WORDS.union(BuiltInSentences(LABELLER.lexicon).words())))),
    LABELLER,
    TextConfig(),
)
OBSERVED = [
    {},
    {"effusion": ("right", None), "cardiomegaly": (None, None), "degenerative_change": (None, None)},
    {"atelectasis": ("left", "lower"), "effusion": (None, None)},
    {"atelectasis": ("bilateral", "lower"), "degenerative_change": (None, None)},
]


@functools.cache
def subject(section):
    spec = tiny_spec("cmas_grounded", section, limits=(40, 6, 14), vocabulary=len(CODEC.vocabulary))
    terms = LABELLER.lexicon.terms
    spec = dataclasses.replace(spec, terms=len(terms))
    model, batch = build_model(spec), tiny_batch(spec)
    studies = [Study(f"{who}{n}", f"{who}{n}", (), *own) for who in "ab" for n, own in enumerate(REPORTS)]
    data = TrainingData(studies, {"train": np.arange(len(studies))}, None, LABELLER, (section,), CODEC)
    codes = [[1 + PLACES.index(own[term]) if term in own else 0 for term in terms] for own in OBSERVED]
    return model, model.prepare(random_variables(model, batch), data), batch.inputs._replace(observed=np.array(codes))


@pytest.mark.parametrize(
    ("section", "options"),
    [
        ("findings", DecodeConfig("sample", samples=25, clean="off")),
        ("findings", DecodeConfig("beam", report_end_penalty=50.0)),
        ("impression", DecodeConfig("sample", samples=25)),
    ],
)
def test_a_report_states_what_was_observed_where_it_was_observed_and_nothing_else(section, options):
    model, variables, inputs = subject(section)
    written = jax.jit(lambda own: model.generate(own, inputs, row_keys(4), options))(variables)
    texts = [texts_of(Reports(*own), CODEC) for own in zip(*jax.device_get(written.reports), strict=True)]
    for observed, own in zip(OBSERVED, texts, strict=True):
        incidental = {"degenerative_change"} if section == "impression" else set()
        wanted = sorted((term, *place) for term, place in observed.items() if term not in incidental)
        assert all(text and sorted(LABELLER.all_mentions(text, section)) == wanted for text in own)
        assert not any("intact" in text for text in own if "degenerative_change" in observed)
        assert not any(fault_rates({section: own}, section, Contradictions(LABELLER.lexicon)).values())
    assert options.samples == 1 or len(set(texts[0])) > 1
    if section == "findings" and options.samples > 1:
        again = jax.jit(model.log_probs)(variables, inputs, written.reports)
        np.testing.assert_allclose(again, written.log_probs, atol=1e-3)


def reports(section, strengths, likely=(), chances=None, sentences=6):
    """Samples for one study, all of whose findings are at the right base, and whose other terms may be denied."""
    model, variables, inputs = subject(section)
    model = dataclasses.replace(model, spec=dataclasses.replace(model.spec, max_sentences=sentences))
    terms = LABELLER.lexicon.terms
    given = np.array([[strengths.get(term, DENIABLE) for term in terms]])
    inputs = jax.tree.map(lambda leaf: leaf[:1], inputs)._replace(
        observed=(given >= POSSIBLY) * (1 + PLACES.index(("right", "lower"))),
        strengths=given,
        excess=np.where(given >= UNSAID, 1.0, -0.01),
        likely=np.isin(terms, likely)[None],
        chances=np.array([[(chances or {}).get(term, 0.0) for term in terms]]),
    )
    written = jax.device_get(sampler(model)(variables, inputs).reports)
    return set(texts_of(Reports(*(part[0] for part in written)), CODEC))


@functools.cache
def sampler(model):
    options = DecodeConfig("sample", samples=40, report_end_penalty=50.0)
    return jax.jit(lambda variables, inputs: model.generate(variables, inputs, row_keys(1), options))


def test_the_likeliest_findings_get_the_room():
    strengths = dict.fromkeys(("cardiomegaly", "effusion", "scoliosis"), PLAINLY)
    texts = reports("findings", strengths, chances={"effusion": 0.6, "scoliosis": 0.9}, sentences=2)
    assert {LABELLER.label(text).terms for text in texts} == {frozenset({"effusion", "scoliosis"})}


def test_the_findings_go_by_organ_with_each_hedge_and_one_sentence_for_a_shadow():
    strengths = {"hernia": PLAINLY, "opacity": PLAINLY, "atelectasis": POSSIBLY, "fracture": POSSIBLY}
    pattern = (
        r"(The heart is normal|Heart size is normal)\. (There is a h|H)ernia\. "
        r"(There is a r|R)ight basilar opacity, which may be atelectasis\. (No [\w ]+\. )+"
        r"(There may be a|Possible) right sided fracture\."
    )
    texts = reports("findings", strengths)
    assert len(texts) > 1 and all(re.fullmatch(pattern, text) for text in texts), texts


def test_nothing_is_denied_that_the_image_does_not_speak_against():
    assert all("clear" in text and "pneumothorax" in text for text in reports("findings", {"effusion": UNSAID}))
    for text in reports("findings", {"effusion": UNSAID, "scarring": UNSAID, "pneumothorax": UNKNOWN}):
        assert "heart" in text.lower() and not re.search("effusion|pneumothorax|clear", text)
    assert reports("findings", dict.fromkeys(LABELLER.lexicon.terms, UNSAID)) == {"The examination is inconclusive."}


def test_the_impression_puts_the_gravest_first_and_clears_only_when_nothing_acute_is_likely():
    strengths = {"cardiomegaly": PLAINLY, "pneumothorax": POSSIBLY, "degenerative_change": PLAINLY}
    assert reports("impression", strengths) == {"Possible right pneumothorax. Cardiomegaly."}
    assert reports("impression", {"cardiomegaly": POSSIBLY}) == {"Possible cardiomegaly. No acute disease."}
    assert reports("impression", {}, likely=["atelectasis"]) == {"The examination is inconclusive."}


def test_an_incidental_finding_gets_an_all_clear_where_the_archives_verdict_would_deny_it():
    model, _, _ = subject("impression")
    wording = fit_wording(model.spec, [Study(who, who, (), *REPORTS[1]) for who in "ab"], CODEC)
    allowed = wording.normal[~wording.denies[:, LABELLER.lexicon.terms.index("granuloma")] & ~wording.last_resort]
    assert [CODEC.decode(row) for row in allowed if row.any()] == [["No acute abnormality."]]


def test_its_sentences_are_listed_for_the_model_card():
    model, variables, _ = subject("findings")
    quoted = {CODEC.decode(row)[0] for row in model.quoted_sentences(variables)}
    assert {"The lungs are clear.", "There is a right effusion."} <= quoted and "There is scoliosis." not in quoted


def test_it_needs_a_reader():
    with pytest.raises(InputError, match=r"backbone\.reader"):
        build_model(dataclasses.replace(tiny_spec("cmas_grounded"), backbone=BackboneConfig()))


def test_the_stock_is_what_overlaps_most_with_a_second_wording_for_those_who_are_barred_the_first():
    sentences = [text.split() for text in ("c d e f g", "a b", "h i j k l", "m n o p q")]
    overlaps = np.eye(4, dtype=bool)
    overlaps[0, 3] = overlaps[3, 0] = True
    barred = np.array([[False] * 4] * 3 + [[True, False, False, False]])
    references = [sentences[0]] * 3 + [[*sentences[3], "z"]]
    assert choose_stock(2, sentences, overlaps, np.zeros(4), barred, [[], [], [], [(1, ["z"])]], references) == [0, 3]


def test_with_a_stock_no_other_normal_sentence_is_left():
    model, variables, inputs = subject("findings")
    studies = [Study(str(n), str(n), (), *REPORTS[0]) for n in range(4)]
    data = TrainingData(studies, {"train": np.arange(4)}, lambda _: inputs, LABELLER, ("findings",), CODEC)
    spec = dataclasses.replace(model.spec, config=dataclasses.replace(model.spec.config, normal_sentences=2))
    normal = with_stock(Wording(**variables["constants"]), spec, data).normal[:-1]  # the last resort stays
    left = [CODEC.decode(row)[0] for row in normal if row.any()]
    assert len(left) == 2 and all(sentence in REPORTS[0][0] for sentence in left)
