"""An abnormality lexicon: reads its TOML file, checks it and compiles its patterns. docs/text.md has the format."""

import functools
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from etils import epath

from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, fingerprint
from cmas_jax.text.language import LANGUAGES, RESOURCES, simplified
from cmas_jax.text.tokens import matching_form

SECTIONS = ("findings", "impression")
# Of cues that start at the same place, the kind named first wins: "not excluded" is no negation.
CUE_KINDS = ("ignore", "uncertainty_around", "uncertainty_after", "uncertainty", "negation_after", "negation")

_FORMAT_VERSION = 1
_GAP = {"en": r" (?:[^ ,;]+ ){0,6}?", "zh": "[^，；]{0,10}?"}
_DOTS = re.compile(r" *\.\.\. *")
_CAPITAL_OR_HYPHEN = re.compile(r"(\\.|\[[^]]*\])|[A-Z-]")  # the group is an escape or a set, which stays as it is
_WORD_LIST = re.compile(r"\{([a-z_]+)\}")
_NEVER = "(?!)"


@dataclass(frozen=True)
class Term:
    name: str
    pattern: re.Pattern[str]
    exceptions: re.Pattern[str]
    sections: tuple[str, ...]
    denied_with: re.Pattern[str]  # wider things, whose denial denies the term too


@dataclass(frozen=True)
class Lexicon:
    language: str
    digest: str  # of the content: comments and layout do not change it
    source: str = field(repr=False, compare=False)
    entries: tuple[Term, ...] = field(repr=False, compare=False)
    cues: re.Pattern[str] = field(repr=False, compare=False)  # one named group for each of CUE_KINDS
    clause_end: re.Pattern[str] = field(repr=False, compare=False)
    label_end: re.Pattern[str] = field(repr=False, compare=False)
    spellings: Mapping[str, re.Pattern[str]] = field(repr=False, compare=False)  # by the wording that they stand for
    any_spelling: re.Pattern[str] = field(repr=False, compare=False)
    simplify: bool = field(repr=False, compare=False)

    def form(self, sentence: str) -> str:
        """The sentence as the patterns see it."""
        form = matching_form(simplified(sentence) if self.simplify else sentence, self.language)
        return self.any_spelling.sub(self._usual_wording, form)

    def _usual_wording(self, found: re.Match[str]) -> str:
        return next(usual for usual, others in self.spellings.items() if others.match(found.string, found.start()))

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.entries)

    @classmethod
    def load(cls, path: PathLike, language: str) -> "Lexicon":
        """Reads the lexicon at `path`, or the built-in one if `path` is empty."""
        if not path:
            built_in = RESOURCES / f"lexicon_{language}.toml"
            return cls.parse(built_in.read_text(encoding="utf-8"), f"the built-in {language} lexicon")
        try:
            source = epath.Path(path).expanduser().read_bytes().decode("utf-8-sig")
        except OSError as error:
            raise InputError(f"{path}: the lexicon cannot be read ({error.strerror or error}).") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{path}: a lexicon must be UTF-8 text. Save it again as UTF-8.") from error
        lexicon = cls.parse(source, str(path))
        if lexicon.language != language:
            raise InputError(
                f"{path}: this lexicon is for {lexicon.language!r}, but the reports are in {language!r}. "
                "Name another lexicon, or set the language."
            )
        return lexicon

    @classmethod
    @functools.lru_cache(4)  # compiling the built-in patterns takes a good part of a second
    def parse(cls, source_text: str, origin: str) -> "Lexicon":
        try:
            content = tomllib.loads(source_text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(
                f"{origin}: not valid TOML ({error}). Patterns go in straight single quotes, with commas between."
            ) from error
        try:
            return _compile(content, source_text)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from error


def any_of(patterns: Iterable[str], language: str) -> re.Pattern[str]:
    """Matches any of these patterns, which are written as a lexicon's are, in a sentence's matching form."""
    return _Compiler(language, {}).compiled({"patterns": list(patterns)}, "patterns", "A rule's")


@dataclass(frozen=True)
class _Compiler:
    """Turns a table's list of patterns into one regular expression. Its errors name the table and the key."""

    language: str
    words: Mapping[str, str]  # the expression that each {name} stands for

    def compiled(self, table: Mapping[str, Any], key: str, where: str) -> re.Pattern[str]:
        return self.whole_words(self.expression(table, key, where))

    def whole_words(self, expression: str) -> re.Pattern[str]:
        return re.compile(rf"(?<![^ ])(?:{expression})(?![^ ])" if self.language == "en" else expression)

    def expression(self, table: Mapping[str, Any], key: str, where: str) -> str:
        patterns = table.get(key, [])
        if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
            raise InputError(f"{where} {key}: must be a list of quoted patterns, such as ['effusions?'].")
        return "|".join(self._checked(pattern, f"{where} {key}") for pattern in patterns) or _NEVER

    def _checked(self, pattern: str, where: str) -> str:
        if not pattern.isprintable():
            raise InputError(f"{where}: {pattern!r} holds a control character. Put patterns in single quotes.")
        if "(?P" in pattern or re.search(r"\\[1-9]", pattern):
            raise InputError(f"{where}: {pattern!r} has a named group or a back-reference. Patterns cannot use those.")
        # Sentences are matched in lower case and without hyphens, so 'COVID-19' would otherwise never match.
        folded = _CAPITAL_OR_HYPHEN.sub(lambda match: match[1] or match[0].lower().replace("-", " "), pattern.strip())
        if unknown := [name for name in _WORD_LIST.findall(folded) if name not in self.words]:
            raise InputError(f"{where}: {pattern!r} uses {{{unknown[0]}}}, but [words] gives it no such list.")
        expression = f"(?:{_DOTS.sub(_GAP[self.language], folded)})"
        try:
            compiled = re.compile(expression)
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"{where}: {pattern!r} is not a regular expression ({error}).") from error
        if compiled.match(""):
            raise InputError(f"{where}: {pattern!r} matches empty text. Remove it, or the stray `|` or `?` in it.")
        return _WORD_LIST.sub(lambda name: f"(?:{self.words[name[1]]})", expression)


def _compile(content: Mapping[str, Any], source: str) -> Lexicon:
    if content.get("version") != _FORMAT_VERSION:
        raise InputError(f"this cmas-jax reads lexicons that start with `version = {_FORMAT_VERSION}`.")
    _table(content, "the top level", ("version", "language", "simplify", "spellings", "words", "cues", "terms"))
    language = content.get("language")
    if language not in LANGUAGES:
        raise InputError('`language` must be "en" or "zh".')
    simplify = content.get("simplify", False)
    if not isinstance(simplify, bool):
        raise InputError("`simplify` must be true or false.")
    rules = tomllib.loads(simplified(source)) if simplify else content
    spellings, words = (_table(rules.get(name, {}), f"[{name}]") for name in ("spellings", "words"))
    cues = _table(rules.get("cues", {}), "[cues]", (*CUE_KINDS, "clause_end", "label_end"))
    terms = rules.get("terms")
    if not isinstance(terms, dict) or not terms:
        raise InputError("there are no terms. Add a table such as [terms.effusion], with `patterns`.")
    plain = _Compiler(language, {})
    compiler = _Compiler(language, {name: plain.expression(words, name, "[words]") for name in words})
    others = {
        matching_form(usual, language): compiler.expression(spellings, usual, "[spellings]")
        for usual in sorted(spellings)
    }
    by_kind = (f"(?P<{kind}>{compiler.expression(cues, kind, '[cues]')})" for kind in CUE_KINDS)
    return Lexicon(
        language=language,
        digest=fingerprint(content),
        source=source,
        entries=tuple(_term(name, terms[name], compiler) for name in sorted(terms)),
        cues=compiler.whole_words("|".join(by_kind)),
        clause_end=compiler.compiled(cues, "clause_end", "[cues]"),
        label_end=compiler.compiled(cues, "label_end", "[cues]"),
        spellings={usual: compiler.whole_words(expression) for usual, expression in others.items()},
        any_spelling=compiler.whole_words("|".join(others.values()) or _NEVER),
        simplify=simplify,
    )


def _term(name: str, value: Any, compiler: _Compiler) -> Term:
    where = f"[terms.{name}]"
    if not re.fullmatch(r"\w+", name):
        raise InputError(f"the term {name!r} needs a name of letters, digits and underscores.")
    table = _table(value, where, ("patterns", "except", "sections", "denied_with"))
    if not table.get("patterns"):
        raise InputError(f"{where} needs `patterns`, a list of at least one.")
    sections = table.get("sections", list(SECTIONS))
    if not isinstance(sections, list) or not sections or any(section not in SECTIONS for section in sections):
        raise InputError(f'{where} sections: must be a list of "findings", "impression" or both.')
    pattern, exceptions, denied_with = (
        compiler.compiled(table, key, where) for key in ("patterns", "except", "denied_with")
    )
    return Term(name, pattern, exceptions, tuple(sections), denied_with)


def _table(value: Any, where: str, keys: Collection[str] = ()) -> Mapping[str, Any]:
    """With no `keys`, the table's keys are the lexicon's own choice."""
    if not isinstance(value, dict):
        raise InputError(f"{where} must be a table.")
    for key in value:
        if keys and key not in keys:
            raise InputError(f"{where} has the unknown key {key!r}. Its keys are {', '.join(keys)}.")
    return value
