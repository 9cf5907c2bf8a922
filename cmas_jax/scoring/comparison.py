"""The rows of `compare`'s table. A row is one system, which may have several seeds."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.metrics.measure import over_seeds
from cmas_jax.metrics.meteor import AUTO, BUILT_IN
from cmas_jax.metrics.overlap import overall_scores
from cmas_jax.scoring.arguments import Reports, path_of
from cmas_jax.scoring.run_records import group_seeds, warn_unless_seeds
from cmas_jax.scoring.scoring_options import Options, completed, metrics_of
from cmas_jax.scoring.system_scores import FIXED, SHUFFLED, Scored, score_systems

FIXED_NAME = "fixed report"


class Row(NamedTuple):
    name: str
    seeds: list[Reports]


class System(TypedDict):
    name: str
    scores: dict[str, Any]  # as `score` gives them; of several seeds, their means, with the spreads under `sd`
    overall: float
    minus_first: dict[str, dict[str, Any]]  # each score's `difference`, `ci95` and `p`; empty for the first system
    columns: dict[str, float | None]  # those that were asked for; None where the system has no such score
    seeds: list["System"]  # each by itself, tested against the first system's first; empty if there is only one


def grouped_rows(sources: Sequence[Reports]) -> list[Row]:
    """Runs that differ only in seed share a row. Each row is named after its first file."""
    paths = [path_of(source) or "" for source in sources]
    return [
        Row(
            (paths[first] or f"systems[{first}]") + (f" and {len(others)} more" if others else ""),
            [sources[place] for place in (first, *others)],
        )
        for first, *others in group_seeds(paths)
    ]


def compare_rows(
    rows: Sequence[Row], references: Reports | None, columns: Iterable[str], options: Options
) -> list[System]:
    columns = list(columns)
    prefixes = {column.partition(":")[0] for column in columns if ":" in column}
    if unknown := prefixes - {SHUFFLED, *SECTIONS}:
        raise InputError(f"A column's prefix is {min(unknown)!r}, but must be {SHUFFLED}, {' or '.join(SECTIONS)}.")
    if options.get("meteor") is None:  # Java takes seconds to start
        is_wanted = not columns or any(column.endswith(("meteor", "overall")) for column in columns)
        options = options | {"meteor": AUTO if is_wanted else BUILT_IN}
    options = completed(options | {"train": _rereadable(options.get("train"))})
    if not options["meteor"]:
        raise InputError(f'The Overall score needs a METEOR. Give --meteor "{BUILT_IN}", or the path of the jar.')
    if not rows:
        raise InputError("There is no system to compare.")
    sources = [source for row in rows for source in _sources(row)]
    scored = score_systems(sources, _rereadable(references), options, metrics_of(options), columns)
    names = [name for name, _ in sources] + [FIXED_NAME] * (FIXED in scored)
    singles = iter(_systems(names, list(scored.values()), columns))
    each, sizes = iter(scored.values()), [len(row.seeds) for row in rows] + [1] * (FIXED in scored)
    means = [_mean([next(each) for _ in range(size)]) for size in sizes]
    systems = _systems([row.name for row in rows] + [FIXED_NAME] * (FIXED in scored), means, columns)
    for system, size in zip(systems, sizes, strict=True):
        seeds = [next(singles) for _ in range(size)]
        system["seeds"] = seeds if size > 1 else []
    _check_columns(systems, columns)
    return systems


def _rereadable(source: Any) -> Any:
    return list(source) if isinstance(source, Iterator) else source


def _sources(row: Row) -> list[tuple[str, Reports]]:
    """Each seed, with its name."""
    if not row.seeds:
        raise InputError(f"The row {row.name} has no run or file. Give its name, and then one for each seed.")
    paths = [path_of(seed) or "" for seed in row.seeds]
    if repeated := [path for path, uses in Counter(map(os.path.realpath, filter(None, paths))).items() if uses > 1]:
        raise InputError(f"The row {row.name} has {repeated[0]} twice. Give each seed once.")
    warn_unless_seeds(row.name, paths)
    names = [path or f"{row.name}[{place}]" for place, path in enumerate(paths)] if len(paths) > 1 else [row.name]
    return list(zip(names, map(_rereadable, row.seeds), strict=True))


def _mean(seeds: Sequence[Scored]) -> Scored:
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
    return Scored(scores | {"sd": sd}, over_seeds([seed.estimates for seed in seeds]))


def _systems(names: Sequence[str], scored: Sequence[Scored], columns: Sequence[str]) -> list[System]:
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
