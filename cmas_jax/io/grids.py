"""The rows of a CSV, xlsx or JSON Lines file, as text, before any of them is known to be the header."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from cmas_jax.errors import InputError
from cmas_jax.io import limits
from cmas_jax.io.files import unguard_cell

# Called, it starts at the top and yields each row's number, as a spreadsheet shows it, and its cells.
Grid = Callable[[], Iterator[tuple[int, list[str]]]]

_DELIMITERS = ",\t;|"
_TEXT_FORMULA = re.compile(r'="([^"]*)"')  # how exports make Excel keep leading zeros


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
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON ({error}).") from error


def json_cell(value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    text = "|".join("" if item is None else str(item).strip() for item in items)
    return text.encode(errors="replace").decode()  # JSON can spell half a surrogate pair, which no file can hold


def json_grid(text: str, name: str) -> Grid:
    """JSON Lines, or one JSON list of objects. The keys become a header, in row 0."""
    if text.lstrip().startswith("["):
        records = list(enumerate(parse_json(text, name), 1))
    else:
        lines = enumerate(text.split("\n"), 1)
        records = [(number, parse_json(line, f"{name}, row {number}")) for number, line in lines if line.strip()]
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{name}, row {number}: expected a JSON object, such as {{"id": "1", ...}}.')
    keys = list(dict.fromkeys(key for _, record in records for key in record))

    def rows() -> Iterator[tuple[int, list[str]]]:
        yield 0, [json_cell(key) for key in keys]
        for number, record in records:
            yield number, [json_cell(record.get(key)) for key in keys]

    return rows
