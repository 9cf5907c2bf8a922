import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmas_jax.text.language import detect_language
from cmas_jax.text.sentences import split_sentences

# Each | marks a cut, and each {...} a part that is dropped.
ENGLISH = [
    "Scar at the apex.|There is no effusion.",
    "{1. }Large heart.|{ 2. }Small effusion.",
    "{1.}Large heart.|{2.}Small effusion",
    "{1. }Large heart|{ 2. }Small effusion|{ 3) }No mass",
    "Chest:|{ (1) }Large heart|{ (2) }No mass",
    "A 1.5 cm nodule and a .5 cm cyst.| No mass.",
    "It measures 3 cm.| 2 views were taken.",
    "The tip is at rib 4.| The lungs are clear.",
    "Wedging of T12.|No mass.",
    "Normal XXXX.| XXXX are clear.|{ . }",
    "heart is normal .| lungs are clear .",
    "Scar vs. atelectasis, e.g. at the base.| Told Dr. Lee at 3 p.m. today.",
    "Phoned at 3 p.m.| No mass.",
    "Pneumonia?| No mass.",
    "? pneumonia at the base.",
    "Clear (as before.)| No mass...|{ ... }",
    "No effusion or\r\npneumothorax beside the\nSwan-Ganz catheter.",
    "Lt. basal scar.| Effusion on the Rt.| No mass.",
    "The C.T. ratio is high.| Get a C.T.| Soon.",
    "a 2 . 5 cm mass .| no scar .",
    "NO MASS\n|LARGE HEART\n|NO SCAR\nOR NODULE.",
    "THE LUNGS SHOW NO FOCAL AIRSPACE\nCONSOLIDATION.",
    "No effusion\n|Large heart\n\n|small nodule\n|{- }old fracture",
]
CHINESE = [
    "两肺纹理增多，心影不大。|未见气胸；|膈面光滑",
    "{1、}心影增大|{ 2、}右肺结节约1.5cm。|{3.}胸椎退变",
    "{①}心影增大；|{②}未见气胸！",
    "右第1、2肋骨骨折。|第3、4肋完整。",
    "心影增大\n|两肺纹理增多，\n右侧为著",
    "心影增大.|未见气胸.",
    "右上肺斑片影（结核？），建议复查。",
]


@pytest.mark.parametrize(
    ("marked", "language"), [(text, "en") for text in ENGLISH] + [(text, "zh") for text in CHINESE]
)
def test_reports_split_where_a_reader_would(marked, language):
    parts = (" ".join(part.split()) for part in re.sub(r"\{.*?\}", "", marked).split("|"))
    assert split_sentences(re.sub("[{|}]", "", marked), language) == [part for part in parts if part]


PIECES = st.sampled_from([*".!?;:,()-\n\r 。；，、？", "1.", "2)", "1.5", "Dr.", "XXXX", "No", "mass", "心影"])


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(PIECES | st.text(max_size=3), max_size=20).map("".join), st.sampled_from(["en", "zh"]))
def test_any_text_keeps_its_letters_in_order_in_tidy_sentences(text, language):
    sentences = split_sentences(text, language)
    assert [*filter(str.isalpha, "".join(sentences))] == [*filter(str.isalpha, text)]
    for sentence in sentences:
        assert any(map(str.isalnum, sentence))
        assert sentence == " ".join(sentence.split())


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        ([], "en"),
        (["No effusion.", "Seen by 王 today."], "en"),
        (["PICC置管术后 XXXX"], "zh"),
        (["", "心影不大"], "zh"),
    ],
)
def test_language_is_that_of_most_of_the_text(texts, language):
    assert detect_language(iter(texts)) == language
