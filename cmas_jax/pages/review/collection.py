"""The studies under review, and what each system wrote for them."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cmas_jax.data.archive import read_archive
from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.errors import InputError
from cmas_jax.io.files import cache_root
from cmas_jax.runs.run import DESCRIPTION, PREDICTIONS, Run
from cmas_jax.scoring.report_columns import PREDICTION, REFERENCE
from cmas_jax.scoring.report_files import Report, ReportFile, Source
from cmas_jax.scoring.report_pairs import pair_reports
from cmas_jax.text.sections import tidy

_logger = logging.getLogger(__name__)

CONTROL_NAMES = REFERENCE_NAME, NORMAL_NAME = "reference", "normal report"


class System(NamedTuple):
    name: str
    sections: tuple[str, ...]  # those that it writes
    reports: dict[str, dict[str, str]]  # by study, then by section


class Matching(NamedTuple):
    """How a file of predictions is read, as in `score`."""

    prediction_column: Sequence[str] = ()
    id_column: Sequence[str] = ()
    by_order: bool = False


@dataclasses.dataclass(frozen=True)
class Collection:
    runs: dict[str, Run]  # by name. The first gives the labeller and the archive
    systems: list[System]
    archive: dict[str, Study]  # by id, of every split. A missing image's path is ""

    @property
    def run(self) -> Run:
        return next(iter(self.runs.values()))

    @property
    def studies(self) -> list[Study]:
        """Those that the first system answered."""
        return [self.archive[study] for study in self.systems[0].reports] if self.systems else []

    @property
    def shared_sections(self) -> tuple[str, ...]:
        return tuple(section for section in SECTIONS if all(section in system.sections for system in self.systems))


def open_collection(
    sources: Sequence[str], data: str = "", images: str = "", matching: Matching | None = None
) -> Collection:
    """The first source is a run or an export. `data` and `images` replace the paths that it records."""
    named = dict(zip(_names(sources), sources, strict=True))
    runs = {name: Run.open(path) for name, path in named.items() if path == sources[0] or _holds(path, DESCRIPTION)}
    scored = {name: path for name, path in named.items() if name not in runs or _holds(path, PREDICTIONS)}
    for name in named.keys() - scored.keys():
        _logger.info("%s holds no scored reports, so it can only be tried on images.", named[name])
    if not scored:
        return Collection(runs, [], {})
    studies = _read_studies(next(iter(runs.values())), data, images)
    systems = [_read_system(name, path, studies, matching or Matching()) for name, path in scored.items()]
    for system in systems[1:]:
        if lacking := len(systems[0].reports.keys() - system.reports.keys()):
            _logger.warning("%s has no report for %d of the studies of %s.", system.name, lacking, systems[0].name)
    return Collection(runs, systems, {study.id: study for study in studies})


def _holds(folder: str, name: str) -> bool:
    return Path(folder, name).is_file()


def _names(sources: Sequence[str]) -> list[str]:
    """The shortest ends of their paths that tell them apart."""
    paths = [Path(source).resolve() for source in sources]
    paths = [path.parent if path.name == PREDICTIONS else path for path in paths]
    for length in range(1, max(len(path.parts) for path in paths) + 1):
        names = [str(Path(*path.parts[-length:])) for path in paths]
        if len({*names, *CONTROL_NAMES}) == len(names) + len(CONTROL_NAMES):
            return names
    raise InputError("A run or a file is named twice. Name each once.")


def _read_studies(run: Run, data: str, images: str) -> list[Study]:
    config = run.config.data
    config = dataclasses.replace(config, path=data, images="", download="") if data else config
    config = dataclasses.replace(config, images=images) if images else config
    advice = "If the archive has moved, name it with --data, and its folder of images with --images."
    try:
        archive = read_archive(config, cache_root(run.config.runtime.cache), (), keep_unfound=True)
    except InputError as error:
        raise InputError(f"{error}\n{advice}") from error
    broken = [study.detail for study in archive.skipped if study.broken]
    if not any(any(study.images) for study in archive.studies):
        problems = archive.problems + broken or ["None of its images is found."]
        raise InputError.listing(f"The archive of {run.folder} cannot be used:", problems, advice)
    if lacking := [study.origin for study in archive.studies if not all(study.images)]:
        _logger.warning("%d studies lack an image, and are marked (first: %s). %s", len(lacking), lacking[0], advice)
    if broken:
        _logger.warning("%d studies of the archive cannot be used (first: %s). %s", len(broken), broken[0], advice)
    return archive.studies


def _read_system(name: str, path: str, studies: Sequence[Study], matching: Matching) -> System:
    source, files, faults = Source(path, name, [*matching.prediction_column, *matching.id_column]), {}, []
    for section in SECTIONS:
        try:
            files[section] = source.read(PREDICTION, section, matching.prediction_column, matching.id_column)
        except InputError as error:  # a file may hold either section alone
            faults.append(error)
    texts = {section: [report.text for report in file.reports] for section, file in files.items()}
    if texts.get("findings") == texts.get("impression"):  # one column of plain text, which `score` takes as Findings
        texts.pop("impression", None)
    sections = tuple(section for section, own in texts.items() if any(own))
    if not sections:
        raise faults[0] if faults else InputError(f"{path}: every report is empty.")
    first = files[sections[0]]
    pairs = pair_reports(first, _as_references(studies), matching.by_order)
    by_origin = {section: {one.origin: one.text for one in files[section].reports} for section in sections}
    reports = {
        studies[index].id: {section: by_origin[section].get(report.origin, "") for section in sections}
        for index, report in pairs.items()
    }
    if _holds(path, DESCRIPTION):
        _refuse_other_archive(path, source.read(REFERENCE, sections[0]), sections[0], studies)
    else:
        for section in sections:
            _logger.info("%s of %s: %s.", section.capitalize(), path, files[section].account)
    return System(name, sections, reports)


def _as_references(studies: Sequence[Study]) -> ReportFile:
    def reference(study: Study) -> Report:
        ids = {"id": [study.id], "images": list(filter(None, study.images))}
        return Report(study.findings or study.impression, study.origin, ids, study.patient, study.split)

    return ReportFile("the run's archive", list(map(reference, studies)), "", ["id", "images"], is_manifest=True)


def _refuse_other_archive(path: str, references: ReportFile, section: str, studies: Sequence[Study]) -> None:
    """Another archive may use the same ids, and its images would then stand beside the wrong reports."""
    now = {study.id: tidy(study.text(section)) for study in studies}
    scored = [report for report in references.reports if report.text and report.id in now]
    changed = [report.id for report in scored if report.text.split() != now[report.id].split()]
    if 2 * len(changed) > len(scored):
        raise InputError(f"{path} was scored on other reports than this archive's. Name its own archive with --data.")
    if changed:
        message = "%d references have changed since %s was scored (first: %r). The archive's are shown."
        _logger.warning(message, len(changed), path, changed[0])
