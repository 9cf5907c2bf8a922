"""Text files and tables, as people save them."""

import contextlib
import functools
import gzip
import itertools
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from cmas_jax.errors import InputError
from cmas_jax.io import grids, limits
from cmas_jax.io.charsets import decode_text
from cmas_jax.io.files import PathLike

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".csv.gz", ".tsv.gz", ".jsonl.gz")

_HEADER_SEARCH_ROWS = 50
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

    def require(self, *columns: str, advice: str = "") -> str:
        """As `find`, but having none of them is an error."""
        if found := self.find(*columns):
            return found
        wanted = " or ".join(map(repr, columns))
        present = ", ".join(repr(name[:40]) for name in self.header[:30] if name)
        raise InputError(f"{self.name}: has no column {wanted}. Its columns are {present}. {advice}".strip())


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


def _unfenced(text: str) -> str:
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def _is_fence(cells: list[str]) -> bool:
    return bool(cells and _FENCE.fullmatch(cells[0]) and not any(cells[1:]))


def read_table(path: PathLike, expected: Collection[str] = ()) -> Table:
    """A CSV, TSV, JSON Lines or xlsx file, whatever its suffix says.

    `expected` are the columns that the caller may read. They tell the header from a title above it, and pick the
    delimiter or the sheet. Without any of them, the header is the first of the widest rows.
    """
    name = Path(path).name
    keys = {column_key(column) for column in expected} - {""}
    content = read_bytes(path)
    grid, header_number, header = _find_header(_grids(content, name), keys, name)
    if len(header) > limits.MAX_TABLE_COLUMNS:
        raise InputError(f"{name}: has over the limit of {limits.MAX_TABLE_COLUMNS:,} columns.")
    positions: dict[str, int] = {}
    for position, key in enumerate(map(column_key, header)):
        if key and positions.setdefault(key, position) != position and key in keys:
            raise InputError(f"{name}: two columns are named {header[position]!r}. Rename or remove one.")
    rows, outside = [], False
    for number, cells in grid():
        if number > limits.MAX_TABLE_ROWS:
            raise InputError(f"{name}: has over the limit of {limits.MAX_TABLE_ROWS:,} rows.")
        if number <= header_number or not any(cells) or cells == header:  # joined files repeat their header
            continue
        if _is_fence(cells):
            outside = not outside
        elif outside:
            raise InputError(f"{name}, row {number}: text follows the ``` that ends the table. Remove one of them.")
        else:
            rows.append(Row(name, number, cells, positions))
    if not content.startswith(_WORKBOOK_MARK):
        _refuse_shifted_rows(rows, len(header))
    return Table(name, tuple(header), rows)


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


def _grids(content: bytes, name: str) -> list[grids.Grid]:
    if content.startswith(_WORKBOOK_MARK):
        return grids.workbook_grids(content, name)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name}: an old or password-protected Excel file. Save it as plain xlsx, or as CSV.")
    text = decode_text(content, name)
    if re.match(r'\s*(\[\s*)?\{\s*["}]', _unfenced(text)) or name.lower().endswith((".jsonl", ".ndjson")):
        return [grids.json_grid(_unfenced(text), name)]
    return grids.delimited_grids(text, name)


def _top_rows(grid: grids.Grid) -> Iterator[tuple[int, list[str]]]:
    with contextlib.suppress(InputError):  # a wrong delimiter trips over quotes; the right one is read again in full
        filled = (
            row for row in itertools.islice(grid(), 20 * _HEADER_SEARCH_ROWS) if any(row[1]) and not _is_fence(row[1])
        )
        yield from itertools.islice(filled, _HEADER_SEARCH_ROWS)


def _find_header(candidates: list[grids.Grid], keys: set[str], name: str) -> tuple[grids.Grid, int, list[str]]:
    def likeness(row: tuple[int, list[str]]) -> tuple[int, int]:
        names = {column_key(cell) for cell in row[1][: limits.MAX_TABLE_COLUMNS] if len(cell) < 100} - {""}
        known = len(names & keys)
        return known, 0 if known else len(names)

    headers = []
    for grid in candidates:
        rows = list(_top_rows(grid))
        if rows:
            best = rows[0] if rows[0][0] == 0 else max(rows, key=likeness)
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
