"""Tells English from Chinese, cuts Chinese into words with jieba, and simplifies its characters with OpenCC."""

import functools
import re
import warnings
from collections.abc import Iterable
from importlib import resources
from typing import Any

import opencc

RESOURCES = resources.files("cmas_jax.text") / "resources"
LANGUAGES = ("en", "zh")
HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # for use inside [...]
HAN_RUN = re.compile(f"[{HAN}]+")

_HAN_CHARACTER = re.compile(f"[{HAN}]")
_LATIN_WORD = re.compile("[A-Za-z]+")
_MEDICAL_FREQUENCY = 20_000  # as common as an everyday word, so that it wins over its neighbours


def detect_language(texts: Iterable[str]) -> str:
    """The language of most of the text. Latin counts by the word, as Chinese reports hold "PICC" and "XXXX"."""
    lead = sum(len(_HAN_CHARACTER.findall(text)) - len(_LATIN_WORD.findall(text)) for text in texts)
    return "zh" if lead > 0 else "en"


def simplified(text: str) -> str:
    """Traditional characters become simplified ones, each in its own place."""
    return HAN_RUN.sub(lambda run: _converter().convert(run[0]), text)


def segment(characters: str) -> list[str]:
    # Without the HMM, an unknown word falls into characters, instead of becoming one more rare token.
    return _tokenizer().lcut(characters, HMM=False)


def chinese_medical_words() -> list[str]:
    return re.sub("#.*", "", (RESOURCES / "words_zh.txt").read_text(encoding="utf-8")).split()


@functools.cache
def _converter() -> Any:
    return opencc.OpenCC("t2s")


@functools.cache
def _tokenizer() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # jieba imports pkg_resources, and has invalid escapes
        import jieba

    tokenizer = jieba.Tokenizer()
    # `initialize` would unmarshal a cache from the shared temporary folder, which is unsafe and saves little.
    tokenizer.FREQ, tokenizer.total = tokenizer.gen_pfdict(tokenizer.get_dict_file())
    tokenizer.initialized = True
    for word in chinese_medical_words():
        tokenizer.add_word(word, max(_MEDICAL_FREQUENCY, tokenizer.FREQ.get(word, 0)))
    return tokenizer
