"""The scores of each file that `compare` is given, and of the fixed report, on the same studies."""

import contextlib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.tables import column_key
from cmas_jax.metrics.measure import Estimate, estimates_of
from cmas_jax.metrics.registry import Metric
from cmas_jax.scoring.arguments import Reports, path_of
from cmas_jax.scoring.report_columns import PREDICTION, REFERENCE
from cmas_jax.scoring.report_files import ReportFile, carries_references
from cmas_jax.scoring.run_records import stored_scores
from cmas_jax.scoring.scoring import Scoring, prepare_scoring, read_file
from cmas_jax.scoring.scoring_options import Options
from cmas_jax.scoring.tagged_runs import tagged_runs
from cmas_jax.text.labeller import Labeller

SHUFFLED = "shuffled"
FIXED = -1  # the fixed report's place among the systems


@dataclass
class Scored:
    scores: dict[str, Any]  # as `score` gives them, without intervals
    estimates: dict[str, Estimate]

    def add(self, estimates: dict[str, Estimate], prefix: str = "") -> None:
        self.estimates |= {prefix + key: estimate for key, estimate in estimates.items()}
        self.scores |= {prefix + key: estimate.value for key, estimate in estimates.items()}


def score_systems(
    sources: Sequence[tuple[str, Reports]],
    references: Reports | None,
    options: Options,
    metrics: Sequence[Metric],
    columns: Collection[str],
) -> dict[int, Scored]:
    """By place. `columns` with a prefix add scores, as "shuffled:f1" and "impression:cider" do."""
    section, paths = options["section"], [path_of(source) or "" for _, source in sources]
    given = [read_file(source, PREDICTION, options, name) for name, source in sources]
    wanted = _references(references, paths, options)
    scoring = prepare_scoring(given, wanted, options, metrics, seek_fixed=True)
    systems = _scored(scoring, range(len(given)))
    runs = {place: paths[place] for place, file in enumerate(given) if column_key(file.text_column) == section}
    _add_tags(systems, {place: path for place, path in runs.items() if path}, scoring, section)
    del scoring
    prefixes = {column.rpartition(":")[0] for column in columns}
    if SHUFFLED in prefixes:
        for place, path in enumerate(paths):
            systems[place].add(_shuffled(path, section, systems[place]), f"{SHUFFLED}:")
    for other in filter(prefixes.__contains__, SECTIONS):
        again = systems
        if other != section:
            settings = options | {"section": other, "prediction_column": (), "reference_column": ()}
            if not any(column.startswith(f"{other}:meteor") for column in columns):
                settings["meteor"] = ""
            again = _other_section(sources, given, references, wanted, settings, metrics)
        for place in again.keys() & systems.keys():
            systems[place].add({k: one for k, one in again[place].estimates.items() if ":" not in k}, f"{other}:")
    return systems


def _scored(scoring: Scoring, places: Sequence[int]) -> dict[int, Scored]:
    scorer, systems = scoring.scorer, dict(zip(places, scoring.systems, strict=True))
    systems |= {FIXED: scoring.constant} if scoring.constant else {}
    scorer.expect(list(systems.values()))
    return {
        place: Scored(scorer.score(texts), estimates_of(scorer.measures(texts), scorer.patients))
        for place, texts in systems.items()
    }


def _add_tags(systems: dict[int, Scored], runs: dict[int, str], scoring: Scoring, section: str) -> None:
    if isinstance(scoring.labeller, Labeller) and (tagged := tagged_runs(runs, scoring.labeller)):
        tags, whole = tagged
        if scoring.constant:
            whole[FIXED] = {section: scoring.constant[:1] * len(whole[min(whole)][section])}
        for place, reports in whole.items():
            systems[place].add(estimates_of(tags.measures(reports), tags.patients))
            systems[place].scores |= tags.score(reports) | {"scored_tags": tags.scored}


def _shuffled(path: str, section: str, system: Scored) -> dict[str, Estimate]:
    """A run's own control, for each score that is here what it was there, and so was computed in the same way."""
    model, control = (stored_scores(path, section, name) for name in ("model", "shuffled_images"))
    return {
        key: Estimate((control[key],))
        for key, estimate in system.estimates.items()
        if model.get("studies") == system.scores["studies"]
        and all(isinstance(stored.get(key), float) for stored in (model, control))
        and math.isclose(model[key], estimate.value, abs_tol=1e-9)
    }


def _other_section(
    sources: Sequence[tuple[str, Reports]],
    given: Sequence[ReportFile],
    references: Reports | None,
    wanted: ReportFile,
    options: Options,
    metrics: Sequence[Metric],
) -> dict[int, Scored]:
    """Of the systems that write it."""
    files = {}
    for place, (name, source) in enumerate(sources):
        with contextlib.suppress(InputError):  # the file was read once, so it only lacks the section
            if _is_another_section(file := read_file(source, PREDICTION, options, name), given[place]):
                files[place] = file
    if not files:
        raise InputError(f"No system has any {options['section']}. Leave out the columns that need it.")
    others = _references(references, [path_of(sources[place][1]) or "" for place in files], options)
    if not _is_another_section(others, wanted):
        raise InputError(f"{others.name}: has no {options['section']}. Leave out the columns that need it.")
    options = options | {"id_column": ()}  # the files have been read by them
    return _scored(prepare_scoring(list(files.values()), others, options, metrics, seek_fixed=True), list(files))


def _is_another_section(file: ReportFile, first: ReportFile) -> bool:
    """Text without headings is read as whichever section is asked for."""
    texts = [report.text for report in file.reports]
    return any(texts) and texts != [report.text for report in first.reports]


def _references(references: Reports | None, paths: Sequence[str], options: Options) -> ReportFile:
    """Those given, or else those that the systems' own files hold."""
    if references is not None:
        return read_file(references, REFERENCE, options, "references")
    paths = [
        path for path in paths if path and carries_references(path, options["section"], options["reference_column"])
    ]
    if not paths:
        raise InputError("None of these is a run, or a table with reference columns. Name them with --references.")
    first = read_file(paths[0], REFERENCE, options, "references")
    texts = {report.id or place: report.text for place, report in enumerate(first.reports)}
    for path in paths[1:]:
        file = read_file(path, REFERENCE, options, "references")
        own = {report.id or place: report for place, report in enumerate(file.reports)}
        shared, lone = len(own.keys() & texts.keys()), own.keys() ^ texts.keys()
        if shared and any(own[key].text if key in own else texts[key] for key in lone):
            raise InputError(
                f"{first.name} and {file.name} answer different studies: {len(texts):,} and {len(own):,}, with "
                f"{shared:,} in common. Scores on different test splits do not compare. Make a table for each."
            )
        for key, report in own.items():
            if texts.get(key, report.text) != report.text:
                raise InputError(
                    f"{file.name} and {first.name} hold different references ({report.origin}). "
                    "Compare runs on the same data, or choose the references with --references."
                )
    return first
