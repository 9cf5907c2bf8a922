"""Kaggle's copy of IU X-Ray: a table of reports, and a table of their images."""

from collections import defaultdict
from pathlib import Path

from cmas_jax.data.readers.manifest import cell
from cmas_jax.data.study import Archive, Skipped, Study
from cmas_jax.io.tables import Row, read_table

REPORTS_FILE = "indiana_reports.csv"
PROJECTIONS_FILE = "indiana_projections.csv"


def read_kaggle(folder: Path) -> Archive:
    """Ids take Open-i's form, so that an R2Gen split applies."""
    reports = read_table(folder / REPORTS_FILE, ("uid", "MeSH", "findings", "impression"))
    projections = read_table(folder / PROJECTIONS_FILE, ("uid", "filename", "projection"))
    for table, columns in ((reports, ("uid", "findings", "impression")), (projections, ("uid", "filename"))):
        for column in columns:
            table.require(column)
    images: dict[str, list[Row]] = defaultdict(list)
    for row in projections.rows:
        images[row["uid"]].append(row)
    archive = Archive("kaggle_indiana")
    archive.notes["rows"] = "reports and projections are joined by 'uid'"
    for row in reports.rows:
        study_id, listed = f"CXR{row['uid']}", images.get(row["uid"], [])
        tags = tuple(tag.strip() for tag in row["MeSH"].split(";") if tag.strip())
        archive.studies.append(
            Study(
                id=study_id,
                patient=study_id,
                images=tuple(image["filename"] for image in listed),
                findings=cell(row, "findings"),
                impression=cell(row, "impression"),
                views=tuple(image["projection"] for image in listed),
                tags=tags if reports.find("MeSH") else None,
                origin=row.origin,
                indication=cell(row, "indication"),
            )
        )
    for uid in sorted(images.keys() - {row["uid"] for row in reports.rows}):
        archive.skipped.append(Skipped(f"CXR{uid}", "has no report", f"{images[uid][0].origin}: has no report"))
    return archive
