"""Which column of a report table holds which field."""

import re

from cmas_jax.errors import InputError
from cmas_jax.io.tables import Table, column_key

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
        "indication",
        "indications",
        "reason_for_exam",
        "clinical_history",
        "history",
        "检查目的",
        "临床病史",
    ),
    "patient": ("patient", "patient_id", "subject_id", "mrn", "患者编号", "患者ID", "病人ID", "病历号"),
    "split": ("split",),
    "view": ("view", "views", "view_position", "projection", "体位"),
    "tags": ("tags",),
    "accession": ("accession", "accession_number", "accession_no", "检查号"),
    "study_uid": ("study_uid", "study_instance_uid"),
}
ADVICE = "Name other columns with data.columns (--columns), as in 'id=Accession No,findings=Body'."


class Columns(dict[str, str]):
    """Each field's column, or '' where the table has none."""

    named: frozenset[str] = frozenset()  # the fields whose column the user chose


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


def expected_columns(named: dict[str, str]) -> list[str]:
    return [name for field, names in _NAMES.items() for name in ((named[field],) if field in named else names)]


def choose_columns(table: Table, named: dict[str, str]) -> Columns:
    taken = {column_key(column) for column in named.values()}
    columns = {
        field: table.find(*(name for name in names if column_key(name) not in taken)) for field, names in _NAMES.items()
    }
    columns |= {field: column and table.require(column, advice=ADVICE) for field, column in named.items()}
    if named.get("report"):
        columns |= {section: "" for section in ("findings", "impression") if section not in named}
    if not (columns["findings"] or columns["impression"] or columns["report"]):
        table.require("findings", "impression", "report", advice=ADVICE)
    chosen = Columns(columns)
    chosen.named = frozenset(named)
    return chosen


def rival_columns(table: Table, columns: Columns, field: str) -> list[str]:
    """The unused columns that also bear one of the field's names."""
    taken = set(map(column_key, columns.values()))
    names = () if field in columns.named else _NAMES[field]
    return [name for name in names if table.find(name) and column_key(name) not in taken]
