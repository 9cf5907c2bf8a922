"""Tells the words that a model may learn from those that could identify a person.

A list of names would miss the rare ones, which identify best, so a word must earn its place. It does so if a word list
or the lexicon knows it, or if many patients' reports use it as a medical word. Even then, a use does not count where
a title, a signature, a capital or the study's own ids mark it as a name.
"""

import functools
import importlib.metadata
import itertools
import lzma
import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from cmas_jax.text.labeller import Labeller
from cmas_jax.text.language import HAN, RESOURCES, chinese_medical_words, simplified
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import sentence_words

_LISTS = tomllib.loads((RESOURCES / "names.toml").read_text(encoding="utf-8"))
_JARGON_PATIENTS = 20  # an unlisted word is local jargon if so many patients' reports put it before a medical word


def _any_of(key: str) -> str:
    return f"(?:{'|'.join(_LISTS[key].split())})"


# These see a sentence's words in lower case, with a space between each two. They match a name together with its title,
# so the title is no word of the model either, and no sentence that introduces a person can be quoted.
_TITLE = (
    r"drs?|doctor|prof|professor|mrs?|ms|mx|miss|sir|nurse|signed(?: by)?"
    r"|(?:name|patient|pt|radiologist|radiographer|technologist|physician|resident|attending|consultant|signature) :"
    r"|(?:dictat|report|review|verifi|approv|authori[sz]|interpret|transcrib|referr|request|order|check)ed by|read by"
    r"|(?:discussed|communicated|called|(?:tele)?phoned|conveyed|relayed|spoke) (?:with|to)"
)
_DEGREE = r"md|mbbs|mbchb|frcr|dmrd|dnb|phd|rn"
_FUNCTION_WORD = r"the|an?|no|both|there|this|is|was|has|had|and|who|with|at|on|in|of|for|by|to|from"
_NAME = rf"(?!(?:{_FUNCTION_WORD})\b)[^\W\d]\S*"
_SURNAME, _ANY_SURNAME = _any_of("surnames"), f"(?:{_any_of('surnames')}|{_any_of('ambiguous_surnames')})"
_GIVEN_NAME = rf"(?: ?[{HAN}]){{1,2}}"
_ROLE = r"医生|医师|大夫|主任|教授|护士|技师|先生|女士"
_NAMING = {
    "en": rf"(?:(?:{_TITLE})(?: :)? ){{1,3}}(?P<first>\S+)(?: {_NAME}){{0,2}}"
    rf"|(?:{_NAME} ){{1,3}}(?:, )?(?:{_DEGREE})",
    "zh": rf"(?:(?:姓名|签名|签字|审核|{_ROLE})(?: ：)?|(?<=患者)|(?<=病人)|(?<=患儿)) ?{_ANY_SURNAME}{_GIVEN_NAME}"
    rf"|{_ANY_SURNAME}(?:{_GIVEN_NAME})? ?(?:{_ROLE})"
    rf"|(?<![不扩] ){_SURNAME}(?! 旧) [{HAN}](?: ?[{HAN}])?",  # not 不張 or 陳舊
}
_NUMBER_IN_GROUPS = r"\d\S*(?:(?: [/:()（）])? \d\S*){2,}"  # a telephone number, or a date
_CAPITALISED = re.compile(r"(?<=[A-Za-z,] )[A-Z][a-z]+\b")
_LETTERS = re.compile(rf"[^\W\d_{HAN}]+|[{HAN}]+")
_PREFIXES = _LISTS["prefixes"].split()
_MEDICAL_FORM = re.compile(rf"\w{{3,}}{_any_of('suffixes')}|x{{3,}}")  # XXXX is what de-identification leaves


class ReportedStudy(Protocol):
    """A `Study`, which lies in a package above this one."""

    @property
    def id(self) -> str: ...
    @property
    def patient(self) -> str: ...
    def text(self, section: str) -> str: ...


class WordCounts(NamedTuple):
    """Of the words that are no names."""

    uses: Counter[str]
    patients: Counter[str]


class NameFinder:
    """`keep_words` are taken for medical words, whatever they look like."""

    def __init__(self, labeller: Labeller, keep_words: str = "") -> None:
        self._labeller, self._language = labeller, labeller.lexicon.language
        self._medical = _medical_words() | set(sentence_words(keep_words, self._language))
        self._naming = re.compile(rf"(?<![^ ])(?:{_NAMING[self._language]}|{_NUMBER_IN_GROUPS})(?![^ ])")
        self.is_listed = functools.cache(self._is_listed)

    def count_words(self, studies: Iterable[ReportedStudy], sections: Sequence[str]) -> WordCounts:
        by_patient = defaultdict(list)
        for study in studies:
            by_patient[study.patient].append(study)
        # Some archives make the ids of patients and studies from names.
        patients = [(self._words_of_ids([patient, *(s.id for s in own)]), own) for patient, own in by_patient.items()]
        in_ids = Counter(word for words, _ in patients for word in words)
        uses, plain, named, as_jargon = (Counter[str]() for _ in range(4))
        read = functools.lru_cache(2**16)(self._read)
        for id_words, own_studies in patients:
            texts = (study.text(section) for study in own_studies for section in sections)
            own = [read(sentence) for text in texts for sentence in split_sentences(text, self._language)]
            own_names = {word for word in id_words if 2 * in_ids[word] <= len(patients)}  # not the "case" of "case 12"
            uses.update(word for words, _, _ in own for word in words)
            plain.update({word for words, names, _ in own for word in words if word not in names} - own_names)
            named.update({word for _, names, _ in own for word in names} | own_names)
            as_jargon.update({word for _, _, jargon in own for word in jargon})
        local = {word for word, count in as_jargon.items() if count >= max(_JARGON_PATIENTS, 10 * named[word])}
        return WordCounts(uses, Counter({w: count for w, count in plain.items() if w in local or self.is_listed(w)}))

    def names_in(self, sentence: str) -> set[str]:
        """The words that this sentence itself marks as a name or a long number, with their titles."""
        return self._read(sentence)[1]

    def _words_of_ids(self, ids: Sequence[str]) -> set[str]:
        words = sentence_words(" ".join(_LETTERS.findall(" ".join(ids))), self._language)
        return {word for word in words if len(word) > 1 and not self._is_medical(word)}

    def _read(self, sentence: str) -> tuple[list[str], set[str], set[str]]:
        """Its words, those marked as names, and the unlisted ones that stand where a medical word would."""
        words = sentence_words(sentence, self._language)
        form = " ".join(words)
        names = set()
        for match in self._naming.finditer(simplified(form) if self._language == "zh" else form):
            # A medical word is a name only straight after a title: "dr kerley", but not "dr lee lungs clear".
            first = match.groupdict().get("first")
            names |= {w for w in form[match.start() : match.end()].split() if w == first or not self._is_medical(w)}
        if self._language == "zh":  # jieba may know the first two of a name's three characters
            pairs = itertools.pairwise(words)
            names |= {last for first, last in pairs if (len(first), len(last)) == (2, 1) and not self.is_listed(first)}
        if any(word.islower() for word in sentence.split()):  # not In Title Case
            names |= {word for word in map(str.lower, _CAPITALISED.findall(sentence)) if not self._is_medical(word)}
        jargon = {
            word
            for before, word, after in zip(words, words[1:], words[2:], strict=False)
            if word.isalpha() and not self.is_listed(word) and self.is_listed(before) and self._is_medical(after)
        }
        return words, names, jargon - names

    def _is_listed(self, word: str) -> bool:
        """Whether the word, seen alone, is neither a name nor a long number. "T11-T12" and "1.5cm" are short."""
        if self._is_medical(word):
            return True
        numbers = re.findall(r"\d+", word)
        if any(len(number) > 2 for number in numbers) or len("".join(numbers)) > 4:
            return False
        return all(map(self._is_known, _LETTERS.findall(word)))

    def _is_known(self, letters: str) -> bool:
        if re.match(f"[{HAN}]", letters):
            return simplified(letters) not in _chinese_names()
        stems = {letters, *(stem for prefix in _PREFIXES if len(stem := letters.removeprefix(prefix)) > 4)}
        return bool(
            len(letters) == 1
            or letters in _PREFIXES
            or any(stem in _english_words() or self._is_medical(stem) for stem in stems)
            or _MEDICAL_FORM.fullmatch(letters)
            or self._labeller.label(letters, "findings").terms
        )

    def _is_medical(self, word: str) -> bool:
        return word in self._medical or (len(word) > 3 and word.removesuffix("s") in self._medical)


@functools.cache
def _medical_words() -> frozenset[str]:
    return frozenset(" ".join(_LISTS["medical"].values()).split() + chinese_medical_words())


@functools.cache
def _english_words() -> frozenset[str]:
    common = lzma.decompress((RESOURCES / "common_words.txt.xz").read_bytes()).decode()
    return frozenset(common.split() + _LISTS["everyday"].split())


@functools.cache
def _chinese_names() -> frozenset[str]:
    """Surnames that are in no medical word, and what jieba's dictionary tags as a person's name."""
    file = importlib.metadata.distribution("jieba").locate_file("jieba/dict.txt")  # importing jieba would warn
    dictionary = Path(str(file)).read_text(encoding="utf-8")
    people = re.findall(rf"^({_ANY_SURNAME}\S+) \d+ nr", dictionary, re.MULTILINE)
    return frozenset(people) | set(_LISTS["surnames"].split()) - set("".join(_medical_words()))
