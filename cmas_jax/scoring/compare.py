"""`compare`: several systems on the same studies, each tested against the first. A system may have several seeds."""

import contextlib
import dataclasses
import logging
import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.tables import Row, Table, cell, column_key, split_list
from cmas_jax.metrics.clinical import OutsideLabeller
from cmas_jax.metrics.fixed_report import FIXED_REPORTS
from cmas_jax.metrics.measure import Estimate, estimates_of, over_seeds
from cmas_jax.metrics.meteor import AUTO, BUILT_IN
from cmas_jax.metrics.overlap import overall_scores
from cmas_jax.metrics.tags import TagScorer, WholeReports, tags_to_score
from cmas_jax.scoring.report_columns import PREDICTION, REFERENCE
from cmas_jax.scoring.report_files import GivenReports, ReportFile, Source
from cmas_jax.scoring.score import Options, Scoring, prepare_scoring
from cmas_jax.text.labeller import Labeller

logger = logging.getLogger(__name__)

SHUFFLED = "shuffled"
UNTESTED = {"distinct_reports": "distinct", "commonest_report_share": "commonest", "overall": "overall"}  # with titles

SystemKey = int | str  # a source's place among those that are compared, or the key of a fixed report


class System(TypedDict):
    name: str
    scores: dict[str, Any]  # as `score` gives them; of several seeds, their means, with the spreads under `sd`
    overall: float
    minus_first: dict[str, dict[str, Any]]  # each score's `difference`, `ci95` and `p`; empty for the first system
    columns: dict[str, float | None]  # those that were asked for; None where the system has no such score
    seeds: list["System"]  # each by itself, tested against the first system's first; empty if there is only one


class _TableRow(NamedTuple):
    name: str
    seeds: list[Source]


@dataclasses.dataclass
class _Scored:
    scores: dict[str, Any]  # as `score` gives them, without intervals
    estimates: dict[str, Estimate]

    def add(self, estimates: dict[str, Estimate], prefix: str = "") -> None:
        self.estimates |= {prefix + key: estimate for key, estimate in estimates.items()}
        self.scores |= {prefix + key: estimate.value for key, estimate in estimates.items()}


def compare(
    systems: Iterable[GivenReports] | Mapping[str, Any],
    references: GivenReports | None = None,
    *,
    columns: Iterable[str] = (),
    all_normal: bool = False,
    **keywords: Any,
) -> list[System]:
    """Scores systems on the same studies, and tests each against the first, as `cmas-jax compare` does.

    A system is whatever `score` takes. In a list, runs that differ only in seed become one. A dictionary names each
    system, and gives its seeds as a list of `Path`s, or of lists of texts. The references are by default those that
    the runs hold. The fixed report comes last, and with `all_normal` the all-normal one after it. The other keywords
    are those of `score`.
    """
    if isinstance(systems, str | os.PathLike) or not isinstance(systems, Iterable):
        raise InputError("The systems are given in a list, or in a dictionary by name.")
    columns = columns.split(",") if isinstance(columns, str) else list(columns)
    if isinstance(systems, Mapping):
        named = [(str(name), _seeds_of(given)) for name, given in systems.items()]
        compared = compare_systems([], named, references, columns, keywords)
    else:
        compared = compare_systems(list(systems), [], references, columns, keywords)
    if compared[-1]["name"] == FIXED_REPORTS["all_normal"] and not all_normal:
        compared.pop()
    return compared


def score_rows(result: Sequence[System] | Mapping[str, Any]) -> list[dict[str, Any]]:
    """A flat row for each score of each system, from what `compare` or `score` gave, or from a run's metrics.json."""
    if not isinstance(result, Mapping):
        systems = (*result, *(seed for system in result for seed in system["seeds"]))
        return [
            row | {"seeds": len(one["seeds"]) or 1}
            for one in systems
            for row in _flat_rows(
                one["name"], one["scores"] | {"overall": one["overall"]}, one["minus_first"], one["columns"]
            )
        ]
    if "signature" in result:
        named = {"predictions": result} | {name: result[key] for key, name in FIXED_REPORTS.items() if key in result}
        return [row for name, scores in named.items() for row in _flat_rows(name, scores)]
    return [
        {"section": section} | row
        for section, systems_of in result.items()
        for name, scores in systems_of.items()
        for row in _flat_rows(name, scores)
    ]


def _flat_rows(
    name: str, scores: Mapping[str, Any], tests: Mapping[str, Any] | None = None, columns: Collection[str] = ()
) -> Iterator[dict[str, Any]]:
    for key in filter(scores.__contains__, columns or [*scores["ci95"], *UNTESTED]):
        test = (tests or {}).get(key, {})
        yield {
            "system": name,
            "score": key,
            "value": scores[key],
            **dict(zip(("low", "high"), scores["ci95"].get(key, (None, None)), strict=True)),
            "difference": test.get("difference"),
            **dict(zip(("difference_low", "difference_high"), test.get("ci95", (None, None)), strict=True)),
            "p": test.get("p"),
            "signature": scores.get("signature"),
            "seeds": 1,
            "sd": scores.get("sd", {}).get(key),
        }


def _seeds_of(given: Any) -> list[GivenReports]:
    """A list of strings is always one system's texts."""
    given = list(given) if isinstance(given, Iterator) else given
    are_seeds = isinstance(given, list | tuple) and all(isinstance(one, os.PathLike | list | tuple) for one in given)
    return list(given) if are_seeds else [given]


def compare_systems(
    unnamed: Sequence[GivenReports],
    named: Sequence[tuple[str, Sequence[GivenReports]]],
    references: GivenReports | None,
    columns: Sequence[str],
    keywords: Mapping[str, Any],
) -> list[System]:
    """The `unnamed` systems, then the `named` ones with their seeds, then the fixed reports."""
    if unknown := _prefixes(columns) - {SHUFFLED, *SECTIONS}:
        raise InputError(f"A column's prefix is {min(unknown)!r}, but must be {SHUFFLED}, {' or '.join(SECTIONS)}.")
    if keywords.get("meteor") is None:  # Java takes seconds to start
        is_wanted = not columns or any(column.endswith(("meteor", "overall")) for column in columns)
        keywords = {**keywords, "meteor": AUTO if is_wanted else BUILT_IN}
    options = Options.of(keywords)
    if not options.meteor:
        raise InputError(f'The Overall score needs a METEOR. Give --meteor "{BUILT_IN}", or the path of the jar.')
    rows = [*_grouped_rows(unnamed, options), *(_named_row(name, seeds, options) for name, seeds in named)]
    if not rows:
        raise InputError("There is no system to compare.")
    scored = _score_sources([seed for row in rows for seed in row.seeds], references, options, columns)
    controls = [FIXED_REPORTS[place] for place in scored if isinstance(place, str)]
    seed_names = [[seed.title for seed in row.seeds] for row in rows] + [[c] for c in controls]
    each = iter(scored.values())
    means = [_mean_of_seeds([next(each) for _ in names]) for names in seed_names]
    systems = _tested_against_first([row.name for row in rows] + controls, means, columns)
    singles = iter(
        _tested_against_first([name for names in seed_names for name in names], list(scored.values()), columns)
    )
    for system, names in zip(systems, seed_names, strict=True):
        seeds = [next(singles) for _ in names]
        system["seeds"] = seeds if len(seeds) > 1 else []
    _check_columns(systems, columns)
    return systems


def _prefixes(columns: Iterable[str]) -> set[str]:
    return {column.partition(":")[0] for column in columns if ":" in column}


def _grouped_rows(systems: Sequence[GivenReports], options: Options) -> list[_TableRow]:
    """Runs that differ only in seed share a row. Any other file, or a second run of one seed, stands alone."""

    def are_seeds(one: Source, other: Source) -> bool:
        if not (one.run and other.run):
            return False
        return one.run.config.seed != other.run.config.seed and one.run.identity() == other.run.identity()

    groups: list[list[Source]] = []
    for place, given in enumerate(systems):
        source = options.open(given, f"systems[{place}]")
        if group := next((group for group in groups if all(are_seeds(source, other) for other in group)), None):
            group.append(source)
        else:
            groups.append([source])
    return [
        _TableRow(first.title + f" and {len(others)} more" * bool(others), [first, *others])
        for first, *others in groups
    ]


def _named_row(name: str, seeds: Sequence[GivenReports], options: Options) -> _TableRow:
    if not seeds:
        raise InputError(f"The row {name} has no run or file. Give its name, and then one for each seed.")
    sources = [options.open(seed, name + f"[{place}]" * (len(seeds) > 1)) for place, seed in enumerate(seeds)]
    uses = Counter(os.path.realpath(source.name) for source in sources if source.path)
    if repeated := [path for path, count in uses.items() if count > 1]:
        raise InputError(f"The row {name} has {repeated[0]} twice. Give each seed once.")
    runs = [source.run for source in sources if source.run]
    for run in runs[1:]:
        first, own = runs[0].identity(), run.identity()
        if unlike := sorted(key for key in own.keys() | first.keys() if own.get(key) != first.get(key)):
            message = "The row %s takes %s and %s as seeds, but they differ in %s."
            logger.warning(message, name, runs[0].folder, run.folder, ", ".join(unlike))
    if len({run.config.seed for run in runs}) < len(runs):
        logger.warning("The row %s has two runs of one seed, so its spread is understated.", name)
    return _TableRow(name, sources)


def _score_sources(
    sources: Sequence[Source], references: GivenReports | None, options: Options, columns: Collection[str]
) -> dict[SystemKey, _Scored]:
    """`columns` with a prefix add scores, as "shuffled:f1" and "impression:cider" do."""
    metrics, train = options.metrics(), options.open_training()
    named = None if references is None else options.open(references, "references")
    given = [options.read(source, PREDICTION) for source in sources]
    wanted = _references(named, sources, options)
    scoring = prepare_scoring(given, wanted, train, options, metrics, seek_controls=True)
    systems = _score_each(scoring, range(len(given)))
    _add_tags(systems, sources, given, scoring, options.section)
    outside = scoring.labeller if isinstance(scoring.labeller, OutsideLabeller) else None
    del scoring  # before another section's is built
    if SHUFFLED in _prefixes(columns):
        for place, file in enumerate(given):
            systems[place].add(_stored_shuffled_scores(file, systems[place]), f"{SHUFFLED}:")
    for section in filter(_prefixes(columns).__contains__, SECTIONS):
        again = systems
        if section != options.section:
            meteor = options.meteor if any(column.startswith(f"{section}:meteor") for column in columns) else ""
            other = dataclasses.replace(
                options, section=section, prediction_column=(), reference_column=(), meteor=meteor
            )
            files = _other_section(sources, given, other)
            others = _references(named, [sources[place] for place in files], other)
            if not _is_another_section(others, wanted):
                raise InputError(f"{others.name}: has no {section}. Leave out the columns that need it.")
            other = dataclasses.replace(other, id_column=())  # the files have been read by them
            scoring = prepare_scoring([*files.values()], others, train, other, metrics, True, outside)
            again = _score_each(scoring, list(files))
        for own in again.keys() & systems.keys():
            systems[own].add({key: one for key, one in again[own].estimates.items() if ":" not in key}, f"{section}:")
    return systems


def _score_each(scoring: Scoring, places: Sequence[int]) -> dict[SystemKey, _Scored]:
    scorer = scoring.scorer
    systems = dict[SystemKey, list[str]]([*zip(places, scoring.systems, strict=True), *scoring.controls.items()])
    scorer.expect(list(systems.values()))
    return {
        place: _Scored(scorer.score(texts), estimates_of(scorer.measures(texts), scorer.patients))
        for place, texts in systems.items()
    }


def _add_tags(
    systems: dict[SystemKey, _Scored],
    sources: Sequence[Source],
    given: Sequence[ReportFile],
    scoring: Scoring,
    section: str,
) -> None:
    """Scores against tags, for the systems that are runs whose data had tags."""
    needed = ("id", "patient", "tags", *SECTIONS)
    runs = {
        place: {row["id"]: row for row in table.rows if _has_report(table, row)}
        for place, source in enumerate(sources)
        if (table := source.table) and all(map(table.find, needed)) and column_key(given[place].text_column) == section
    }
    if not (runs and isinstance(scoring.labeller, Labeller)):
        return
    tags, *others = ({study: split_list(cell(row, "tags")) for study, row in run.items()} for run in runs.values())
    if any(own != tags for own in others):
        logger.warning("The runs differ in their studies or their tags, so tag F1 is left out.")
        return
    first = min(runs)
    # A run is scored on the tags of its whole archive, and one split may lack some.
    scored = given[first].stored.get("model", {}).get("scored_tags") or tags_to_score(tags.values(), scoring.labeller)
    if not scored:
        return
    patients = [cell(row, "patient") or f"study {study}" for study, row in runs[first].items()]
    scorer = TagScorer(list(tags.values()), scored, scoring.labeller, patients)
    whole: dict[SystemKey, WholeReports] = {
        place: {name: [cell(run[study], name) for study in tags] for name in SECTIONS} for place, run in runs.items()
    }
    whole.update((name, {section: texts[:1] * len(tags)}) for name, texts in scoring.controls.items())
    for place, reports in whole.items():
        systems[place].add(estimates_of(scorer.measures(reports), patients))
        systems[place].scores |= scorer.score(reports) | {"scored_tags": scorer.scored}


def _has_report(table: Table, row: Row) -> bool:
    """A run scores its studies without a report apart, as only it knows which findings their source labels."""
    references = table.spelt(f"reference_{section}" for section in SECTIONS)
    return not references or any(row[column] for column in references)


def _stored_shuffled_scores(file: ReportFile, system: _Scored) -> dict[str, Estimate]:
    """A run's own control, for each score that is here what it was there, and so was computed in the same way."""
    model, control = (file.stored.get(name, {}) for name in ("model", "shuffled_images"))
    return {
        key: Estimate((control[key],))
        for key, estimate in system.estimates.items()
        if model.get("studies") == system.scores["studies"]
        and all(isinstance(stored.get(key), float) for stored in (model, control))
        and math.isclose(model[key], estimate.value, abs_tol=1e-9)
    }


def _other_section(sources: Sequence[Source], given: Sequence[ReportFile], options: Options) -> dict[int, ReportFile]:
    """Of the systems that write it, by their places."""
    files = {}
    for place, source in enumerate(sources):
        with contextlib.suppress(InputError):  # the file gave one section, so it only lacks this one
            if _is_another_section(file := options.read(source, PREDICTION), given[place]):
                files[place] = file
    if not files:
        raise InputError(f"No system has any {options.section}. Leave out the columns that need it.")
    return files


def _is_another_section(file: ReportFile, first: ReportFile) -> bool:
    """Text without headings is read as whichever section is asked for."""
    texts = [report.text for report in file.reports]
    return any(texts) and texts != [report.text for report in first.reports]


def _references(named: Source | None, sources: Sequence[Source], options: Options) -> ReportFile:
    """Those that were named, or else those that the systems' own files hold."""
    if named:
        return options.read(named, REFERENCE)
    holders = [source for source in sources if source.has_references(options.section, options.reference_column)]
    if not holders:
        raise InputError("None of these is a run, or a table with reference columns. Name them with --references.")
    first = options.read(holders[0], REFERENCE)
    texts = {report.id or place: report.text for place, report in enumerate(first.reports)}
    for source in holders[1:]:
        file = options.read(source, REFERENCE)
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


def _mean_of_seeds(seeds: Sequence[_Scored]) -> _Scored:
    if len(seeds) == 1:
        return seeds[0]
    scores: dict[str, Any] = {}
    sd = {}
    for key, first in seeds[0].scores.items():
        if all(key in seed.scores for seed in seeds):
            values = [seed.scores[key] for seed in seeds]
            if key == "chexpert":
                scores[key] = {name: float(np.mean([own[name] for own in values])) for name in first}
            elif isinstance(first, int | float) and key not in ("studies", "missing_references"):
                scores[key], sd[key] = float(np.mean(values)), float(np.std(values, ddof=1))
            else:
                scores[key] = first
    return _Scored(scores | {"sd": sd}, over_seeds([seed.estimates for seed in seeds]))


def _tested_against_first(names: Sequence[str], scored: Sequence[_Scored], columns: Sequence[str]) -> list[System]:
    tested = [{key: one for key, one in own.estimates.items() if one.resamples is not None} for own in scored]
    meteor = "meteor" if "meteor" in tested[0] else "meteor_exact_stem"
    overall = overall_scores([own.scores for own in scored], meteor)
    return [
        System(
            name=name,
            scores=own.scores | {"ci95": {key: one.interval() for key, one in estimates.items()}},
            overall=share,
            minus_first={
                key: one.minus(tested[0][key]) for key, one in estimates.items() if place and key in tested[0]
            },
            columns={key: share if key == "overall" else own.scores.get(key) for key in columns},
            seeds=[],
        )
        for place, (name, own, estimates, share) in enumerate(zip(names, scored, tested, overall, strict=True))
    ]


def _check_columns(systems: Sequence[System], columns: Sequence[str]) -> None:
    def numbers(scores: Mapping[str, Any]) -> list[str]:
        return [key for key, value in scores.items() if isinstance(value, int | float)]

    known = [*dict.fromkeys(key for system in systems for key in numbers(system["scores"])), "overall"]
    for column in columns:
        if column not in known:
            plain = ", ".join(key for key in known if ":" not in key)
            raise InputError(f"No system has the column {column!r}.{_why_absent(column)} The scores are {plain}.")


def _why_absent(column: str) -> str:
    if column.startswith(f"{SHUFFLED}:"):
        return " It is read from a run's metrics.json, and only if the run was scored there as it is here."
    return " It needs Java, and pycocoevalcap or --meteor JAR." * column.endswith("meteor")
