"""Bytes to text: Unicode, GB18030 or Windows-1252."""

import math
import re

import opencc
from charset_normalizer import CharsetMatch, from_bytes

from cmas_jax.errors import InputError

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "gb18030", "cp1252"]  # the likelier first
_UNMARKED = ["utf_16_le", "utf_16_be"]  # any even number of bytes fits these, but real text in them has NULs
_SAMPLE = 20_000
_FOREIGN = re.compile(r"[a-zA-Z]?[^\x00-\x7f]+[a-z]?")
# No report has a Chinese character within a Latin word, a run of accents, or an accent with no letter.
_NONSENSE = re.compile(r"(?<=[a-zA-Z])[\u4e00-\u9fff](?=[a-z])|[\xa1-\u017f]{3}[^\x00-\x7f]+|¨")
_SPELT_OUT_UTF8 = re.compile("â€|[ÂÃ][\xa0-\xbf]")


def decode_text(content: bytes, where: str) -> str:
    """The text, with '\\n' for every kind of line end."""
    encodings = _ENCODINGS + _UNMARKED * (b"\0" in content)
    # A table of codes and paths is as messy as wrongly decoded prose, so mess alone rules nothing out.
    matches = from_bytes(content, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
    legible = sorted(filter(_is_legible, matches), key=lambda match: encodings.index(match.encoding))
    readings = [str(match).rstrip("\0\x1a") for match in legible]  # padding, and the end-of-file mark of DOS
    for text in readings:
        if "\0" not in text:
            return text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if readings:
        line = readings[0].partition("\0")[0].count("\n") + 1
        raise InputError(f"{where}, line {line}: holds a NUL byte, so it is damaged or is not a text file.")
    line = content.decode("utf-8", "replace").partition("\ufffd")[0].count("\n") + 1
    raise InputError(
        f"{where}, line {line}: damaged or mixed text, or the file is not UTF-8, UTF-16, GB18030 or Windows-1252. "
        "Save it as UTF-8."
    )


def _is_legible(match: CharsetMatch) -> bool:
    """Whether it could be reports. The library's own first choice reads the 'ül' of an English file as Chinese."""
    if match.bom or match.encoding == "utf_8":
        return True
    sample = " ".join(_FOREIGN.findall(str(match)))[:_SAMPLE]
    simplified = opencc.OpenCC("t2s").convert(_NONSENSE.sub("", sample))
    plain = (character for character in simplified if not character.isascii())
    usual = sum(bool(sign.encode("cp1252", "ignore") or sign.encode("gb2312", "ignore")) for sign in plain)
    return usual >= 0.8 * sum(not sign.isascii() for sign in sample) and not _SPELT_OUT_UTF8.search(sample)
