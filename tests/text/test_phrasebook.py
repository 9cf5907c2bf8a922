from types import SimpleNamespace

import pytest

from cmas_jax.best.phrasebook import Phrasebook
from cmas_jax.config.schema import TextConfig
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.places import Mention
from cmas_jax.text.tokens import sentence_words, write_sentence


def book(language="en"):
    knows_every_word = SimpleNamespace(encode=lambda words: [9] * len(words))
    return Phrasebook(
        SectionCodec(knows_every_word, Labeller(Lexicon.load("", language)), TextConfig()), "findings", 16
    )


def stated(text, language="en", patients="ab"):
    learned = book(language).abnormal((who, text) for who in patients)
    return {write_sentence(words, language): mention for mention, own in learned.items() for words in own}


def test_a_finding_loses_its_size_and_can_be_said_of_either_side_or_of_none():
    assert stated("There is a small left pleural effusion.") == {
        "There is a left pleural effusion.": Mention("effusion", "left", None),
        "There is a right pleural effusion.": Mention("effusion", "right", None),
        "There is a pleural effusion.": Mention("effusion", None, None),
    }
    assert "There is an opacity in the right base." in stated("There is a stable opacity in the left base.")
    assert stated("心影正常，左侧有少量胸腔积液。", "zh")["右侧有胸腔积液。"] == Mention("effusion", "right", None)


@pytest.mark.parametrize(
    "text",
    [
        "There is a 5 mm nodule.",
        "Cardiomegaly is unchanged.",
        "The effusion is small.",
        "The effusion has improved.",
        "There is XXXX atelectasis.",
        "Possible pneumonia.",
        "Cardiomegaly without effusion.",
        "Atelectasis and effusion.",
        "Left subclavian catheter tip in the atrium.",
    ],
)
def test_what_the_reader_cannot_know_is_never_a_phrase(text):
    assert stated(text) == {}


def test_a_sentence_of_one_patient_is_not_kept_and_no_lobe_is_invented():
    assert stated("Left pleural effusion.", patients="aa") == {}
    assert "Left middle lobe atelectasis." not in stated("Right middle lobe atelectasis.")


def test_normal_sentences_say_that_something_is_normal_today():
    text = "The lungs are clear. Heart size is stable and normal. Two views. XXXX are normal. No left effusion. Edema."
    kept = book().normal([("a", text), ("b", text), ("c", "No pneumothorax.")], 10)
    assert [write_sentence(words, "en") for words in kept] == ["The lungs are clear."]


def test_a_normal_sentence_knows_what_it_denies_and_what_it_would_repeat():
    texts = ("Bony structures are intact.", "No acute osseous abnormality.", "No pneumothorax.")
    own, sentences = book(), [tuple(sentence_words(text, "en")) for text in texts]
    assert ["degenerative_change" in own.denied(words) for words in sentences] == [True, False, False]
    assert own.overlaps(sentences).tolist() == [[True, True, False], [True, True, False], [False, False, True]]


@pytest.mark.parametrize(
    ("language", "text", "denies"),
    [
        ("en", "No significant abnormality.", True),
        ("en", "Normal chest.", True),
        ("en", "No acute disease.", False),
        ("zh", "没有任何明显的异常。", True),
        ("zh", "没有急性异常。", False),
    ],
)
def test_an_all_clear_denies_even_an_incidental_finding(language, text, denies):
    assert ("granuloma" in book(language).denied(tuple(sentence_words(text, language)))) == denies
