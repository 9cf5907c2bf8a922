"""Text files and tables, as people save them."""

import contextlib
import functools
import gzip
import itertools
import math
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import opencc
from charset_normalizer import CharsetMatch, from_bytes

from cmas_jax.errors import InputError
from cmas_jax.io import grids, limits
from cmas_jax.io.files import PathLike

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".csv.gz", ".tsv.gz", ".jsonl.gz")

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "gb18030", "cp1252"]  # the likelier first
_UNMARKED = ["utf_16_le", "utf_16_be"]  # any even number of bytes fits these, but real text in them has NULs
_SAMPLED_CHARACTERS = 20_000
_FOREIGN = re.compile(r"[a-zA-Z]?[^\x00-\x7f]+[a-z]?")
# No report has a Chinese character within a Latin word, a run of accents, or an accent with no letter.
_NONSENSE = re.compile(r"(?<=[a-zA-Z])[\u4e00-\u9fff](?=[a-z])|[\xa1-\u017f]{3}[^\x00-\x7f]+|¨")
_SPELT_OUT_UTF8 = re.compile("â€|[ÂÃ][\xa0-\xbf]")

_HEADER_SEARCH_ROWS = 50
_TITLE_ROWS = 10  # a file that may lack a header has none if these rows hold none
_JSON_START = re.compile(r'\s*(\[\s*[\[{"]|\{\s*["}])')
_BARE_ID = re.compile(r"\S*\d\S*")
_LINE_WITH_ID = re.compile(r"(?=\S*\d)(?=\S*[^\W\d]|\d+:|\d{4})(\S+?):? (.*)")
# A database's word for nothing, or a spreadsheet's for an error, such as #REF!, #DIV/0! or the German #BEZUG!
_NO_VALUE = re.compile(r"n/?a|nan|null|<na>|\\n|-|#n/a|#nv|#[¡¿]?[a-z/0]{3,8}[!?]|err:\d{3}|#{3,}", re.IGNORECASE)
_PYTHON_LIST = re.compile(r"""\[\s*(?:(['"]).*['"]\s*)?\]""", re.DOTALL)
_WORKBOOK_MARK = b"PK\x03\x04"
_FENCE = re.compile(r"`{3,} ?\w*")  # Markdown's, around text that was pasted from a chat or a page
_FENCED = re.compile(rf"\s*{_FENCE.pattern} *\n(.*\n) *`{{3,}}\s*", re.DOTALL)


@functools.lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """'Patient ID', 'patient_id' and 'PatientID' name one column."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True, slots=True)
class Row:
    """`row[name]` is a cell's stripped text, or '' if the table lacks the column. Any spelling of the name will do."""

    file: str
    number: int
    cells: list[str]
    positions: dict[str, int]

    def __getitem__(self, column: str) -> str:
        position = self.positions.get(column_key(column))
        return self.cells[position] if position is not None and position < len(self.cells) else ""

    @property
    def origin(self) -> str:
        return f"{self.file}, row {self.number}"


@dataclass(frozen=True)
class Table:
    name: str
    header: tuple[str, ...]  # as the file spells it
    rows: list[Row]

    def find(self, *columns: str) -> str:
        """The first of these columns that the table has, or ''."""
        keys = {column_key(name) for name in self.header} - {""}
        return next((column for column in columns if column_key(column) in keys), "")

    def spelt(self, columns: Iterable[str]) -> list[str]:
        """Those of these columns that the table has, as it spells them."""
        header = {column_key(name): name for name in self.header if column_key(name)}
        return list(dict.fromkeys(header[key] for key in map(column_key, columns) if key in header))

    def require(self, *columns: str, advice: str = "") -> str:
        """As `find`, but having none of them is an error."""
        if found := self.find(*columns):
            return found
        wanted = " or ".join(map(repr, columns))
        present = ", ".join(repr(name[:40]) for name in self.header[:30] if name)
        raise InputError(f"{self.name}: has no column {wanted}. Its columns are {present}. {advice}".strip())


def cell(row: Row, column: str) -> str:
    """A cell's text, or '' where a database or a spreadsheet wrote its word for nothing or for an error."""
    text = row[column]
    return "" if _NO_VALUE.fullmatch(text) else text


def split_list(text: str) -> list[str]:
    if _PYTHON_LIST.fullmatch(text):  # how pandas saves a list
        return [item.strip() for _, item in re.findall(r"""(['"])(.*?)\1""", text)]
    return [item.strip() for item in re.split(r"[|\n]", text)] if text else []


def read_bytes(path: PathLike, limit: int = limits.MAX_TABLE_BYTES) -> bytes:
    """A file's content, expanded if it is gzipped."""
    path = Path(path)
    try:
        size = path.stat().st_size
        if size > limit:
            raise limits.too_large(path, limit)
        with path.open("rb") as file:
            if not file.peek(2).startswith(b"\x1f\x8b"):
                return limits.read_at_most(file, limit, path)
            with gzip.open(file) as expanded:
                return limits.read_at_most(expanded, limits.expansion_limit(size, limit), path, "expands to")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error}).") from error


def read_text(path: PathLike, limit: int = limits.MAX_TABLE_BYTES) -> str:
    """A text file in UTF-8, UTF-16, GB18030 or Windows-1252. Every line end becomes '\\n'."""
    return _unfenced(decode_text(read_bytes(path, limit), str(path)))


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
    sample = " ".join(_FOREIGN.findall(str(match)))[:_SAMPLED_CHARACTERS]
    simplified = opencc.OpenCC("t2s").convert(_NONSENSE.sub("", sample))
    plain = (character for character in simplified if not character.isascii())
    usual = sum(bool(sign.encode("cp1252", "ignore") or sign.encode("gb2312", "ignore")) for sign in plain)
    return usual >= 0.8 * sum(not sign.isascii() for sign in sample) and not _SPELT_OUT_UTF8.search(sample)


def _unfenced(text: str) -> str:
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def _is_fence(cells: list[str]) -> bool:
    return bool(cells and _FENCE.fullmatch(cells[0]) and not any(cells[1:]))


def read_table(path: PathLike, expected: Collection[str] | Callable[[str], bool] = (), headless: bool = False) -> Table:
    """A CSV, TSV, JSON, JSON Lines or xlsx file, whatever its suffix says.

    `expected` are the columns that the caller may read, or a test for their names. They tell the header from a title
    above it, and pick the delimiter or the sheet. Without any of them, the header is the first of the widest rows.
    With `headless`, a file of reports may lack a header: it then gets the column `text`, and `id` if it has ids.
    """
    name, content = Path(path).name, read_bytes(path)
    is_column = expected if callable(expected) else is_one_of(expected)
    if content.startswith(_WORKBOOK_MARK):
        return _headed_table(grids.workbook_grids(content, name), name, is_column)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name}: an old or password-protected Excel file. Save it as plain xlsx, or as CSV.")
    text = decode_text(content, name)
    bare, suffix = _unfenced(text), Path(name.lower().removesuffix(".gz")).suffix
    if grids.is_json_lines(bare) or (suffix in (".jsonl", ".ndjson") and not bare.lstrip().startswith("[")):
        return table_of(grids.json_line_records(bare, name), name, is_column)
    if _JSON_START.match(bare) or suffix == ".json":
        records = grids.json_records(grids.parse_json(bare, name), name, is_column)
        return table_of(enumerate(records, 1), name, is_column)
    if headless and (table := _headless_table(bare, name, is_column)):
        return table
    table = _headed_table(grids.delimited_grids(text, name), name, is_column)
    _refuse_shifted_rows(table.rows, len(table.header))
    return table


def is_one_of(columns: Iterable[str]) -> Callable[[str], bool]:
    keys = set(map(column_key, columns)) - {""}
    return lambda name: column_key(name) in keys


def table_of(records: Iterable[tuple[int, grids.Record]], name: str, is_column: Callable[[str], bool] = bool) -> Table:
    """From numbered objects. The keys of an object within one become columns too, as `meta.id`."""
    flat = [(number, _flattened(record)) for number, record in records]
    keys = list(dict.fromkeys(key for _, record in flat for key in record))
    header = tuple(map(grids.json_cell, keys))
    positions = _positions(header, name, is_column)
    _check_length(len(flat), name)
    rows = [Row(name, number, [grids.json_cell(record.get(key)) for key in keys], positions) for number, record in flat]
    return Table(name, header, rows)


def _flattened(record: grids.Record) -> grids.Record:
    inner = {key: value for key, value in record.items() if isinstance(value, dict)}
    flat = {f"{key}.{name}": value for key, own in inner.items() for name, value in own.items()}
    return {key: value for key, value in record.items() if key not in inner} | flat


def _positions(header: Sequence[str], name: str, is_column: Callable[[str], bool]) -> dict[str, int]:
    if len(header) > limits.MAX_TABLE_COLUMNS:
        raise InputError(f"{name}: has over the limit of {limits.MAX_TABLE_COLUMNS:,} columns.")
    positions: dict[str, int] = {}
    for position, key in enumerate(map(column_key, header)):
        if key and positions.setdefault(key, position) != position and is_column(header[position]):
            raise InputError(f"{name}: two columns are named {header[position]!r}. Rename or remove one.")
    return positions


def _check_length(rows: int, name: str) -> None:
    if rows > limits.MAX_TABLE_ROWS:
        raise InputError(f"{name}: has over the limit of {limits.MAX_TABLE_ROWS:,} rows.")


def _headed_table(candidates: list[grids.Grid], name: str, is_column: Callable[[str], bool]) -> Table:
    grid, header_number, header = _find_header(candidates, is_column, name)
    positions = _positions(header, name, is_column)
    rows, outside = [], False
    for number, cells in grid():
        _check_length(number, name)
        if number <= header_number or not any(cells) or cells == header:  # joined files repeat their header
            continue
        if _is_fence(cells):
            outside = not outside
        elif outside:
            raise InputError(f"{name}, row {number}: text follows the ``` that ends the table. Remove one of them.")
        else:
            rows.append(Row(name, number, cells, positions))
    return Table(name, tuple(header), rows)


def _headless_table(text: str, name: str, is_column: Callable[[str], bool]) -> Table | None:
    """Rows of an id and a report, a CSV file of reports alone, or lines of text. None if there is a header."""
    candidates, is_table = grids.delimited_grids(text, name), name.lower().endswith(TABLE_SUFFIXES)
    tops = [[cells for _, cells in itertools.islice(_top_rows(grid), _TITLE_ROWS)] for grid in candidates]
    for cells in itertools.chain(*tops):  # spreadsheets save tables as .txt too
        if any(map(is_column, cells)) and not any(map(grids.is_prose, cells)) and (is_table or len(cells) > 1):
            return None
    for grid, top in zip(candidates, tops, strict=True):
        if not (top and any(map(grids.is_prose, top[0]))):
            continue
        with contextlib.suppress(InputError):  # a wrong delimiter trips over quotes
            rows = [(number, cells if grids.is_prose(top[0][-1]) else cells[::-1]) for number, cells in grid()]
            if all(len(cells) == 2 and _BARE_ID.fullmatch(cells[0]) for _, cells in rows if any(cells)):
                return table_of(((n, {"id": cells[0], "text": cells[1]}) for n, cells in rows if any(cells)), name)
            if is_table and grid is candidates[0] and all(len(cells) < 2 for _, cells in rows):
                return table_of(((number, {"text": "".join(cells)}) for number, cells in rows), name)
    return None if is_table else _line_table(text, name, is_column)


def _line_table(text: str, name: str, is_column: Callable[[str], bool]) -> Table:
    """One report a line, which has an id only if each of several lines opens with one of its own."""
    lines = list(enumerate(text.removesuffix("\n").split("\n") if text else [], 1))
    if lines and is_column(lines[0][1]) and not grids.is_prose(lines[0][1]):
        del lines[0]
    matches = {number: _LINE_WITH_ID.fullmatch(line) for number, line in lines if line.strip()}
    if len({match[1] for match in matches.values() if match}) == len(matches) > 2:
        return table_of(((n, {"id": match[1], "text": match[2]}) for n, match in matches.items() if match), name)
    return table_of(((number, {"text": line}) for number, line in lines), name)


def _refuse_shifted_rows(rows: list[Row], columns: int) -> None:
    """A delimiter in unquoted text shifts the later cells. One that ends every row is only a habit."""
    habit = len({len(row.cells) for row in rows}) == 1
    shifted = [row for row in rows if len(row.cells) > columns and (any(row.cells[columns:]) or not habit)]
    if shifted:
        raise InputError.listing(
            f"{rows[0].file}: some rows have more cells than its {columns} columns.",
            [f"row {row.number}: {len(row.cells)} cells" for row in shifted],
            "Put text that holds the delimiter in quotes.",
        )


def _top_rows(grid: grids.Grid) -> Iterator[tuple[int, list[str]]]:
    with contextlib.suppress(InputError):  # a wrong delimiter trips over quotes; the right one is read again in full
        filled = (
            row for row in itertools.islice(grid(), 20 * _HEADER_SEARCH_ROWS) if any(row[1]) and not _is_fence(row[1])
        )
        yield from itertools.islice(filled, _HEADER_SEARCH_ROWS)


def _find_header(
    candidates: list[grids.Grid], is_column: Callable[[str], bool], name: str
) -> tuple[grids.Grid, int, list[str]]:
    def likeness(row: tuple[int, list[str]]) -> tuple[int, int]:
        names = {column_key(text): text for text in row[1][: limits.MAX_TABLE_COLUMNS] if len(text) < 100}
        names.pop("", None)
        known = sum(map(is_column, names.values()))
        return known, 0 if known else len(names)

    headers = []
    for grid in candidates:
        rows = list(_top_rows(grid))
        if rows:
            best = max(rows, key=likeness)
            headers.append((likeness(best), grid, *best))
    if not headers:
        for grid in candidates:
            next(grid(), None)  # raises the fault that hid the first row
        raise InputError(f"{name}: is empty.")
    score, grid, number, header = max(headers, key=lambda found: found[0])
    # Two delimiters cannot both give two known columns, so a tie is between sheets.
    if score[0] > 1 and sum(found[0] == score for found in headers) > 1:
        raise InputError(f"{name}: several sheets hold such a table. Put the rows in one sheet, or hide the others.")
    return grid, number, header
