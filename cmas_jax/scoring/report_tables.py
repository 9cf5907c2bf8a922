"""The files that systems write their reports to, each as a table: CSV, xlsx, JSON of many shapes, or bare lines."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cmas_jax.data.splits import split_named
from cmas_jax.errors import InputError
from cmas_jax.io.grids import delimited_grids, json_cell
from cmas_jax.io.tables import TABLE_SUFFIXES, Row, Table, column_key, read_bytes, read_table, read_text
from cmas_jax.scoring.report_columns import is_marked, is_prose, known_columns

Record = dict[str, Any]

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_START = re.compile(r'\s*(\[\s*[\[{"]|\{\s*")')
_WRAPPERS = ("annotations", "results", "predictions", "outputs", "samples", "data")
_BARE_ID = re.compile(r"\S*\d\S*")
_LINE_WITH_ID = re.compile(r"(?=\S*\d)(?=\S*[^\W\d]|\d+:|\d{4})(\S+?):? (.*)")
_TITLE_LINES = 10


def read_report_table(path: Path, named: Sequence[str]) -> Table:
    """`named` are columns that the user asked for. What has no column names gets `text`, and `key` for its ids."""
    expected = [*known_columns(), *named]
    if read_bytes(path).startswith(_WORKBOOK_MARKS):
        return read_table(path, expected)
    text, keys = read_text(path), set(map(column_key, expected)) - {""}
    is_table = path.name.lower().endswith(TABLE_SUFFIXES)
    if _JSON_START.match(text) or path.suffix.lower() == ".json":
        records = _json_records(text, path, keys)
    else:
        header = _header_names(text, keys)
        expected += header
        records = _headless_records(text, path.name, is_table)
        if records is None and not (is_table or header):
            lines = text.removesuffix("\n").split("\n") if text else []
            titled = bool(lines) and column_key(lines[0]) in keys and not is_prose(lines[0])
            return _table(path.name, _line_records(lines[titled:]), 1 + titled)
    return _with_index_named(read_table(path, expected)) if records is None else _table(path.name, records)


def given_table(reports: Sequence[str | Mapping[str, Any]], name: str) -> Table:
    """Of what a JSON list would hold."""
    return _table(name, [{"text": report} if isinstance(report, str) else dict(report) for report in reports])


def _line_records(lines: Sequence[str]) -> list[Record]:
    """One report a line, unless each of several lines opens with an id of its own."""
    matches = [_LINE_WITH_ID.fullmatch(line) for line in lines if line.strip()]
    if len({match[1] for match in matches if match}) == len(matches) > 2:
        return [{"key": match[1], "text": match[2]} for match in matches if match]
    return [{"text": line} for line in lines]


def _flattened(record: Record) -> Record:
    """An id may lie in an object within the object."""
    inner = {key: value for key, value in record.items() if isinstance(value, dict)}
    flat = {f"{key}.{name}": value for key, own in inner.items() for name, value in own.items()}
    return {key: value for key, value in record.items() if key not in inner} | flat


def _table(name: str, records: Sequence[Record], first: int = 1) -> Table:
    records = list(map(_flattened, records))
    header = tuple(dict.fromkeys(key for record in records for key in record))
    positions = {column_key(key): position for position, key in enumerate(header) if column_key(key)}
    cells = ([json_cell(record.get(key)) for key in header] for record in records)
    return Table(name, header, [Row(name, number, row, positions) for number, row in enumerate(cells, first)])


def _with_index_named(table: Table) -> Table:
    """pandas leaves its index column without a name, and the index may be the ids."""
    if column_key(table.header[0]) or table.find("index"):
        return table
    positions = {"index": 0, **(table.rows[0].positions if table.rows else {})}
    rows = [replace(row, positions=positions) for row in table.rows]
    return replace(table, header=("index", *table.header[1:]), rows=rows)


def _header_names(text: str, keys: set[str]) -> list[str]:
    """The telling names in the first line that could be a header. Spreadsheets save tables as .txt too."""
    for line in text.lstrip().split("\n", _TITLE_LINES)[:_TITLE_LINES]:
        cells = re.split("[,;\t|]", line)
        if len(cells) > 1 and not any(map(is_prose, cells)):
            names = [name for name in cells if column_key(name) in keys or (len(name) < 40 and is_marked(name))]
            if names:
                return names
    return []


def _headless_records(text: str, name: str, is_table: bool) -> list[Record] | None:
    """Rows of an id and a report, or a CSV file of reports alone, as R2Gen's followers write."""
    comma, *_ = grids = delimited_grids(text, name)
    for grid in grids:
        with contextlib.suppress(InputError):  # a wrong delimiter trips over quotes
            _, first = next(grid(), (0, []))
            if not any(map(is_prose, first)):
                continue
            rows = [cells[:: 1 if is_prose(first[-1]) else -1] for _, cells in grid()]
            if all(len(cells) == 2 and _BARE_ID.fullmatch(cells[0]) for cells in rows if any(cells)):
                return [{"key": cells[0], "text": cells[1]} for cells in rows if any(cells)]
            if is_table and grid is comma and all(len(cells) < 2 for cells in rows) and _are_reports(rows):
                return [{"text": "".join(cells)} for cells in rows]
    return None


def _are_reports(rows: Sequence[Sequence[str]]) -> bool:
    """Not a title above a table that has another delimiter."""
    top = "\n".join(map("".join, rows[:_TITLE_LINES]))
    keys = set(map(column_key, known_columns()))
    return not _header_names(top, keys) and not keys & set(map(column_key, top.split("\n")))


def _json_records(text: str, path: Path, keys: set[str]) -> list[Record] | None:
    """None for JSON Lines."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> Record:
        if len(record := dict(pairs)) < len(pairs):
            raise InputError(f"{path}: repeats the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}.")
        return record

    try:
        as_written: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": lambda _: None}
        whole = json.loads(text, object_pairs_hook=without_repeats, strict=False, **as_written)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return None
        raise InputError(f"{path}: not valid JSON ({error}).") from error
    if isinstance(whole, list):
        return _records(enumerate(whole, 1), path)
    if not isinstance(whole, dict):
        raise InputError(f'{path}: expected a list of objects, such as [{{"id": "1", "findings": "..."}}].')
    lists = {key: value for key, value in whole.items() if isinstance(value, list)}
    if splits := list(filter(split_named, lists)):  # R2Gen's annotation.json
        return [one | {"split": split} for split in splits for one in _records(enumerate(lists[split], 1), path)]
    if wrapper := next((key for key in _WRAPPERS if lists.get(key) and isinstance(lists[key][0], dict)), None):
        return _records(enumerate(lists[wrapper], 1), path)
    if keys & set(map(column_key, whole)):
        return _by_columns(whole, path)
    return [one | {"key": key} for key, one in zip(whole, _records(whole.items(), path), strict=True)]


def _records(entries: Iterable[tuple[object, Any]], path: Path) -> list[Record]:
    records = []
    for place, entry in entries:
        if isinstance(entry, list) and len(entry) > 1:
            raise InputError(f"{path}: entry {place!r} lists {len(entry)} reports. Give each study one.")
        value = next(iter(entry), None) if isinstance(entry, list) else entry
        records.append(value if isinstance(value, dict) else {"text": value})
    return records


def _by_columns(whole: Record, path: Path) -> list[Record]:
    """A list or a mapping for each column, as pandas writes. Without any, the object is a single row."""
    columns = {
        name: dict(enumerate(values)) if isinstance(values, list) else values
        for name, values in whole.items()
        if isinstance(values, list | dict)
    }
    if any(isinstance(value, str) and is_prose(value) for value in whole.values()) or not columns:
        return [whole]
    rows = next(iter(columns.values())).keys()
    if any(column.keys() != rows for column in columns.values()):
        raise InputError(f"{path}: {', '.join(map(repr, columns))} differ in length. Give each one value a study.")
    return [{name: column[row] for name, column in columns.items()} for row in rows]
