"""Tag F1 for `compare`, when every system is a run whose data had tags."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cmas_jax.data.readers.manifest import cell, split_list
from cmas_jax.data.study import SECTIONS
from cmas_jax.evaluation.systems.report_files import RUN_PREDICTIONS
from cmas_jax.io import files
from cmas_jax.io.tables import read_table
from cmas_jax.metrics.tag_scorer import TagScorer, WholeReports, tags_to_score
from cmas_jax.text.labeller import Labeller

_logger = logging.getLogger(__name__)

_COLUMNS = ("id", "patient", "tags", *SECTIONS)


def tagged_runs(paths: Sequence[str], labeller: Labeller) -> tuple[TagScorer, list[WholeReports]] | None:
    """The scorer, and each run's whole reports in its order."""
    names = [Path(path) / RUN_PREDICTIONS if Path(path).is_dir() else Path(path) for path in paths]
    if any(name.suffix != ".csv" for name in names):
        return None
    tables = [read_table(name, _COLUMNS) for name in names]
    if not all(table.find(column) for table in tables for column in _COLUMNS):
        return None
    runs = [
        {row[table.find("id")]: {column: cell(row, table.find(column)) for column in _COLUMNS} for row in table.rows}
        for table in tables
    ]
    tags = [{study: split_list(row["tags"]) for study, row in run.items()} for run in runs]
    if any(own != tags[0] for own in tags):
        _logger.warning("The runs differ in their studies or their tags, so tag F1 is left out.")
        return None
    scored = _tags_of_run(names[0].parent) or tags_to_score(tags[0].values(), labeller)
    if not scored:
        return None
    patients = [row["patient"] or f"study {study}" for study, row in runs[0].items()]
    reports = [{section: [run[study][section] for study in runs[0]] for section in SECTIONS} for run in runs]
    return TagScorer(list(tags[0].values()), scored, labeller, patients), list(reports)


def _tags_of_run(folder: Path) -> list[str]:
    """A run is scored on the tags of its whole archive, and one split may lack some."""
    metrics = files.read_json(folder / "metrics.json") if (folder / "metrics.json").is_file() else {}
    for section in metrics.values() if isinstance(metrics, dict) else ():
        match section:
            case {"model": {"scored_tags": [*tags]}}:
                return list(map(str, tags))
    return []
