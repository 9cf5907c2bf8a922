"""Scores against tags for `compare`, for the systems that are runs whose data had tags."""

import logging
from collections.abc import Mapping
from pathlib import Path

from cmas_jax.data.readers.manifest import cell, split_list
from cmas_jax.data.study import SECTIONS
from cmas_jax.io.tables import read_table
from cmas_jax.metrics.tags import TagScorer, WholeReports, tags_to_score
from cmas_jax.scoring.report_files import RUN_PREDICTIONS
from cmas_jax.scoring.run_records import stored_scores
from cmas_jax.text.labeller import Labeller

_logger = logging.getLogger(__name__)

_COLUMNS = ("id", "patient", "tags", *SECTIONS)


def tagged_runs(paths: Mapping[int, str], labeller: Labeller) -> tuple[TagScorer, dict[int, WholeReports]] | None:
    """The scorer, and each such run's whole reports in its order."""
    runs = {place: run for place, path in paths.items() if (run := _studies(path))}
    if not runs:
        return None
    tags, *others = ({study: split_list(row["tags"]) for study, row in run.items()} for run in runs.values())
    if any(own != tags for own in others):
        _logger.warning("The runs differ in their studies or their tags, so tag F1 is left out.")
        return None
    first = min(runs)
    # A run is scored on the tags of its whole archive, and one split may lack some.
    stored = (stored_scores(paths[first], section).get("scored_tags") for section in SECTIONS)
    scored = next((list(map(str, own)) for own in stored if isinstance(own, list)), [])
    if not (scored := scored or tags_to_score(tags.values(), labeller)):
        return None
    patients = [row["patient"] or f"study {study}" for study, row in runs[first].items()]
    reports: dict[int, WholeReports] = {
        place: {section: [run[study][section] for study in tags] for section in SECTIONS} for place, run in runs.items()
    }
    return TagScorer(list(tags.values()), scored, labeller, patients), reports


def _studies(path: str) -> dict[str, dict[str, str]]:
    name = Path(path) / RUN_PREDICTIONS if Path(path).is_dir() else Path(path)
    if name.suffix != ".csv" or not name.is_file():
        return {}
    table = read_table(name, _COLUMNS)
    if not all(map(table.find, _COLUMNS)):
        return {}
    return {row["id"]: {column: cell(row, column) for column in _COLUMNS} for row in table.rows}
