"""Which column of another system's table holds the reports, and which columns could be its ids."""

import re
import unicodedata
from collections.abc import Sequence

from cmas_jax.data.readers.columns import expected_columns, field_names
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.grids import is_prose
from cmas_jax.io.tables import Table, cell, column_key, is_one_of
from cmas_jax.text.language import HAN

PREDICTION, REFERENCE = "prediction", "reference"

# A word in a column's name that says whose reports it holds.
_ROLE_WORDS = {
    PREDICTION: re.compile(
        r"pred(s|ict|icted|ictions?)?|gen(erated|erations?)?|hyp(s|os?|othes[ie]s)?|cand(idates?)?|outputs?"
        r"|responses?|res|model|ai|生成|预测"
    ),
    REFERENCE: re.compile(r"ref(s|erences?)?|gts?|(ground)?truths?|true|targets?|gold|actual|real|参考|真实"),
}
_ALWAYS_TEXT = ("prediction", "predictions", "generated", "hypothesis", "reference", "references", "ground_truth")
_WHOLE_REPORT = ("reports", "caption", "captions", "Report Impression")  # the last is CheXbert's name for any report
_PLAIN_WORD = re.compile(r"texts?|reports?|captions?|section|ground|whole|full|findings?|impressions?|报告")
_ID_WORD = re.compile(r"u?ids?|\w{4,}id|key|accession|paths?|file(s|names?)?|images?|img|dicom|study|case|exam")
_COUNTER_NAME = re.compile(r"unnamed\d*|index|idx|row(number)?|no?|序号")
_WORD = re.compile(rf"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[{HAN}]{{1,2}}")
_JOINED_WORD = re.compile("(?=report|text|finding|impression|caption)")
_WHOLE_NUMBER = re.compile(r"\d+(\.0)?")
_NO_ID = re.compile(r"[-+]?\d*[.,]\d+(e-\d+)?|\d{4}-\d\d-\d\d([ T][\d:.]+Z?)?|[\[{].*", re.DOTALL)  # a score or a date
_SHORT_NAMES = ("pred", "preds", "hyp", "hyps", "output", "response", "candidate", "gt", "ref", "refs", "target")
_OTHER_NAMES = ("image_id", "dicom_id", "section_findings", "section_impression")
_is_usual = is_one_of((*expected_columns({}), *_ALWAYS_TEXT, *_WHOLE_REPORT, *_SHORT_NAMES, *_OTHER_NAMES))


def is_known_column(name: str) -> bool:
    """Whether a cell shows that its row is the header. A lone word such as "True" may be a value."""
    return _is_usual(name) or (len(name) < 40 and len(_words(name)) > 1 and is_marked(name))


def section_of(column: str) -> str:
    """The section that a column is named for, or ''."""
    key = column_key(column)
    named = [s for s in SECTIONS if s.removesuffix("s") in key or key in map(column_key, field_names(s))]
    return named[0] if len(named) == 1 and key not in map(column_key, _WHOLE_REPORT) else ""


def marked_columns(table: Table, role: str) -> list[str]:
    """The columns of text whose names say that they hold predictions, or references."""
    always = table.spelt(_ALWAYS_TEXT)
    named = [column for column in table.header if _roles(column) == [role]]
    return [column for column in named if column in always or _holds_prose(table, column, if_blank=is_marked(column))]


def text_column(table: Table, role: str, section: str) -> str:
    """The likeliest column, or '' if none could hold these reports. It may be named for the other section."""
    columns = _likeliest_columns(table, role, section)
    if len({tuple(cell(row, column) for row in table.rows) for column in columns}) > 1:
        raise InputError(
            f"{table.name}: {' and '.join(map(repr, columns[:5]))} could each hold the {role}s. "
            f"Name one with --{role}-column."
        )
    return columns[0] if columns else ""


def id_columns(table: Table, texts: Sequence[str]) -> list[str]:
    """Every column that could be an id, likeliest first. Mere numbers count only where there is nothing better."""
    usual = table.spelt(field_names("id", "accession", "study_uid", "images"))
    patients = table.spelt(field_names("patient"))
    other_fields = table.spelt(field_names("split", "view", "tags"))
    named, words, numbers = list[str](), list[str](), list[str]()
    for column in dict.fromkeys([*usual, *table.header]):
        values = [value for row in table.rows if (value := cell(row, column))]
        if not values or column in (*texts, *other_fields):
            continue
        if column in usual:
            named.append(column)
        elif column in patients:
            words += [column] * (len(set(values)) == len(values))
        elif is_named_as_id(column) and not any(map(_PLAIN_WORD.fullmatch, _words(column)[-1:])):
            named += [] if len(set(values)) == 1 < len(values) else [column]
        elif 2 * len(set(values)) <= max(len(values), 2) or _holds_prose(table, column):
            continue
        elif all(map(_WHOLE_NUMBER.fullmatch, values)):
            numbers.append(column)
        elif not any(map(_NO_ID.fullmatch, values)):
            words.append(column)
    counters = [column for column in numbers if counts_rows(column, [row[column] for row in table.rows])]
    return [*named, *words, *(column for column in numbers if not named and column not in counters)] or counters[:1]


def counts_rows(column: str, values: Sequence[str]) -> bool:
    """Whether a column seems only to number the rows, as pandas's index does."""
    in_order = any(list(values) == [str(start + n) for n in range(len(values))] for start in (0, 1))
    return in_order and bool(_COUNTER_NAME.fullmatch(column_key(column)))


def is_named_as_id(column: str) -> bool:
    return any(map(_ID_WORD.fullmatch, _words(column)))


def is_marked(column: str) -> bool:
    """Whether a name such as `pred_report` says whose reports its column holds."""
    return bool(_roles(column)) and all(map(_is_plain, _words(column)))


def _likeliest_columns(table: Table, role: str, section: str) -> list[str]:
    def by_section(*groups: Sequence[str]) -> list[str]:
        """The first group's columns for this section, or else for a whole report, or else for the other section."""
        wanted = (section, "", *(other for other in SECTIONS if other != section))
        found = (list(dict.fromkeys(c for c in group if section_of(c) == name)) for name in wanted for group in groups)
        return next(filter(None, found), [])

    own = marked_columns(table, role)
    if plain := list(filter(is_marked, own)):
        return by_section(plain, own)
    usual = table.spelt(field_names(*SECTIONS, "report"))
    free = [column for column in table.header if column_key(column) and not _roles(column)]
    named = [column for column in free if _words(column) and all(map(_PLAIN_WORD.fullmatch, _words(column)))]
    prose = [column for column in free if _holds_prose(table, column)]
    known = usual + [column for column in named if section_of(column) or column in prose]
    if own:  # `pred_llava` beside `findings` may be the predictions, and `predicted_labels` may not
        return by_section(own) + by_section(usual, known)
    return by_section(usual, known, [column for column in prose if section_of(column) or not known])


def _words(column: str) -> list[str]:
    words = " ".join(_WORD.findall(unicodedata.normalize("NFKC", column))).casefold()
    return _JOINED_WORD.sub(" ", words).split()


def _roles(column: str) -> list[str]:
    words = [] if column_key(column) == "model" else _words(column)  # that column names the model
    return [role for role, word in _ROLE_WORDS.items() if any(map(word.fullmatch, words))]


def _is_plain(word: str) -> bool:
    return any(known.fullmatch(word) for known in (_PLAIN_WORD, *_ROLE_WORDS.values()))


def _holds_prose(table: Table, column: str, if_blank: bool = False) -> bool:
    values = [value for row in table.rows if (value := cell(row, column))]
    return 2 * sum(map(is_prose, values)) >= len(values) if values else if_blank
