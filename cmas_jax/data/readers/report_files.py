"""A report in a text file of its own."""

from dataclasses import replace
from pathlib import Path

from cmas_jax.data import limits
from cmas_jax.data.sections import split_report
from cmas_jax.data.study import Archive, Study
from cmas_jax.data.tables import read_text
from cmas_jax.errors import InputError


def add_with_report(archive: Archive, study: Study, path: Path) -> None:
    """Adds the study with the file's sections, or lists it as broken."""
    try:
        findings, impression = split_report(read_text(path, limits.MAX_REPORT_FILE_BYTES))
    except InputError as error:
        archive.skip(study, "unreadable report", str(error), broken=True)
    else:
        archive.studies.append(replace(study, findings=findings, impression=impression))
