import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmas_jax.errors import InputError
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import default_protocol, join_sentences, sentence_words, tokenize, write_sentence


@pytest.mark.parametrize(
    ("protocol", "text", "tokens"),
    [
        ("r2gen", "Right-sided 1.5 cm mass, T12.No scar/cyst.", "right sided 1 . 5 cm mass t12 . no scar cyst ."),
        ("letters", "Right-sided 1.5 cm mass, T12.", "right sided cm mass"),
        ("none", "Right-sided  Mass,\nT12.", "Right-sided Mass, T12."),
        ("jieba", "双侧肋膈角锐利，结节１．５ＣＭ。", "双侧 肋膈角 锐利 结节 1.5cm 。"),
        ("characters", "心影 不大，PICC。", "心 影 不 大 picc 。"),
    ],
)
def test_protocols(protocol, text, tokens):
    assert tokenize(text, protocol) == tokens.split()
    assert tokenize("", protocol) == []


def test_default_and_unknown_protocols():
    assert (default_protocol("en"), default_protocol("zh")) == ("r2gen", "jieba")
    with pytest.raises(InputError, match=r"'moses' is not a scoring protocol.*r2gen"):
        tokenize("text", "moses")


@pytest.mark.parametrize(
    ("language", "sentence", "words", "written"),
    [
        ("en", "A 1.5 cm nodule , right-sided .", "a 1.5 cm nodule , right-sided", "A 1.5 cm nodule, right-sided."),
        ("en", "scar/cyst (.5 cm) of 10%", "scar / cyst ( 0.5 cm ) of 10 %", "Scar/cyst (0.5 cm) of 10%."),
        ("en", "<unk> pneumonia?", "<unk> pneumonia ?", "<unk> pneumonia?"),
        ("zh", "肺纹理增多, 心影不大；", "肺纹理 增多 ， 心影 不大", "肺纹理增多，心影不大。"),
        ("zh", "CT示<unk>结节1.5cm。", "ct 示 <unk> 结节 1.5cm", "CT示<unk>结节1.5cm。"),
        ("en", "...", "", ""),
    ],
)
def test_model_words_and_their_inverse(language, sentence, words, written):
    assert sentence_words(sentence, language) == words.split()
    assert write_sentence(words.split(), language) == written
    assert sentence_words(written, language) == words.split()


def test_sentences_are_joined_as_the_language_does():
    assert join_sentences(["Clear.", "", "No mass."], "en") == "Clear. No mass."
    assert join_sentences(["心影不大。", "", "未见气胸。"], "zh") == "心影不大。未见气胸。"


PHRASES = {
    "en": "No|not|but|possible|effusion|MASS|heart is|enlarged|has resolved|or|1.5 cm|air-space disease|,|;|/|?|.|vs.",
    "zh": "未见|无|但|可能|积液|肿块|心影|增大|已吸收|或|1.5cm|PICC|，|,|、|？|。|；",
}


@pytest.mark.parametrize("language", PHRASES)
@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(data=st.data())
def test_a_sentence_keeps_its_terms_when_a_model_rewrites_it(labellers, language, data):
    text = " ".join(data.draw(st.lists(st.sampled_from(PHRASES[language].split("|")), min_size=3, max_size=12)))
    for sentence in split_sentences(text, language):
        rewritten = write_sentence(sentence_words(sentence, language), language)
        assert labellers[language].label(rewritten).terms == labellers[language].label(sentence).terms
