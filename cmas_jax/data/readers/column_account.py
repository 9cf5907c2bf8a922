"""Says which columns of a table are read, and warns of those whose neglect could change a result."""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

from cmas_jax.data.image_files import IMAGE_SUFFIXES
from cmas_jax.data.readers.columns import Columns, rival_columns
from cmas_jax.data.splits import split_named
from cmas_jax.data.study import SECTIONS, Archive
from cmas_jax.errors import InputError
from cmas_jax.io.tables import Table, column_key
from cmas_jax.text.sections import cut_report

_SAMPLED_ROWS = 2000
_MOST_NAMED = 40
_HEADED_SHARE = 0.1  # a few stray headings are found in any archive
_LIKE = {  # the key of a column that probably holds a field
    "split": r"split|subset|partition|^(data)?set$|^fold|^phase$|^(is)?(train|test)(ing|val|test|set)*$|划分|数据集",
    "patient": r"^(?!.*(name|age|sex|gender|date|position|orient)).*(patient|subject|person)|^pid$|患者号|住院号",
    "findings": r"finding(?!label)|所见|表现",
    "impression": r"impression|conclusion|印象|结论|诊断意见",
    "view": r"^view|view$|projection|frontal",
    "id": r"(study|exam|report|case)(id|no|num|number|key)$",
}
_DECISIVE = ("id", "images", "findings", "impression", "report", "patient")


def account_for_columns(table: Table, columns: Columns, archive: Archive, derived: Sequence[str] = ()) -> None:
    """`derived` are columns that the reader has used in its own way."""
    spelt = {column_key(name): name for name in table.header}
    used = {field: spelt[column_key(column)] for field, column in columns.items() if column}
    for field, column in used.items():
        for rival in rival_columns(table, columns, field):
            _weigh(table, field, column, spelt[column_key(rival)], archive)
    rows = table.rows[:: len(table.rows) // _SAMPLED_ROWS + 1]
    ignored = [name for key, name in spelt.items() if key and name not in (*used.values(), *derived)]
    archive.notes["columns"] = ", ".join(
        field if column_key(field) == column_key(column) else f"{field} from {column[:40]!r}"
        for field, column in used.items()
    )
    archive.notes["ignored"] = _named(ignored, _unnamed_count(table))
    for name in ignored:
        field = _resembled_field(name, [text for row in rows if (text := row[name])])
        if field == "images" and columns["images"]:
            if all(PureWindowsPath(row[name]).stem in row[columns["images"]] for row in rows):
                continue  # the same images again
            archive.warnings.append(
                f"The column {name[:40]!r} looks like more images, and is ignored. "
                "List all the images of a study in one cell, with | between them, or give each a row."
            )
        elif field and not columns[field] and field not in columns.named:
            archive.warnings.append(
                f"The column {name[:40]!r} looks like the {field}, and is ignored. "
                f"To use it, pass {_flag(field, name)}."
            )
    for column in filter(None, map(used.get, SECTIONS)):
        headed = sum(cut_report(row[column]).headed for row in rows if re.search("[:：】\n]", row[column]))
        if headed > _HEADED_SHARE * len(rows):
            archive.warnings.append(
                f"{headed / len(rows):.0%} of the cells of {column[:40]!r} hold headings, which stay in the text. "
                f"If they are whole reports, pass {_flag('report', column)}."
            )


def _flag(field: str, column: str) -> str:
    return f"data.columns (--columns) '{field}={column[:40]}'"


def _weigh(table: Table, field: str, column: str, rival: str, archive: Archive) -> None:
    """A column with the field's own name wins. Between two other names, nothing decides."""
    pairs = {(row[column], row[rival]) for row in table.rows}
    if not any(other for _, other in pairs) or _agree(field, pairs):
        return
    doubt = f"{column!r} and {rival!r} could each be the {field}, and they differ."
    if field in _DECISIVE and column_key(column) != field:
        raise InputError(f"{table.name}: the columns {doubt} Name one, as in {_flag(field, column)}.")
    archive.warnings.append(f"The columns {doubt} The first is used. For the other, pass {_flag(field, rival)}.")


def _agree(field: str, pairs: set[tuple[str, str]]) -> bool:
    if field in ("id", "patient"):  # they group the rows alike
        return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})
    if field == "images":  # a path and its file's name
        return all(other in one or one in other for one, other in pairs)
    return all(one.split() == other.split() for one, other in pairs)


def _resembled_field(name: str, cells: Sequence[str]) -> str:
    if not cells:
        return ""
    if 2 * sum(bool(split_named(text)) for text in cells) > len(cells):
        return "split"
    if 2 * sum(text.lower().endswith(IMAGE_SUFFIXES) for text in cells) > len(cells):
        return "images"
    return next((field for field, pattern in _LIKE.items() if re.search(pattern, column_key(name))), "")


def _unnamed_count(table: Table) -> int:
    blank = [position for position, name in enumerate(table.header) if not column_key(name)]
    return sum(any(any(row.cells[position : position + 1]) for row in table.rows) for position in blank)


def _named(columns: Sequence[str], unnamed: int) -> str:
    names = [repr(name[:40]) for name in columns[:_MOST_NAMED]]
    names += [f"{len(columns) - _MOST_NAMED} more"] * (len(columns) > _MOST_NAMED)
    names += [f"{unnamed} with no name"] * bool(unnamed)
    return ", ".join(names) or "no column"
