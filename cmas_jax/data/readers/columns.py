"""Which column of a table of reports holds which field, and an account of that for the user."""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

from cmas_jax.data.image_files import IMAGE_SUFFIXES
from cmas_jax.data.splits import split_named
from cmas_jax.data.study import SECTIONS, Archive
from cmas_jax.errors import InputError
from cmas_jax.io.tables import Row, Table, cell, column_key
from cmas_jax.metrics.clinical import CONDITIONS
from cmas_jax.text.sections import cut_report

# For each field, the names that are tried, in order.
_NAMES = {
    "id": ("id", "study_id", "uid", "exam_id", "report_id", "case_id", "编号"),
    "images": (
        *("images", "image", "image_path", "image_paths", "image_file", "image_files", "filename", "filenames"),
        *("file", "files", "file_path", "path", "图像", "图片", "图像路径", "文件名"),
    ),
    "findings": ("findings", "finding", "检查所见", "影像所见", "影像表现", "影像学表现", "影像描述"),
    "impression": ("impression", "impressions", "conclusion", "诊断意见", "影像诊断", "诊断结论", "检查结论", "印象"),
    "report": ("report", "report_text", "text", "报告", "报告内容"),
    "indication": (
        *("indication", "indications", "reason_for_exam", "clinical_history", "history"),
        *("检查目的", "临床病史"),
    ),
    "patient": ("patient", "patient_id", "subject_id", "mrn", "患者编号", "患者ID", "病人ID", "病历号"),
    "split": ("split",),
    "view": ("view", "views", "view_position", "projection", "体位"),
    "tags": ("tags",),
    "accession": ("accession", "accession_number", "accession_no", "检查号"),
    "study_uid": ("study_uid", "study_instance_uid"),
}
NIH_FINDINGS = (
    *("atelectasis", "cardiomegaly", "consolidation", "edema", "effusion", "emphysema", "fibrosis", "hernia"),
    *("infiltration", "mass", "nodule", "pleural_thickening", "pneumonia", "pneumothorax"),
)
NIH_TAGS = "Finding Labels"
ADVICE = "Name other columns with data.columns (--columns), as in 'id=Accession No,findings=Body'."

_LABEL = re.compile(r"(-1|1|0)(?:[.,]0+)?(?:[Ee]\+?0+)?|(0)[Ee]-\d+|")
_SAMPLED_ROWS = 2000
_MOST_NAMED = 40
_HEADED_SHARE = 0.1  # a few stray headings are found in any archive
_RESEMBLANCES = {  # the key of a column that probably holds a field
    "split": r"split|subset|partition|^(data)?set$|^fold|^phase$|^(is)?(train|test)(ing|val|test|set)*$|划分|数据集",
    "patient": r"^(?!.*(name|age|sex|gender|date|position|orient)).*(patient|subject|person)|^pid$|患者号|住院号",
    "findings": r"finding(?!label)|所见|表现",
    "impression": r"impression|conclusion|印象|结论|诊断意见",
    "view": r"^view|view$|projection|frontal",
    "id": r"(study|exam|report|case)(id|no|num|number|key)$",
}
_NEVER_GUESSED = ("id", "images", "findings", "impression", "report", "patient")


class Columns(dict[str, str]):
    """Each field's column, or '' where the table has none."""

    named: frozenset[str] = frozenset()  # the fields whose column the user chose
    conditions: tuple[str, ...] = ()  # columns of 1, 0, -1 and blank, which label the rows that have no text

    @property
    def has_text(self) -> bool:
        return any(self[field] for field in (*SECTIONS, "report"))


def parse_mapping(mapping: str) -> dict[str, str]:
    """'id=Accession No,split=' renames one field's column, and ignores another's."""
    named = {}
    for entry in filter(str.strip, re.split(r",(?=[^,=]*=)", mapping.strip(", "))):
        field, equals, column = entry.partition("=")
        field = field.strip().casefold()
        if not equals or field not in _NAMES:
            raise InputError(f"data.columns: {entry!r} is not FIELD=COLUMN. The fields are {', '.join(_NAMES)}.")
        named[field] = column.strip()
    return named


def field_names(*fields: str) -> list[str]:
    """The names that these fields' columns may have."""
    return [name for field in fields for name in _NAMES[field]]


def expected_columns(named: dict[str, str]) -> list[str]:
    usual = (name for field, names in _NAMES.items() for name in ((named[field],) if field in named else names))
    return [*usual, NIH_TAGS]


def choose_columns(table: Table, named: dict[str, str]) -> Columns:
    taken = {column_key(column) for column in named.values()}
    columns = {
        field: table.find(*(name for name in names if column_key(name) not in taken)) for field, names in _NAMES.items()
    }
    columns |= {field: column and table.require(column, advice=ADVICE) for field, column in named.items()}
    if named.get("report"):
        columns |= {section: "" for section in SECTIONS if section not in named}
    chosen = Columns(columns)
    chosen.named = frozenset(named)
    if not chosen.has_text:  # ChestX-ray14's names
        for field, column in (("images", "Image Index"), ("tags", NIH_TAGS)):
            chosen[field] = columns[field] if field in named else columns[field] or table.find(column)
    if not (chosen["tags"] or "tags" in named):
        found = filter(table.find, dict.fromkeys((*CONDITIONS, *NIH_FINDINGS)))
        chosen.conditions = tuple(
            name
            for name in found
            if not chosen.has_text or all(_LABEL.fullmatch(cell(row, name)) for row in table.rows)
        )
    if not (chosen.has_text or chosen["tags"] or chosen.conditions or "findings" in named):
        table.require("findings", "impression", "report", "tags", advice=ADVICE)
    return chosen


def label_in(row: Row, condition: str) -> int | None:
    """A cell in CheXpert's manner: 1 if present, 0 if denied, -1 if uncertain, and None if blank."""
    is_error = row[condition].startswith("#")  # which must not pass for a blank, as that means absent
    if not is_error and (match := _LABEL.fullmatch(cell(row, condition).replace("−", "-"))):
        return int(match[1] or match[2]) if match[0] else None
    raise InputError(f"{row.origin}: {condition} is {row[condition][:40]!r}. Write 1, 0, -1 (uncertain) or nothing.")


def _rival_columns(table: Table, columns: Columns, field: str) -> list[str]:
    """The unused columns that also bear one of the field's names."""
    taken = set(map(column_key, columns.values()))
    names = () if field in columns.named else _NAMES[field]
    return [name for name in names if table.find(name) and column_key(name) not in taken]


def account_for_columns(table: Table, columns: Columns, archive: Archive, derived: Sequence[str] = ()) -> None:
    """Notes which columns are read, and warns of those whose neglect could change a result.

    `derived` are columns that the reader has used in its own way.
    """
    spelt = {column_key(name): name for name in table.header}
    used = {field: spelt[column_key(column)] for field, column in columns.items() if column}
    for field, column in used.items():
        for rival in _rival_columns(table, columns, field):
            _check_rival(table, field, column, spelt[column_key(rival)], archive)
    rows = table.rows[:: len(table.rows) // _SAMPLED_ROWS + 1]
    has_bare_rows = any(not any(cell(row, columns[field]) for field in (*SECTIONS, "report")) for row in table.rows)
    conditions = table.spelt([*columns.conditions, "No Finding"]) if columns.conditions and has_bare_rows else []
    ignored = [
        name for key, name in spelt.items() if key and name not in (*used.values(), *table.spelt(derived), *conditions)
    ]
    archive.notes["columns"] = ", ".join(
        field if column_key(field) == column_key(column) else f"{field} from {column[:40]!r}"
        for field, column in used.items()
    ) + f", labels from {_listed(conditions, 0)}" * bool(conditions)
    archive.notes["ignored"] = _listed(ignored, _unnamed_count(table))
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


def _check_rival(table: Table, field: str, column: str, rival: str, archive: Archive) -> None:
    """A column with the field's own name wins. Between two other names, nothing decides."""
    pairs = {(row[column], row[rival]) for row in table.rows}
    if not any(other for _, other in pairs) or _agree(field, pairs):
        return
    doubt = f"{column!r} and {rival!r} could each be the {field}, and they differ."
    if field in _NEVER_GUESSED and column_key(column) != field:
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
    return next((field for field, pattern in _RESEMBLANCES.items() if re.search(pattern, column_key(name))), "")


def _unnamed_count(table: Table) -> int:
    blank = [position for position, name in enumerate(table.header) if not column_key(name)]
    return sum(any(any(row.cells[position : position + 1]) for row in table.rows) for position in blank)


def _listed(columns: Sequence[str], unnamed: int) -> str:
    names = [repr(name[:40]) for name in columns[:_MOST_NAMED]]
    names += [f"{len(columns) - _MOST_NAMED} more"] * (len(columns) > _MOST_NAMED)
    names += [f"{unnamed} with no name"] * bool(unnamed)
    return ", ".join(names) or "no column"
