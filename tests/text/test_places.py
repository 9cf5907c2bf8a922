"""The sentences here are made up, and model-labelled."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmas_jax.text.language import detect_language

CASES = {
    "A nodule lies in the left apex.": "nodule left upper",
    "Left effusion and right upper lobe mass.": "effusion left, mass right upper",
    "Effusion on the left and pneumothorax on the right.": "effusion left, pneumothorax right",
    "Left effusion without right pneumothorax.": "effusion left",
    "No left pneumothorax, small effusion.": "effusion",
    "Effusions, right greater than left.": "effusion bilateral",
    "A left nodule and right and left effusions.": "nodule left, effusion bilateral",
    "Scarring and atelectasis at the lung bases.": "scarring bilateral lower, atelectasis bilateral lower",
    "Lingular opacity, which may be pneumonia.": "opacity left middle, pneumonia left middle",
    "Opacity in the right middle and lower lobes.": "opacity right",
    "Cardiomegaly with a left effusion.": "cardiomegaly, effusion left",
    "Left pacemaker with its tip in the right atrium.": "device left, device",
    "Degenerative changes of the lower thoracic spine.": "degenerative_change",
    "Rt. basal atelectasis and Lt effusion.": "atelectasis right lower, effusion left",
    "B/L mid zone opacities.": "opacity bilateral middle",
    "Effusion, L>R.": "effusion bilateral",
    "Right pneumothorax pushes the trachea to the left.": "pneumothorax right",
    "Right effusion with left mediastinal shift.": "effusion right",
    "The left lung is clear, but there is a nodule in the right.": "nodule right",
    "Possible right basilar opacity, which may be atelectasis or infiltrate.": (
        "opacity right lower, atelectasis right lower, infiltrate right lower"
    ),
    "Left apical opacity, tuberculosis cannot be excluded.": "opacity left upper, tuberculosis left upper",
    "右下肺可能有阴影，不除外肺炎。": "opacity right lower, pneumonia right lower",
    "左侧胸腔积液，纵隔向右移位。": "effusion left",
    "右上肺结节，左侧胸腔积液。": "nodule right upper, effusion left",
    "兩下肺斑片影，考慮肺炎。": "opacity bilateral lower, pneumonia bilateral lower",
    "结节直径2厘米左右。": "nodule",
}


@pytest.mark.parametrize(("sentence", "expected"), CASES.items(), ids=range(len(CASES)))
def test_each_mention_has_its_own_place(labellers, sentence, expected):
    mentions = labellers[detect_language([sentence])].mentions(sentence)
    assert ", ".join(" ".join(filter(None, mention)) for mention in mentions) == expected


def test_a_place_reaches_along_a_list_as_long_as_a_report_may_be(labellers):
    mentions = labellers["en"].mentions("effusion and " * 1500 + "scarring at the left base")
    assert mentions == [("effusion", "left", "lower"), ("scarring", "left", "lower")]


WORDS = [
    "left",
    "no",
    "and",
    ",",
    "but",
    "with",
    "effusion",
    "heart",
    "enlarged",
    "lung",
    "pleural",
    "fluid",
    "in",
    ":",
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*WORDS, "mass", "subcutaneous emphysema", "air", "scar"]), min_size=1, max_size=14))
def test_mentions_name_exactly_the_asserted_terms(labellers, words):
    for sentence in labellers["en"].label(" ".join(words)).sentences:
        assert {mention.term for mention in labellers["en"].mentions(sentence.text)} == sentence.terms
