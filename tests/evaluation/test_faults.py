import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmas_jax.config.schema import TextConfig
from cmas_jax.data.readers.layouts import read_layout
from cmas_jax.inference.cleaning import Cleaner
from cmas_jax.metrics.faults import fault_rates
from cmas_jax.models.interface import Generation, Reports
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.faults import Contradictions, is_garbled
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.language import detect_language
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.tokens import sentence_words
from cmas_jax.text.vocabulary import Vocabulary

FINDERS = {language: Contradictions(Lexicon.load("", language)) for language in ("en", "zh")}
LABELLER = Labeller(Lexicon.load("", "en"))


@pytest.mark.parametrize(
    ("denial", "assertion"),
    [
        ("No pleural effusion.", "Small effusion."),
        ("No left effusion.", "There is a left effusion."),
        ("No large effusion or pneumothorax.", "A right pneumothorax is present."),
        ("A pneumothorax is not seen.", "Possible apical pneumothorax."),
        ("The heart size is normal.", "Mild cardiomegaly."),
        ("The heart is not enlarged.", "The heart is enlarged."),
        ("The lungs are clear.", "There is a right lower lobe opacity."),
        ("Both lungs are clear.", "A nodule lies in the left lung."),
        ("No effusion or focal air space opacity.", "Left basilar airspace disease."),
        ("未見胸腔積液。", "右側胸腔積液。"),
        ("未见胸腔积液。", "右侧少量胸腔积液。"),
        ("心影大小正常。", "心影增大。"),
        ("双肺野清晰。", "左下肺见斑片影。"),
        ("左侧未见气胸。", "左侧气胸。"),
    ],
)
def test_the_denial_is_dropped_wherever_it_stands(denial, assertion):
    finder = FINDERS[detect_language([denial])]
    assert finder.to_drop([denial, assertion], "findings") == [0]
    assert finder.to_drop([assertion, denial], "findings") == [1]


@pytest.mark.parametrize(
    "sentences",
    [
        ("No left effusion.", "There is a right effusion."),
        ("No left effusion.", "Right effusion with left atelectasis."),
        ("The lungs are otherwise clear.", "There is a right lower lobe opacity."),
        ("The left lung is clear.", "There is a right lung mass."),
        ("The lungs are clear of infiltrate.", "There is a nodule."),
        ("The lungs are clear.", "There is a calcified nodule."),
        ("No large effusion or pneumothorax.", "Small effusion."),
        ("No pericardial effusion.", "Small pleural effusion."),
        ("Focal airspace opacity.", "Airspace disease."),
        ("No new airspace opacity.", "Stable airspace disease."),
        ("No acute fracture.", "There is a healed fracture."),
        ("The chest tube was removed.", "There is a pacemaker."),
        ("The heart is at the upper limit of normal.", "Borderline cardiomegaly."),
        ("左侧未见胸腔积液。", "右侧胸腔积液。"),
        ("余肺野清晰。", "右上肺见结节。"),
        ("未见大量胸腔积液。", "少量胸腔积液。"),
    ],
)
def test_sentences_that_agree_are_not_flagged(sentences):
    finder = FINDERS[detect_language(sentences)]
    assert fault_rates({"findings": [" ".join(sentences)]}, "findings", finder)["contradiction"] == 0
    assert finder.to_drop(sentences, "findings") == []


@pytest.mark.parametrize(
    ("sentences", "restated"),
    [
        (["The heart is enlarged.", "Stable cardiomegaly.", "Cardiomegaly is unchanged."], [1, 2]),
        (["No pleural effusion or pneumothorax.", "No pneumothorax."], [1]),
        (["No effusion.", "No pneumothorax.", "There is no pneumothorax or pleural effusion."], [2]),
        (["Heart size is normal.", "The cardiac silhouette is within normal limits."], [1]),
        (["Small left effusion.", "There is a pleural effusion."], [1]),
        (["No acute bony abnormality.", "No acute osseous findings."], [1]),
        (["心影增大。", "心脏轻度扩大。"], [1]),
        (["未见胸腔积液及气胸。", "无气胸。"], [1]),
        (["Left effusion.", "Right effusion."], []),
        (["Effusion.", "Left effusion."], []),
        (["No left effusion.", "No effusion."], []),
        (["No large effusion.", "No effusion."], []),
        (["No effusion.", "Effusion."], []),
        (["Cardiomegaly.", "Cardiomegaly with edema."], []),
        (["No pneumothorax.", "No pneumothorax or effusion."], []),
        (["A right upper lobe nodule.", "A right lower lobe nodule."], []),
        (["A pacemaker.", "A catheter."], []),
        (["The lungs are clear.", "No consolidation."], []),
        (["Heart size is normal.", "The heart and mediastinum are normal."], []),
        (["The trachea is not midline.", "The trachea is midline."], []),
        (["左侧胸腔积液。", "右侧胸腔积液。"], []),
    ],
)
def test_a_sentence_that_adds_nothing_is_restated(sentences, restated):
    assert FINDERS[detect_language(sentences)].restated(sentences, "findings") == restated


@pytest.mark.parametrize(
    ("sentence", "garbled"),
    [
        ("13 ill-defined opacity.", True),
        ("The xxxx are clear.", True),
        ("As on ___.", True),
        ("No acute 2.", True),
        ("No pleural effusion pleural effusion.", True),
        ("There is scarring in the.", True),
        ("右肺13结节。", True),
        ("XXXX清晰。", True),
        ("A 1.3 x 2 cm opacity lies at T12.", False),
        ("Fractures of ribs 5, 6 and 7.", False),
        ("There are 2 calcified nodules.", False),
        ("Repeat in 4-6 weeks.", False),
        ("右侧第5、6肋骨骨折，结节约1.5cm。", False),
    ],
)
def test_garbled_sentences(sentence, garbled):
    language = "zh" if sentence.endswith("。") else "en"
    assert is_garbled(sentence, language) == garbled
    assert fault_rates({"findings": [sentence]}, "findings", FINDERS[language])["garbled_text"] == garbled


@pytest.mark.parametrize(
    ("text", "ruled_out", "open_"),
    [
        ("No effusion or pneumothorax.", "effusion pneumothorax", "opacity"),
        ("No large effusion. No definite focal opacity.", "effusion opacity", "pneumothorax"),
        ("The heart size is normal. The lungs are grossly clear.", "cardiomegaly opacity scarring", "effusion"),
        ("A left nodule. The lungs are otherwise clear.", "opacity", "nodule"),
        ("No acute cardiopulmonary abnormality.", "effusion pneumothorax", "cardiomegaly scoliosis"),
        ("No left effusion. Possible right effusion.", "", "effusion"),
        ("Evaluation for pneumothorax is limited.", "", "pneumothorax"),
        ("心影大小正常，双肺野清晰。未见气胸。", "cardiomegaly opacity pneumothorax", "effusion"),
    ],
)
def test_what_a_report_rules_out(text, ruled_out, open_):
    found = FINDERS[detect_language([text])].ruled_out(text, "findings")
    assert found >= set(ruled_out.split()) and found.isdisjoint(open_.split())


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("The lungs are clear. Emphysema.", "clear_lungs_with_finding"),
        ("There is basilar scarring. The lungs are grossly clear.", "clear_lungs_with_finding"),
        ("双肺野清晰。右下肺见条索影。", "clear_lungs_with_finding"),
        ("Low lung volumes. The lungs are hyperexpanded.", "opposite_findings"),
        ("肺容积减小。双肺过度充气。", "opposite_findings"),
        ("Right basilar opacity. Possible atelectasis.", "shadow_named_twice"),
        ("Bilateral airspace disease. There is a left infiltrate.", "shadow_named_twice"),
        ("右下肺见斑片影。右下肺不张。", "shadow_named_twice"),
        ("Basilar scarring. The lungs are otherwise clear.", None),
        ("The left lung is clear. Right apical scarring.", None),
        ("The lungs are clear. A calcified granuloma. Cardiomegaly.", None),
        ("Right basilar opacity, which may be atelectasis or infiltrate.", None),
        ("Right basilar opacity. This may be atelectasis.", None),
        ("Right basilar opacity. Left basilar atelectasis.", None),
        ("Right upper lobe opacity. Right lower lobe atelectasis.", None),
        ("右下肺见斑片影，可能为肺不张或浸润。", None),
    ],
)
def test_findings_that_a_radiologist_would_not_put_together(text, fault):
    rates = fault_rates({"findings": [text]}, "findings", FINDERS[detect_language([text])])
    kinds = ("clear_lungs_with_finding", "opposite_findings", "shadow_named_twice")
    assert [kind for kind in kinds if rates[kind]] == [fault] * bool(fault)


def test_each_fault_is_a_share_of_reports():
    reports = {
        "findings": ["Small effusion.", "No pneumothorax.", "Cardiomegaly.", "A mass."],
        "impression": ["No acute disease.", "Pneumothorax. Pneumothorax.", "Stable <unk>.", "A mass. No mass."],
    }
    assert fault_rates(reports, "impression", FINDERS["en"]) == {
        "unknown_word": 0.25,
        "repeated_sentence": 0.25,
        "restated_sentence": 0.25,
        "garbled_text": 0,
        "contradiction": 0.25,
        "clear_lungs_with_finding": 0,
        "opposite_findings": 0,
        "shadow_named_twice": 0,
        "contradicts_findings": 0.75,
        "side_conflict": 0,
    }


@pytest.mark.parametrize(
    ("findings", "impression", "conflicts"),
    [
        ("Left effusion. The right effusion is small.", "Effusion.", [1, 0]),
        ("Left effusion.", "Right effusion.", [0, 1]),
        ("Left effusion.", "Bilateral effusions.", [0, 1]),
        ("Effusion.", "Left effusion. Right effusion.", [0, 1]),
        ("左侧胸腔积液。", "右侧胸腔积液。", [0, 1]),
        ("Left and right effusions.", "Bilateral effusions.", [0, 0]),
        ("Left effusion. No right effusion. A right mass.", "Effusion.", [0, 0]),
        ("Left pacemaker. Right catheter.", "Left pacemaker.", [0, 0]),
    ],
)
def test_a_finding_on_two_sides_is_a_conflict_that_cleaning_leaves(findings, impression, conflicts):
    finder, reports = FINDERS[detect_language([findings])], {"findings": [findings], "impression": [impression]}
    assert [fault_rates(reports, section, finder)["side_conflict"] for section in reports] == conflicts
    assert finder.to_drop([findings, impression], "findings") == []


SENTENCES = ["No effusion.", "Small effusion.", "The lungs are clear.", "A mass, with no effusion.", "Bones intact."]
CODEC = SectionCodec(
    Vocabulary.build([sentence_words(sentence, "en") for sentence in SENTENCES], 1),
    LABELLER,
    TextConfig(max_sentences=6, max_tokens=48),
)
CLEAN = Cleaner("contradictions", CODEC, "findings")


def generation_of(sentences, maps=6):
    """One study's second candidate. Sentence n has the log-probability -n - 1, and attention of n + 1."""
    encoded = [CODEC.encode(text, "findings") for text in ("Bones intact.", " ".join(sentences))]
    numbers = np.where(np.arange(7) <= len(sentences), np.arange(1.0, 8), 0)
    reports = Reports(np.array([[e.tokens for e in encoded]]), np.array([[e.actions for e in encoded]]))
    return Generation(reports, np.tile(-numbers, (1, 2, 1)), np.tile(numbers[:maps, None], (1, 2, 1, 4)))


@pytest.mark.parametrize(("maps", "attended"), [(6, [2, 3]), (1, [1])])
def test_a_sentence_leaves_every_array_together(maps, attended):
    sentences = ["No effusion.", "Bones intact.", "Small effusion.", "Bones intact."]
    original = generation_of(sentences, maps)
    cleaned, _ = CLEAN(original)
    np.testing.assert_equal(tuple(cleaned.reports), tuple(generation_of(sentences[1:3]).reports))
    assert cleaned.log_probs[0, 1].tolist() == [-2, -3, -5, 0, 0, 0, 0]
    assert cleaned.attention[0, 1, :2, 0].tolist() == attended
    np.testing.assert_equal(cleaned.log_probs[0, 0], original.log_probs[0, 0])


@pytest.mark.parametrize(("level", "kept"), [("off", [0, 1, 1, 5, 6]), ("contradictions", [1, 5, 6]), ("all", [1])])
def test_each_level_removes_its_own_faults(level, kept):
    sentences = [*SENTENCES, "Effusion.", "The the."]
    cleaned, _ = Cleaner(level, CODEC, "findings")(generation_of([sentences[n] for n in (0, 1, 1, 5, 6)]))
    assert CODEC.decode(cleaned.reports.tokens[0, 1]) == [sentences[n] for n in kept]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(SENTENCES), max_size=6))
def test_cleaning_loses_no_finding_and_a_second_pass_changes_nothing(sentences):
    cleaned, _ = CLEAN(generation_of(sentences))
    kept = CODEC.decode(cleaned.reports.tokens[0, 1])
    assert LABELLER.label(" ".join(kept)).terms == LABELLER.label(" ".join(sentences)).terms
    assert CODEC.decode(CLEAN(cleaned)[0].reports.tokens[0, 1]) == kept


@pytest.mark.skipif("CMAS_JAX_TEST_DATA" not in os.environ, reason="needs IU X-Ray's reports")
def test_few_real_reports_are_flagged(tmp_path):
    path = Path(os.environ["CMAS_JAX_TEST_DATA"]) / "iu_xray" / "NLMCXR_reports.tgz"
    studies = [study for study in read_layout(path, tmp_path, "", tmp_path)[0].studies if study.findings]
    reports = {section: [study.text(section) for study in studies] for section in ("findings", "impression")}
    rates = fault_rates(reports, "findings", FINDERS["en"])
    for fault in ("contradiction", "clear_lungs_with_finding", "opposite_findings", "shadow_named_twice"):
        assert 0 < rates[fault] < 0.02
    assert 0 < fault_rates(reports, "impression", FINDERS["en"])["contradicts_findings"] < 0.025
