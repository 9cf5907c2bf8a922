"""One check that a report is plain prose. Labelling, scoring and training all read their texts through it.

Hospital systems and language models wrap reports in markup, which would be misread as words. What can be removed
without doubt is removed, and the rest is named, so that the caller can refuse the text.
"""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from striprtf.striprtf import rtf_to_text

from cmas_jax.errors import InputError

_logger = logging.getLogger(__name__)

# Most reports hold none of these, and need no closer look.
_SIGNS = re.compile(r"[<\\~*#`|{\[]|\b(?:AI\b|assistant|user|disclaimer|here\W|language model|thought\n)", re.I)
_TOKEN = (
    r"</?s>|<(?:pad|bos|eos|sos|start|end|end_of_turn)>|\[(?:CLS|SEP|PAD|BOS|EOS)\]"
    r"|<\|(?:begin_of_text|startoftext|endoftext|end_of_text|im_end|eot_id|end)\|>"
)
_ATTRIBUTES = r"(?:\s+[\w-]+=[^<>]*)?\s*/?"
_OF_AN_AI = r"\b(?:I am|I['’]m|[Aa]s) an AI\b|\b[Aa]n AI (?:can|is not|model|assistant)|\blanguage model\b"
_HL7_ESCAPES = {"H": "", "N": "", "T": "&", "F": "|", "S": "^", "R": "~", "E": "\\"}
_ANSWERS = {"yes": True, "present": True, "no": False, "absent": False}


class Prose(NamedTuple):
    text: str
    removed: tuple[str, ...] = ()  # the names of the kinds of markup
    unreadable: str = ""  # the name of a kind that is still there


def _replacing(*rules: tuple[str, str | Callable[[re.Match[str]], str]]) -> Callable[[str], str]:
    """Each rule is a pattern, and what takes its place."""
    compiled = [(re.compile(pattern, re.MULTILINE), replacement) for pattern, replacement in rules]

    def replace(text: str) -> str:
        for pattern, replacement in compiled:
            text = pattern.sub(replacement, text)
        return text

    return replace


def _unless_within(tokens: re.Match[str]) -> str:
    """Between two texts, a token may end the report or part its sections."""
    return tokens[0] if tokens.start() and tokens.end() < len(tokens.string) else ""


def _from_rtf(text: str) -> str:
    try:
        return str(rtf_to_text(text)) if text.startswith("{\\rtf") else text  # type: ignore[no-untyped-call]
    except (ValueError, LookupError):  # an unknown code page, or bytes that are not in it
        return text


def _stated(finding: str, is_present: bool) -> str:
    finding = finding.replace("_", " ").strip().lower()
    return f"{finding.capitalize()}." if is_present else f"No {finding}."


def _from_json(text: str) -> str:
    """An object of the sections, and of findings that are true or false. Any other stays as it is."""
    try:
        fields = {key.lower(): value for key, value in json.loads(text).items()} if text.startswith("{") else {}
    except (ValueError, RecursionError):
        return text
    findings, impression = (fields.pop(section, "") for section in ("findings", "impression"))
    is_read = isinstance(findings, str) and isinstance(impression, str) and bool(findings or impression or fields)
    if not (is_read and all(isinstance(value, bool) for value in fields.values())):
        return text
    findings = " ".join([findings, *(_stated(*field) for field in fields.items())]).strip()
    return f"FINDINGS: {findings}\nIMPRESSION: {impression}" if impression else findings


def _from_checklist(table: re.Match[str]) -> str:
    """A Markdown table of findings, each with yes or no. Any other stays as it is."""
    rows = [[cell.strip().lower() for cell in line.strip("| ").split("|")] for line in table[1].splitlines()]
    if not all(len(row) == 2 and row[1] in _ANSWERS for row in rows):
        return table[0]
    return "".join(f"{_stated(finding, _ANSWERS[answer])}\n" for finding, answer in rows)


# In order, as one kind may lie within another.
_REMOVABLE: dict[str, Callable[[str], str]] = {
    "RTF": _from_rtf,
    "special tokens": _replacing((rf"(?:(?:{_TOKEN})\s*)+", _unless_within)),
    "a model's reasoning": _replacing(
        (r"(?s)(?:\A|<think>|<unused94>)(?:(?!<think>|<unused94>).)*?(?:</think>|<unused95>)|</?answer>", "")
    ),
    "boxes": _replacing(
        (r"<box>.{0,200}?</box>|<loc\d+>|<obj>|\[{1,2}(?:[\d.]{1,8}, ?){3}[\d.]{1,8}\]{1,2}", ""), ("</obj>", "\n")
    ),
    "HL7 escapes": _replacing(
        (r"~{1,9}(?=[A-Z](?!\d)|\d[.)] )|(?<=[.:])~+(?! ?\d)|(?<=[a-z,])~(?=[a-z])", "\n"),  # not "~5 mm" or "T3~T5"
        (r"\\\.br\\", "\n"),
        (r"\\([HNTFSRE])\\", lambda escape: _HL7_ESCAPES[escape[1]]),
    ),
    "HTML": _replacing(
        (rf"(?i)</?(?:p|div|h[1-6]|[uo]l|li|[bh]r){_ATTRIBUTES}>", "\n"),
        (rf"(?i)</?(?:[abiu]|em|strong|span|font|su[bp]|html|body){_ATTRIBUTES}>", ""),
    ),
    "Markdown": _replacing(
        (r"^```\w*$", ""),
        (r"^(?:#{1,6} +|(?=\*\*))\**(?:\d[.)] +(?=[\w ]{1,30}:?\**:?$))?|\*\*+", ""),  # and a heading's number
        (r"^\|.*\n\|[-:| ]+\n((?:\|.*\n?)+)", _from_checklist),
    ),
    "JSON": _from_json,
    "a model's preamble": _replacing((r"(?i)\A(?:\w+[,.!] )?here(?: is|'s|’s) [^\n.]{0,200}:$", "")),
    "a disclaimer": _replacing(
        (r"(?i)\n[ *_]*disclaimer[*_]*(?::|$)[*_]*\s*.+(?:\n(?![\w ]+:).+)*", ""),  # up to a blank line or a heading
        (rf"\n[ *_]*(?i:important|please|note)\b(?=.*(?:{_OF_AN_AI})).*", ""),
    ),
}
# The first that fits names it. "<unk>" and stand-ins for names, such as "<PERSON>", are words of a report.
_UNREADABLE = {
    "chat messages": r"""['"]role['"] ?:|\[/?INST\]|<\|im_start\|>|<start_of_turn>|\A(?:system|user|assistant)\n"""
    r"|\A[^:]{0,500}USER:|\AASSISTANT:",
    "a model's reasoning": r"<think>|<unused\d+>|\Athought\n",
    "RTF": r"\{\\rtf|\\par\b",
    "JSON or a Python value": r"""\A[\[{][\[{(\s]*['"]|\{\s*['"]\w+['"] ?:""",
    "an HL7 message": r"^(?:MSH|PID|OBR|OBX)\|",
    "a Markdown table": r"^\|? *:?-{3,}:? *\|",
    "special tokens": rf"{_TOKEN}|<\|\w+\|>|<image>",
    "HTML or XML tags": r"</\w+>",
    "a model's words about itself": _OF_AN_AI,
}


def plain_prose(text: str) -> Prose:
    """A text without markup comes back as it is."""
    if not _SIGNS.search(text):
        return Prose(text)
    plain, removed = text.strip(), []
    for name, remove in _REMOVABLE.items():
        if (shorter := remove(plain).strip()) != plain:
            plain = shorter
            removed.append(name)
    left = next((name for name, pattern in _UNREADABLE.items() if re.search(pattern, plain, re.MULTILINE)), "")
    return Prose(plain if removed else text, tuple(removed), left)


def removal_note(removed: Counter[str]) -> str:
    """`removed` counts the texts that held each kind."""
    return "Removed, from this many texts: " + ", ".join(f"{name} ({count:,})" for name, count in removed.items()) + "."


def plain_texts(texts: Iterable[tuple[str, str]], name: str) -> list[str]:
    """For the texts of the file `name`, each after its origin. It logs what it removed, and refuses what it cannot."""
    read = [(origin, plain_prose(text)) for origin, text in texts]
    if problems := [f"{origin}: holds {prose.unreadable}" for origin, prose in read if prose.unreadable]:
        advice = "Keep only the report's own words, or they would be misread."
        raise InputError.listing(f"{name}: some reports are not plain prose.", problems, advice)
    if removed := Counter(kind for _, prose in read for kind in prose.removed):
        _logger.warning("%s: %s", name, removal_note(removed))
    return [prose.text for _, prose in read]
