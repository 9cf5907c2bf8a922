import json

import numpy as np
import pytest

from cmas_jax.config.schema import TextConfig
from cmas_jax.errors import InputError
from cmas_jax.text.encoding import ABNORMAL, NORMAL, STOP, SectionCodec
from cmas_jax.text.vocabulary import BOS, END, EOS, PAD, SPECIAL_TOKENS, UNK, Vocabulary

WORDS = ("no", "mass", "small", "effusion", "or", "edema", ",")
NO, MASS, SMALL, EFFUSION = range(5, 9)


@pytest.fixture
def codec(labellers):
    return lambda **limits: SectionCodec(Vocabulary((*SPECIAL_TOKENS, *WORDS)), labellers["en"], TextConfig(**limits))


def test_the_vocabulary_drops_rare_words_and_keeps_old_ids_when_extended():
    vocabulary = Vocabulary.build([["b", "a", "c", "<unk>"], ["c", "a", "b", "c", "rare", "<unk>"]], min_count=2)
    assert vocabulary.words == (*SPECIAL_TOKENS, "c", "a", "b")
    assert vocabulary.encode(["a", "rare", "<eos>"]) == [6, UNK, UNK]
    extended = vocabulary.extended([["new"] * 9, ["b", "b", "rare"]], min_count=2)
    assert extended.words == (*vocabulary.words, "new")
    assert extended.decode(np.array([6, len(extended) - 1])) == ["a", "new"]
    assert Vocabulary.from_json(json.loads(json.dumps(extended.to_json()))) == extended


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"version": 2, "words": []}, "version 2"),
        ({"version": 1, "words": ["a"]}, "damaged"),
        ({"version": 1, "words": [*SPECIAL_TOKENS, "a", "a"]}, "damaged"),
        ([], "damaged"),
    ],
)
def test_a_stored_vocabulary_is_checked(value, message):
    with pytest.raises(InputError, match=message):
        Vocabulary.from_json(value)


def test_a_section_becomes_tokens_and_writers(codec):
    section = codec(max_tokens=9, max_sentences=3).encode("No mass. Small left effusion.", "findings")
    assert section.tokens.tolist() == [NO, MASS, EOS, SMALL, UNK, EFFUSION, EOS, PAD, PAD]
    assert section.actions.tolist() == [NORMAL, ABNORMAL, STOP]
    assert section.tokens.dtype == section.actions.dtype == np.int32
    assert (section.split_sentences, section.cut_words) == (0, 0)


def test_an_empty_section_is_an_immediate_stop(codec):
    section = codec().encode(" . ", "impression")
    assert set(section.tokens) == {PAD}
    assert set(section.actions) == {STOP}


def test_a_long_sentence_is_split_at_a_comma_and_keeps_its_writer(codec):
    section = codec(max_words=4).encode("No mass, small effusion or edema.", "findings")
    assert codec().decode(section.tokens) == ["No mass.", "Small effusion or edema."]
    assert section.actions[:3].tolist() == [NORMAL, NORMAL, STOP]
    assert (section.split_sentences, section.cut_words) == (1, 0)


@pytest.mark.parametrize("limits", [{"max_tokens": 6}, {"max_sentences": 1}])
def test_excess_is_cut_at_a_sentence_end_and_counted(codec, limits):
    section = codec(**limits).encode("No mass. No small effusion. Edema.", "findings")
    assert codec().decode(section.tokens) == ["No mass."]
    assert np.count_nonzero(section.actions) == 1
    assert section.cut_words == 4


def test_a_first_sentence_longer_than_the_section_is_not_lost_whole(codec):
    section = codec(max_tokens=4).encode("No mass or edema or effusion.", "findings")
    assert codec().decode(section.tokens) == ["No mass or."]
    assert section.cut_words == 3


def test_decoding_gives_one_sentence_for_each_end(codec):
    assert codec().decode([BOS, NO, UNK, EOS, EOS, MASS, EOS, END, SMALL, PAD]) == ["No <unk>.", "", "Mass."]


def test_training_skips_a_sentence_of_unknown_words_unless_it_asserts_a_finding(codec):
    text = "No mass. Signed by Dr Quill. Loculated subpulmonic effusion."
    assert codec().encode(text, "findings", learning=True).actions[:3].tolist() == [NORMAL, ABNORMAL, STOP]
    assert codec().encode(text, "findings").actions[:3].tolist() == [NORMAL, NORMAL, ABNORMAL]
