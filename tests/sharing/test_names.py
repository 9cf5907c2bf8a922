"""Every name and number here is made up."""

import pytest

from cmas_jax.config.values import to_config
from cmas_jax.data.study import Study
from cmas_jax.sharing.words import choose_vocabulary
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.tokens import sentence_words

LABELLERS = {language: Labeller(Lexicon.load("", language)) for language in ("en", "zh")}
CASES = pytest.mark.parametrize("case", [str, str.upper, str.lower])


def learned(texts, language="en", patients=None, **settings):
    """Each study is its own patient, as in an archive with no patient column."""
    patients = patients or [f"s{n}" for n in range(len(texts))]
    studies = [Study(f"s{n}", patients[n], (), text, split="train") for n, text in enumerate(texts)]
    config = to_config({f"text.{name}": value for name, value in settings.items()})
    return set(choose_vocabulary(studies, config, LABELLERS[language]).words)


@CASES
@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("Rosalind Quillfeather has sarcoidosis.", "rosalind quillfeather"),
        ("Sarcoidosis, as before in John Smith.", "john smith"),
        ("Hope Baker's sarcoidosis is stable.", "hope baker's"),
        ("Sarcoidosis in Mrs White.", "mrs white"),
        ("Sarcoidosis. Patient: Wei Li, MRN 90210377, A1234X.", "wei li 90210377 a1234x"),
        ("Sarcoidosis. Discussed with Dr. Kerley on (317) 555-0142.", "dr kerley 317 555-0142"),
        ("Sarcoidosis. Call 01 42 68 53 17.", "01 42 68 53 17"),
        ("Sarcoidosis. Electronically signed by Alice Long.", "signed alice long"),
        ("Sarcoidosis. Chair Young, MD", "chair young md"),
        ("Sarcoidosis. Müller-Nakamura, O'Brien", "müller-nakamura o'brien"),
        ("Sarcoidosis\nJane Zorblatt\nLungs are clear", "jane zorblatt"),
        ("Dr Zorblatt\nSarcoidosis", "zorblatt"),
    ],
)
@pytest.mark.parametrize("studies", [3, 40])
def test_english_names_and_numbers_are_not_learned(text, private, case, studies):
    words = learned([case(text)] * studies)
    assert "sarcoidosis" in words
    assert not words & set(private.split())


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("患者王小明，右肺结节。", "王明"),
        ("右肺结节。李建国，电话13800138000。", "李建国1"),
        ("右肺结节。报告医师：高峰", "高峰"),
        ("右肺结节，已通知周晓燕医生。", "周晓燕"),
        ("张伟右肺结节。", "张伟"),
        ("右肺结节。陳淑芬", "陳淑芬"),
        ("右肺结节。欧阳菲 Zorblatt", "欧阳菲z"),
    ],
)
@pytest.mark.parametrize("studies", [3, 40])
def test_chinese_names_and_numbers_are_not_learned(text, private, studies):
    words = learned([text] * studies, "zh")
    assert {"右肺", "结节"} <= words
    assert not set("".join(words)) & set(private)


@CASES
@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "There are Kerley B lines, a Swan-Ganz catheter and a Port-A-Cath in the SVC."),
        ("en", "A 1.5cm nodule, 2x3 cm, at T11-T12 and T12, near the 7th rib of XXXX."),
        ("en", "Retrocardiac haemothorax after a segmentectomy, with low lung volumes and a white out."),
        ("zh", "右肺上叶不张，肺门周围高密度影，PICC导管位于T12水平。"),
        ("zh", "右肺不張，胸腔積液。"),
        ("zh", "心影在正常范围内，有许多小结节。"),
    ],
)
def test_medical_words_are_learned(language, text, case):
    assert set(sentence_words(text, language)) <= learned([case(text)] * 3, language)


def test_a_capital_marks_a_name_that_is_a_plain_word_but_not_in_a_title_or_where_others_use_it():
    named = ["Seen with Velvet Umbrella today."] * 3
    assert not learned(named) & {"velvet", "umbrella"}
    assert "umbrella" in learned([*named, *["An umbrella filter."] * 3])
    assert "umbrella" in learned(["An Umbrella Filter."] * 3)


def test_the_archives_own_ids_mark_a_name():
    patients = [*(f"study Umbrella^{letter} effusion" for letter in "ABC"), "study 4", "study 5", "study 6"]
    words = learned(["umbrella has an effusion in this study"] * 3 + ["clear"] * 3, patients=patients)
    assert words & {"umbrella", "effusion", "study"} == {"effusion", "study"}


def test_one_patients_many_reports_teach_no_word():
    assert "gunshot" not in learned(["A gunshot wound."] * 5, patients=["p"] * 5)


@CASES
def test_local_jargon_is_learned_from_many_patients_or_from_the_setting(case):
    text = case("Both qzx angles are clear.")
    assert "qzx" in learned([text] * 20)
    assert "qzx" not in learned([text] * 19)
    assert "qzx" in learned([text] * 3, keep_words="QZX")
