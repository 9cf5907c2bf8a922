"""`cmas_jax.score` and `cmas_jax.compare`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from cmas_jax.api.arguments import Reports
from cmas_jax.api.scoring import prepare_scoring, read_file
from cmas_jax.api.scoring_options import Options, completed
from cmas_jax.api.tagged_runs import tagged_runs
from cmas_jax.errors import InputError
from cmas_jax.evaluation.systems.report_columns import PREDICTION, REFERENCE
from cmas_jax.evaluation.systems.report_files import ReportFile, carries_references
from cmas_jax.io.tables import column_key
from cmas_jax.metrics.meteor import BUILT_IN, meteor_key
from cmas_jax.metrics.overall import overall_scores
from cmas_jax.text.labeller import Labeller


class System(TypedDict):
    name: str
    scores: dict[str, Any]  # as `score` gives them
    overall: float
    minus_first: dict[str, dict[str, Any]]  # each score's `difference`, `ci95` and `p`; empty for the first system


def score(predictions: Reports, references: Reports, **options: Unpack[Options]) -> dict[str, Any]:
    """One system's scores with their intervals, as `cmas-jax score --json` prints them.

    Each argument is a list of texts, a dictionary of texts by id, what `generate` gave, or the path of a file or a run.
    Keywords are the command's flags: `score(predictions, references, protocol="letters")`.
    """
    options = completed(options)
    wanted = read_file(references, REFERENCE, options, "references")
    scoring = prepare_scoring([read_file(predictions, PREDICTION, options, "predictions")], wanted, options)
    scores = scoring.scorer.score(scoring.systems[0], intervals=True)
    if scoring.constant:
        scores["constant"] = {**scoring.scorer.score(scoring.constant, intervals=True), "report": scoring.constant[0]}
    return scores


def compare(
    systems: Iterable[Reports] | Mapping[str, Reports], references: Reports | None = None, **options: Unpack[Options]
) -> list[System]:
    """Scores systems on the same studies, and tests each against the first, as `cmas-jax compare` does.

    A system is whatever `score` takes, and a dictionary gives each a name. The references are by default those that
    the runs hold. Keywords are those of `score`.
    """
    options = completed(options | {"meteor": BUILT_IN} if options.get("meteor") is None else options)
    if not options["meteor"]:
        raise InputError(f'The Overall score needs a METEOR. Give --meteor "{BUILT_IN}", or the path of the jar.')
    names, sources = _named(systems)
    paths = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    given = [read_file(source, PREDICTION, options, name) for name, source in zip(names, sources, strict=True)]
    wanted = _carried(paths, options) if references is None else read_file(references, REFERENCE, options, "references")
    scoring, section = prepare_scoring(given, wanted, options), options["section"]
    reports = list(scoring.systems)
    if scoring.constant:
        names.append("fixed report")
        reports.append(scoring.constant)
    scores = [scoring.scorer.score(texts, intervals=True) for texts in reports]
    tests = [{}, *(scoring.scorer.compare(texts, reports[0]) for texts in reports[1:])]
    as_runs = len(paths) == len(given) and all(column_key(file.text_column) == section for file in given)
    if as_runs and isinstance(scoring.labeller, Labeller) and (tagged := tagged_runs(paths, scoring.labeller)):
        tags, whole = tagged
        if scoring.constant:
            whole.append({section: scoring.constant[:1] * len(whole[0][section])})
        scores = [tags.add_to(own, texts) for own, texts in zip(scores, whole, strict=True)]
        tests[1:] = [own | tags.compare(texts, whole[0]) for own, texts in zip(tests[1:], whole[1:], strict=True)]
    overall = overall_scores(scores, meteor_key(options["meteor"]))
    return [
        System(name=name, scores=own, overall=share, minus_first=tested)
        for name, own, share, tested in zip(names, scores, overall, tests, strict=True)
    ]


def _named(systems: Iterable[Reports] | Mapping[str, Reports]) -> tuple[list[str], list[Reports]]:
    if isinstance(systems, str | os.PathLike) or not isinstance(systems, Iterable):
        raise InputError("The systems are given in a list, or in a dictionary by name.")
    sources = list(systems.values() if isinstance(systems, Mapping) else systems)
    if not sources:
        raise InputError("There is no system to compare.")
    if isinstance(systems, Mapping):
        return list(map(str, systems)), sources
    names = [os.fspath(one) if isinstance(one, str | os.PathLike) else f"systems[{n}]" for n, one in enumerate(sources)]
    return names, sources


def _carried(paths: Sequence[str], options: Options) -> ReportFile:
    """The references that the systems' own files hold."""
    paths = [path for path in paths if carries_references(path, options["section"], options["reference_column"])]
    carriers = [read_file(path, REFERENCE, options, "references") for path in paths]
    if not carriers:
        raise InputError("None of these is a run, or a table with reference columns. Name them with --references.")
    first = {report.id or place: report.text for place, report in enumerate(carriers[0].reports)}
    for file in carriers[1:]:
        for place, report in enumerate(file.reports):
            if first.get(report.id or place, report.text) != report.text:
                raise InputError(
                    f"{file.name} and {carriers[0].name} hold different references ({report.origin}). "
                    "Compare runs on the same data, or choose the references with --references."
                )
    return carriers[0]
