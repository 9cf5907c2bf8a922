"""Bytes to text: Unicode, GB18030 or Windows-1252."""

import codecs
import re

from cmas_jax.errors import InputError

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    ("\ufeff".encode("gb18030"), "gb18030"),
)
_ADVICE = "Save it as UTF-8."
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_SIGN_ROWS = "¡¢£¦¨"  # how the punctuation, Greek and accents of GB18030 begin, read as Windows-1252
_SAMPLE = 20_000  # characters outside ASCII that an encoding is judged by


def decode_text(content: bytes, where: str) -> str:
    """The text, with '\\n' for every kind of line end."""
    encoding = _encoding(content, where)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{where}, line {line}: damaged or mixed {encoding} text. {_ADVICE}") from error
    text = text.rstrip("\0\x1a")  # padding, and the end-of-file mark of DOS
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{where}, line {line}: holds a NUL byte, so it is damaged or is not a text file.")
    return text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(content: bytes, where: str) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    head = content[:4096]
    if b"\0" in head.rstrip(b"\0") and len(content) % 2 == 0:
        return "utf-16-be" if head[::2].count(0) > head[1::2].count(0) else "utf-16-le"
    as_utf8 = content.decode("utf-8", "replace")
    faults = as_utf8.count("\ufffd") - content.count("\ufffd".encode())
    if not faults or len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) >= 4 * faults:
        return "utf-8"  # with a few faults, it is a damaged UTF-8 file, and no other encoding
    fitting = [name for name, fits in (("gb18030", _is_chinese), ("cp1252", _is_western)) if fits(content)]
    if len(fitting) == 2 and all(run.islower() for run, _ in _runs(content, "cp1252")):
        return "cp1252"  # the 'öß' of 'Größe' is also one rare Chinese character
    if len(fitting) != 1:
        cause = "could be GB18030 or Windows-1252" if fitting else "is not UTF-8, UTF-16, GB18030 or Windows-1252"
        raise InputError(f"{where}: its encoding {cause}. {_ADVICE}")
    return fitting[0]


def _runs(content: bytes, encoding: str) -> list[tuple[str, bool]]:
    """Each run of characters outside ASCII, and whether it touches a Latin letter or a digit."""
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        return []
    runs, size = [], 0
    for run in _NOT_ASCII.finditer(text):
        neighbours = text[max(run.start() - 1, 0) : run.start()] + text[run.end() : run.end() + 1]
        runs.append((run[0], any(map(str.isalnum, neighbours))))
        size += len(run[0])
        if size > _SAMPLE:
            break
    return runs


def _is_chinese(content: bytes) -> bool:
    """Western text read as GB18030 gives rare characters; real text keeps to the common ones of GB2312."""
    characters = "".join(run for run, _ in _runs(content, "gb18030"))
    encoded = [character.encode("gb18030") for character in characters]
    common = sum(len(code) == 4 or min(code) >= 0xA1 for code in encoded)
    return bool(characters) and common >= 0.8 * len(characters)


def _is_western(content: bytes) -> bool:
    """Accents and signs come singly, or in pairs within a word. Other scripts read as Windows-1252 give long runs."""
    runs = _runs(content, "cp1252")
    signs = [(run.replace("\xa0", ""), touches) for run, touches in runs]
    usual = sum(len(run) <= 1 or (len(run) <= 3 and touches and run[0] not in _SIGN_ROWS) for run, touches in signs)
    return bool(runs) and usual >= 0.8 * len(runs)
