import csv
import gzip
import io
import json
import zipfile
from dataclasses import replace

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.io import files, limits
from cmas_jax.io.tables import read_table, read_text

HEADER = ["id", "patient", "split", "images", "findings", "impression"]
ENGLISH = [
    ["007", "01", "train", "img/a.png", 'Clear lungs, no "haze". Tube at 30°; fine.', "Normal – naïve read."],
    ["7", "02", "test", "img/b.png", "Small effusion.", ""],
]
CHINESE = [["007", "01", "train", "img/a.png", "两肺清晰。心影不大。", "未见异常。"]]
PROPERTY = settings(
    derandomize=True, max_examples=120, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def text(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


def workbook(*sheets, number_format=None):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        if number_format:
            sheet["A2"].number_format = number_format
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def edited(rows, old, new):
    return [[cell.replace(old, new) for cell in row] for row in rows]


FORMS = {
    "comma": text,
    "semicolon": lambda rows: text(rows, delimiter=";"),
    "tab": lambda rows: text(rows, delimiter="\t"),
    "separator line": lambda rows: "sep=;\n" + text(rows, delimiter=";"),
    "old Mac line ends": lambda rows: text(rows, lineterminator="\r"),
    "spaces around cells": lambda rows: text(rows, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "delimiter after each row": lambda rows: text([rows[0], *([*row, ""] for row in rows[1:])]),
    "header case and spacing": lambda rows: text(
        [[" ID", "Patient ID", "SPLIT ", "Image Path", "Findings:", "IMPRESSION"], *rows[1:]]
    ),
    "title": lambda rows: text([["Chest export, 2024; all sites"], ["Report", "March"], [], *rows]),
    "empty rows": lambda rows: text([[], rows[0], [""] * 6, *rows[1:], [], [" "]]),
    "repeated header": lambda rows: text([*rows[:2], rows[0], *rows[2:]]),
    "multi-line cells": lambda rows: text(
        edited(edited(edited(rows, ". ", ".\r\n"), " eff", "\neff"), "。心", "。\n心")
    ),
    "Windows paths": lambda rows: text(edited(rows, "img/", ".\\IMG\\")),
    "Windows drive": lambda rows: text(edited(rows, "img/", "D:\\export\\img\\")),
    "ids kept as text": lambda rows: text(edited(rows, "007", '="007"')),
    "missing values": lambda rows: text([[cell or "NULL" for cell in row] for row in rows]),
    "UTF-8 with a mark": lambda rows: text(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: text(rows, delimiter="\t").encode("utf-16"),
    "UTF-16 LE unmarked": lambda rows: text(rows).encode("utf-16-le"),
    "UTF-16 BE unmarked": lambda rows: text(rows).encode("utf-16-be"),
    "legacy encoding": lambda rows: text(rows).encode("gb18030" if rows[1:] == CHINESE else "cp1252"),
    "gzip": lambda rows: gzip.compress(text(rows).encode()),
    "JSON Lines": lambda rows: "\n\n".join(json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]),
    "xlsx": lambda rows: workbook([["Notes"]], [["Export"], [], *rows[:-1], [*rows[-1], "a remark"]]),
    "xlsx numbers": lambda rows: workbook([rows[0], *([int(r[0]), *r[1:]] for r in rows[1:])], number_format="000"),
}


@pytest.mark.parametrize("rows", [ENGLISH, CHINESE], ids=["en", "zh"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_studies(form, rows, write, read):
    expected = [Study(row[0], row[1], (str(write(row[3])),), row[4], row[5], row[2]) for row in rows]
    archive = read(write("manifest.csv", FORMS[form]([HEADER, *rows])))
    assert [replace(study, origin="") for study in archive.studies] == expected
    assert archive.skipped == []


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *(("cp1252", words) for words in ("é", "naïve", "30°C", "It’s “fine”", "Größe", "5 ± 2 µm", "café.”")),
        *(("gb18030", words) for words in ("正常", "肺", "两肺清晰", "右肺3cm结节", "T12骨折", "It’s 30°")),
    ],
)
def test_short_files_decode_rightly(encoding, words, write):
    content = f"id,findings\n1,{words}\n"
    assert read_text(write("a.txt", content.encode(encoding))) == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        ("id,text\n1,肺に異常はありません\n".encode("shift_jis"), "is not UTF-8"),
        ("id,text\n1,两肺清晰，心影不大。".encode()[:-1], "line 2: damaged"),
        (b"id,text\n1,a\x00b\n2,c", "NUL"),
        (b'id,text\n1,"open\n2,closed\n', "row 2: a quote is left open"),
        (b"id,text\n1,clear, no effusion\n", "row 2: 3 cells"),
        (b"id,text,tags\n1,clear,\n2,clear, no effusion,\n", "row 3: 4 cells"),
        (b"id,text,Text\n1,a,b\n", "two columns are named 'Text'"),
        (b'{"id": 1}\n{"id": \n', "row 2: not valid JSON"),
        (b'{"id": 1}\n[1]\n', "row 2: expected a JSON object"),
        (b"PK\x03\x04 cut short", "not a readable xlsx"),
        (b"\xd0\xcf\x11\xe0 old", "old or password-protected"),
        (workbook(*[[["id", "text"], [1, "a"]]] * 2), "several sheets"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(content, cause, write):
    with pytest.raises(InputError, match=f"t.csv.*{cause}".replace(".*", "(?s:.*)")):
        read_table(write("t.csv", content), ("id", "text"))


def test_guarded_cells_read_back(tmp_path):
    cells = ["=SUM(A1)", "- no effusion", "'=quoted", '="007"', "@home", "'tis"]
    files.write_csv(tmp_path / "t.csv", ["id", "text"], enumerate(cells))
    assert [row["text"] for row in read_table(tmp_path / "t.csv").rows] == cells


def test_expansion_is_limited(write, monkeypatch):
    monkeypatch.setattr(limits, "MEBIBYTE", 1024)
    zeros, buffer = bytes(2_000_000), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", zeros)
    for content in (gzip.compress(zeros), buffer.getvalue()):
        with pytest.raises(InputError, match="expands to over the limit"):
            read_table(write("t", content))


def test_size_is_limited(write, monkeypatch):
    with pytest.raises(InputError, match="is over the limit"):
        read_text(write("t.txt", "x" * 11), limit=10)
    with pytest.raises(InputError, match="1,000 columns"):
        read_table(write("t.csv", "a," * 1001))
    monkeypatch.setattr(limits, "MAX_TABLE_ROWS", 3)
    with pytest.raises(InputError, match="3 rows"):
        read_table(write("t.csv", "id\n1\n2\n3\n"))


@PROPERTY
@given(
    cells=st.lists(st.text("ab 0,;\t|\"'=\n肺é", max_size=12).map(str.strip), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_cells_survive(write, cells, delimiter, encoding):
    rows = [["id", "text"], *([number, files.guard_cell(cell)] for number, cell in enumerate(cells))]
    table = read_table(write("t.csv", text(rows, delimiter=delimiter).encode(encoding)), ("id", "text"))
    assert [row["text"] for row in table.rows] == cells


PIECES = [b"id,images,findings\n", b"id", b"1", b",", b";", b'"', b"\n", b"\r", b"\0", b"[", b"{", b"}", b'"id":']
PIECES += [b"\xff\xfe", b"\x1f\x8b", b"PK\x03\x04", b"\xb7\xce", b"\\ud800", b"|", b"/"]


@PROPERTY
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=14).map(b"".join), st.booleans())
def test_any_bytes_give_studies_or_our_error(write, read, content, with_header):
    try:
        archive = read(write("t.csv", PIECES[0] * with_header + content))
    except InputError as error:
        assert "t.csv" in str(error)
    else:
        assert archive.studies or archive.problems


@pytest.mark.parametrize(
    "text",
    [
        "```csv\nid,report\n1,Clear.\n2,Edema.\n```\n",
        "Here is the table:\r\n\r\n```\r\nid;report\r\n1;Clear.\r\n2;Edema.\r\n```",
        "id,report\n1,Clear.\n2,Edema.\n```,\n",
        "```csv\nid,report\n1,Clear.\n```\n\n```csv\nid,report\n2,Edema.\n```\n",
        '```jsonl\n{"id": 1, "report": "Clear."}\n{"id": 2, "report": "Edema."}\n```\n',
    ],
)
def test_a_markdown_fence_is_no_row(tmp_path, text):
    (path := tmp_path / "pasted.csv").write_bytes(text.encode())
    assert [row.cells for row in read_table(path, ["id", "report"]).rows] == [["1", "Clear."], ["2", "Edema."]]


def test_a_fence_in_a_cell_stays_and_prose_after_a_fence_is_refused(tmp_path):
    (path := tmp_path / "pasted.csv").write_text('```csv\nreport\n"Clear.\n```\nEdema."\n```\n')
    assert [row["report"] for row in read_table(path).rows] == ["Clear.\n```\nEdema."]
    path.write_text("```csv\nreport\nClear.\n```\nI hope this helps.\n")
    with pytest.raises(InputError, match="row 5: text follows"):
        read_table(path, ["report"])


def test_a_fence_around_lines_of_text_is_no_line(tmp_path):
    (path := tmp_path / "pasted.txt").write_text("```text\nClear.\n\nEdema.\n```\n")
    assert read_text(path) == "Clear.\n\nEdema.\n"
