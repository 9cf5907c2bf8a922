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
    "右上肺结节，左侧胸腔积液。": "nodule right upper, effusion left",
    "兩下肺斑片影，考慮肺炎。": "opacity bilateral lower, pneumonia bilateral lower",
    "结节直径2厘米左右。": "nodule",
}


@pytest.mark.parametrize(("sentence", "expected"), CASES.items(), ids=range(len(CASES)))
def test_each_mention_has_its_own_place(labellers, sentence, expected):
    mentions = labellers[detect_language([sentence])].mentions(sentence)
    assert ", ".join(" ".join(filter(None, mention)) for mention in mentions) == expected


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
