"""The rows of a CSV, xlsx or JSON file, as text, before any of them is known to be the header."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from cmas_jax.errors import InputError
from cmas_jax.io import limits
from cmas_jax.io.files import unguard_cell

# Called, it starts at the top and yields each row's number, as a spreadsheet shows it, and its cells.
Grid = Callable[[], Iterator[tuple[int, list[str]]]]
Record = dict[str, Any]  # a row that names its own columns

_DELIMITERS = ",\t;|"
_TEXT_FORMULA = re.compile(r'="([^"]*)"')  # how exports make Excel keep leading zeros
_WRAPPERS = ("annotations", "results", "predictions", "outputs", "samples", "data")  # keys that hold all the rows
_SPLITS = {"train", "val", "validation", "test"}
_PROSE = re.compile(r"\w \w+ \w|[^\W\d] ?[.。](\s|$)|[\u4e00-\u9fff]{4}")


def is_prose(text: str) -> bool:
    """Whether a cell reads as a sentence, and not as a name or an id."""
    return bool(_PROSE.search(text))


def delimited_grids(text: str, name: str) -> list[Grid]:
    """One reading of the text for each delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_REPORT_FILE_BYTES))
    return [partial(_delimited_rows, text, delimiter, name) for delimiter in _DELIMITERS]


def _delimited_rows(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    # The strict parser, which notices a quote left open, refuses spaces after a closing quote.
    padding = re.compile(rf'(?<!")((?:"")*") +(?={re.escape(delimiter)}|$)')
    lines = (padding.sub(r"\1", line[0]) if '" ' in line[0] else line[0] for line in re.finditer(r".*\n|.+", text))
    number = 0
    try:
        for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1):
            yield number, [_delimited_cell(cell) for cell in cells]
    except csv.Error as error:
        raise InputError(
            f"{name}, row {number + 1}: a quote is left open or stands inside a cell, or a cell is too long ({error}). "
            'Put the cell in quotes, and write each quote inside it as "".'
        ) from error


def _delimited_cell(cell: str) -> str:
    if cell.startswith("=") and (formula := _TEXT_FORMULA.fullmatch(cell)):
        return formula[1]
    return unguard_cell(cell).strip()


def workbook_grids(content: bytes, name: str) -> list[Grid]:
    """One grid for each visible sheet."""
    import openpyxl

    limit = limits.expansion_limit(len(content), limits.MAX_TABLE_BYTES)
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > limit:
            raise limits.too_large(name, limit, "expands to")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that we do not read
            workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        return [partial(_sheet_rows, sheet, name) for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise _bad_workbook(name, error) from error


def _bad_workbook(name: str, error: Exception) -> InputError:
    return InputError(f"{name}: not a readable xlsx workbook ({error}). Unpack it if it is a zip, or save it again.")


def _sheet_rows(sheet: Any, name: str) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs state a wrong size, and rows would be lost
    try:
        for number, cells in enumerate(sheet.iter_rows(), 1):
            texts = [_sheet_cell(cell) for cell in cells]
            while texts and not texts[-1]:  # formatting alone can reach the sheet's last column
                texts.pop()
            yield number, texts
    except Exception as error:
        raise _bad_workbook(name, error) from error


def _sheet_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return str(value).replace("_x000D_", "\r").replace("\r\n", "\n").replace("\r", "\n").strip()


def parse_json(text: str, where: str) -> Any:
    """Numbers stay as they were written, since they are ids."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> Record:
        if len(record := dict(pairs)) < len(pairs):
            raise InputError(f"{where}: repeats the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}.")
        return record

    as_written: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": lambda _: None}
    try:
        return json.loads(text, object_pairs_hook=without_repeats, strict=False, **as_written)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON ({error}).") from error


def is_json_lines(text: str) -> bool:
    """Its first line is a whole object, and something follows that does not go on with it."""
    return bool(re.match(r"\s*\{.*\} *\n\s*[^\s,}]", text))


def json_cell(value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    text = "|".join("" if item is None else str(item).strip() for item in items)
    return text.encode(errors="replace").decode()  # JSON can spell half a surrogate pair, which no file can hold


def json_line_records(text: str, name: str) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            if not isinstance(record := parse_json(line, f"{name}, row {number}"), dict):
                raise InputError(f'{name}, row {number}: expected a JSON object, such as {{"id": "1", ...}}.')
            yield number, record


def json_records(whole: Any, name: str, is_column: Callable[[str], bool]) -> list[Record]:
    """The rows of a JSON value. A bare text gets the column `text`, and the key that a row lies under gets `key`."""
    if isinstance(whole, list):
        return _entries(enumerate(whole, 1), name)
    if not isinstance(whole, dict):
        raise InputError(f'{name}: expected a list of objects, such as [{{"id": "1", "findings": "..."}}].')
    lists = {key: own for key, own in whole.items() if isinstance(own, list) and own and isinstance(own[0], dict)}
    if _SPLITS & set(map(str.lower, lists)):  # R2Gen's annotation.json
        return [one | {"split": split} for split, own in lists.items() for one in _entries(enumerate(own, 1), name)]
    if wrapper := next(filter(lists.__contains__, _WRAPPERS), None):
        return _entries(enumerate(lists[wrapper], 1), name)
    if any(map(is_column, whole)):
        return _by_columns(whole, name)
    return [one | {"key": key} for key, one in zip(whole, _entries(whole.items(), name), strict=True)]


def _entries(entries: Iterable[tuple[object, Any]], name: str) -> list[Record]:
    records = []
    for place, entry in entries:
        if isinstance(entry, list) and len(entry) > 1:
            raise InputError(f"{name}: entry {place!r} lists {len(entry)} reports. Give each study one.")
        value = next(iter(entry), None) if isinstance(entry, list) else entry
        records.append(value if isinstance(value, dict) else {"text": value})
    return records


def _by_columns(whole: Record, name: str) -> list[Record]:
    """A list or a mapping for each column, as pandas writes. Without any, the object is a single row."""
    columns = {
        column: dict(enumerate(values)) if isinstance(values, list) else values
        for column, values in whole.items()
        if isinstance(values, list | dict)
    }
    if any(isinstance(value, str) and is_prose(value) for value in whole.values()) or not columns:
        return [whole]
    rows = next(iter(columns.values())).keys()
    if any(column.keys() != rows for column in columns.values()):
        raise InputError(f"{name}: {', '.join(map(repr, columns))} differ in length. Give each one value a study.")
    return [{column: values[row] for column, values in columns.items()} for row in rows]
