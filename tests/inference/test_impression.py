"""An Impression is held to its Findings. The rules read text alone, so most cases need no model."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cmas_jax
from cmas_jax.config.loading import load_config, packaged_configs
from cmas_jax.config.schema import TextConfig
from cmas_jax.data.phantoms import LEFT, choose_findings, write_report
from cmas_jax.inference.cleaning import Cleaner
from cmas_jax.inference.decoder import Candidates
from cmas_jax.models.interface import Generation, Reports
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.language import detect_language
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import sentence_words
from cmas_jax.text.vocabulary import Vocabulary
from tests.text.term_examples import EXAMPLES

ALL_CLEARS = {
    "en": ["No acute cardiopulmonary abnormality.", "Normal chest.", "Stable chest.", "Otherwise no acute process."],
    "zh": ["心肺未见明显异常。", "未见活动性病变。", "没有急性心肺疾病。"],
}
NORMAL = {
    "en": ["The heart size is normal.", "The lungs are clear.", "No effusion or pneumothorax.", "Bones intact."],
    "zh": ["心影大小正常。", "双肺野清晰。", "未见胸腔积液或气胸。", "纵隔居中。"],
}
# Written out here, so that no acute term can be called chronic unnoticed.
CHRONIC = {
    *("aortic_tortuosity", "atherosclerosis", "bronchiectasis", "calcification", "cardiomegaly", "deformity"),
    *("degenerative_change", "device", "diaphragm_elevation", "emphysema", "granuloma", "hernia", "hyperinflation"),
    *("hypoinflation", "kyphosis", "osteopenia", "pleural_thickening", "scarring", "scoliosis", "surgical_change"),
}
ALL_CLEAR = ALL_CLEARS["en"][0]
UNREAD = "The model could not read all of the Findings, so see them in full."


class Model:
    """Writes what it is told to. It knows the words of `texts`."""

    def __init__(self, language, texts, level="all", **limits):
        words = [sentence_words(text, language) for text in texts]
        self.codec = SectionCodec(Vocabulary.build(words, 1), labeller_of(language), TextConfig(**limits))
        self.clean = Cleaner(level, self.codec, "impression")

    def concludes(self, impression, findings, typed=False):
        encoded = self.codec.encode(impression, "impression")
        reports = Reports(encoded.tokens[None, None], encoded.actions[None, None])
        generation, added = self.clean(Generation(reports, np.zeros(reports.actions.shape)), [findings], typed)
        return Candidates(generation, np.zeros((1, 1)), added).texts(self.codec)[0]


@functools.cache
def labeller_of(language):
    return Labeller(Lexicon.load("", language))


def concluded(impression, findings, typed=False, **options):
    language = detect_language([impression or findings])
    return Model(language, [impression, findings], **options).concludes(impression, findings, typed)


@pytest.mark.parametrize(
    ("findings", "impression", "expected"),
    [
        ("Heart normal. A mass lies in the left lung.", ALL_CLEAR, "A mass lies in the left lung."),
        ("Mild cardiomegaly. Bones intact.", "Heart size is normal.", "Mild cardiomegaly."),
        ("Scoliosis. The lungs are clear.", "Normal chest.", "Scoliosis."),
        ("No effusion. Bones intact.", "Left effusion.", "No effusion."),
        ("The bones are intact.", "Rib fracture.", "The bones are intact."),
        ("Heart normal. A nodule.", "Cardiomegaly. Nodule.", "Nodule."),
        ("There is a left effusion.", "Right effusion.", "There is a left effusion."),
        ("There is a small nodule.", "Large nodule.", "There is a small nodule."),
        ("Cardiomegaly. Left effusion.", "Cardiomegaly without acute disease.", "Cardiomegaly. Left effusion."),
        ("Left effusion.", "No definite effusion.", "Left effusion."),
        ("Bilateral effusions.", "Left effusion. No right effusion.", "Bilateral effusions."),
        ("An old fracture and a nodule.", ALL_CLEAR, "An old fracture and a nodule."),
        ("A nodule, larger than on the prior study.", ALL_CLEAR, "A nodule, larger than on the prior study."),
        ("Stable pneumothorax.", ALL_CLEAR, "Stable pneumothorax."),
        ("Possible pneumonia.", "", "Possible pneumonia."),
        ("The lungs are clear. There is a mass.", "Mass.", "Mass."),
        ("右侧气胸；心影正常。", "心肺未见明显异常。", "右侧气胸。"),
        ("左侧胸腔积液。", "右侧胸腔积液。", "左侧胸腔积液。"),
    ],
)
def test_the_findings_take_the_place_of_what_contradicts_them(findings, impression, expected):
    assert concluded(impression, findings) == expected
    assert concluded(impression, findings, level="off") == impression


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(
    ("findings", "impression"),
    [
        ("Heart size is normal. No focal consolidation, effusion or pneumothorax. No acute bony injury.", ALL_CLEAR),
        ("Mild cardiomegaly. Old healed rib fracture. A calcified nodule in the left lung.", ALL_CLEAR),
        ("A small left effusion. No pneumothorax.", "Effusion."),
        ("Left and right effusions.", "Bilateral effusions."),
        ("两肺纹理清晰，未见实质性病变，肺门不大，膈面光滑。", "心肺未见明显异常。"),
    ],
)
def test_an_impression_that_agrees_is_left_alone(findings, impression, typed):
    assert concluded(impression, findings, typed) == impression


@pytest.mark.parametrize(
    ("findings", "impression"),
    [
        ("No effusion. Possible right basilar opacity, which may be atelectasis or infiltrate.", None),
        ("Right opacity, which may be atelectasis. No pneumothorax.", "Right opacity, which may be atelectasis."),
        ("There may be a left effusion. Cardiomegaly.", "Possible left effusion. Cardiomegaly."),
        ("Left opacity.", "Pneumonia cannot be excluded."),
        ("右下肺见斑片影，可能为肺不张或浸润。", None),
        ("左侧胸腔积液不除外。", "无法排除左侧胸腔积液。"),
    ],
)
def test_a_hedged_impression_is_left_alone(findings, impression):
    impression = impression or findings.removeprefix("No effusion. ")
    assert concluded(impression, findings) == impression


@pytest.mark.parametrize(
    "typed",
    [
        "The trachea is pushed to the left.",
        "The lungs are not clear.",
        "No lung markings at the right apex.",
        "The left lung is not seen, no effusion.",
        "No pneumothorax, air in the chest wall.",
        "No effusion large pneumothorax.",
        "Cardiomegaly with a bulging contour.",
        "Épanchement pleural droit.",
        "右侧气胸。",
    ],
)
def test_a_typed_sentence_that_is_not_understood_is_quoted(typed):
    assert concluded(ALL_CLEAR, f"Bones intact. {typed}", typed=True) in (typed, f"{typed} {UNREAD}")


def test_typed_findings_that_the_model_cannot_read_get_no_all_clear():
    findings = " ".join(NORMAL["en"])
    assert concluded(ALL_CLEAR, findings, typed=True) == ALL_CLEAR
    assert concluded(ALL_CLEAR, findings, typed=True, max_sentences=3) == UNREAD
    assert Model("en", [ALL_CLEAR]).concludes(ALL_CLEAR, findings, typed=True) == UNREAD


def test_an_acute_finding_that_was_typed_is_never_left_out():
    assert concluded("Cardiomegaly.", "Cardiomegaly. free air", typed=True) == "Free air. Cardiomegaly."


@functools.cache
def fluent_model(language):
    """It knows every word, so that no all-clear is lost for want of one."""
    return Model(language, [*ALL_CLEARS[language], *NORMAL[language], *EXAMPLES[language].values()])


@pytest.mark.parametrize("language", ["en", "zh"])
@settings(derandomize=True, max_examples=10, deadline=None)
@given(data=st.data())
def test_no_acute_term_gets_an_all_clear(language, data):
    all_clear = data.draw(st.sampled_from(ALL_CLEARS[language]))
    before, after = (data.draw(st.lists(st.sampled_from(NORMAL[language]), max_size=2)) for _ in range(2))
    typed, labeller = data.draw(st.booleans()), labeller_of(language)
    for term in labeller.lexicon.terms:
        findings = "\n".join([*before, EXAMPLES[language][term], *after])
        impression = fluent_model(language).concludes(all_clear, findings, typed)
        assert impression
        if term not in CHRONIC:
            assert all_clear not in impression and term in labeller.label(impression).terms


def test_shipped_configs_clean():
    assert {load_config(name, {}, None).decode.clean for name in packaged_configs()} == {"all"}


@pytest.mark.parametrize("level", ["all", "contradictions"])
@pytest.mark.parametrize("language", ["en", "zh"])
def test_no_phantoms_impression_contradicts_another_phantoms_findings(language, level):
    """This is the worst that a model can do on the phantoms. What was drawn in each one is the oracle."""
    random, labeller = np.random.default_rng(0), labeller_of(language)
    drawn = [choose_findings(random) for _ in range(200)]
    reports = [write_report(own, language, random) for own in drawn]
    model = Model(language, [text for report in reports for text in report], level)
    for truth, (findings, own), (_, other) in zip(drawn, reports, reversed(reports), strict=True):
        assert model.concludes(own, findings) == own
        impression = model.concludes(other, findings)
        mentions = labeller.all_mentions(impression)
        assert impression and (mentions or not truth.keys() - CHRONIC)
        assert "cardiomegaly" in truth or "cardiomegaly" not in labeller.label(impression).terms
        for term, side, _ in mentions:
            if side and term in truth:
                assert side == ("left" if truth[term].side == LEFT else "right")


def test_a_run_quotes_typed_words_that_it_does_not_know(trained_run, images):
    predictor = cmas_jax.load(trained_run)
    (report,) = predictor.generate(images[0], findings="a 5 cm mass in the left upper lobe", details=True)
    sentences = [sentence for sentence in report["sentences"] if sentence["section"] == "impression"]
    quoted = "A 5 cm mass in the left upper lobe."
    assert sentences[0] == {"section": "impression", "text": quoted, "writer": "rule", "confidence": None}
    assert [sentence["text"] for sentence in sentences] == split_sentences(report["impression"], "en")
    assert [candidate["text"] for candidate in report["candidates"]] == [report["impression"]]
