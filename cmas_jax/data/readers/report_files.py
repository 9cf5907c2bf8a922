"""A whole report, in a cell or in a text file of its own."""

from dataclasses import replace
from pathlib import Path

from cmas_jax.data.study import Archive, Study
from cmas_jax.errors import InputError
from cmas_jax.io import limits
from cmas_jax.io.tables import read_text
from cmas_jax.text.sections import cut_report


def cut_and_count(report: str, study_id: str, archive: Archive) -> tuple[str, str, str]:
    """Findings, Impression and the indication. The archive keeps count of the rest."""
    findings, impression, left_out, _, indication = cut_report(report)
    archive.cuts[study_id] = (len(findings) + len(impression) + left_out, left_out)
    return findings, impression, indication


def add_with_report(archive: Archive, study: Study, path: Path) -> None:
    """Adds the study with the file's sections, or lists it as broken."""
    try:
        findings, impression, indication = cut_and_count(
            read_text(path, limits.MAX_REPORT_FILE_BYTES), study.id, archive
        )
    except InputError as error:
        archive.skip(study, "unreadable report", str(error), broken=True)
    else:
        archive.studies.append(replace(study, findings=findings, impression=impression, indication=indication))
