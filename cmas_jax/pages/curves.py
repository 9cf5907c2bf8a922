"""Each training stage's log as small charts, laid out for the template's SVG."""

import json
import logging
import math
from typing import Any, NamedTuple

import numpy as np
from etils import epath

_logger = logging.getLogger(__name__)

_LEFT, _RIGHT, _TOP, _BOTTOM = 40, 232, 10, 112  # of the plot, in a 240 by 134 drawing
_MOST_POINTS = 200
_SERIES = {
    ("train", "loss"): "Training loss",
    ("train", "reward"): "Training reward",
    ("validation", "loss"): "Validation loss",
    ("validation", "f1"): "Validation F1",
    ("validation", "bleu4"): "Validation BLEU-4",
    ("validation", "distinct_reports"): "Validation: distinct reports",
}
_STAGE_ORDER = ("tuning", "findings", "impression")


class Chart(NamedTuple):
    title: str
    points: list[tuple[float, float]]
    ticks: list[tuple[float, str]]  # a height, and its value
    last_step: int
    kept: tuple[float, float] | None  # the point whose weights the run keeps
    summary: str


def stage_charts(logs: epath.Path, keeps_last: bool = False) -> dict[str, list[Chart]]:
    """By stage, in the order of training. With `keeps_last`, the sections kept their last weights, not their best."""
    files = sorted(logs.glob("*.jsonl")) if logs.exists() else []
    stages = {}
    for file in (file for start in _STAGE_ORDER for file in files if file.stem.startswith(start)):
        try:
            records = [json.loads(line) for line in file.read_text().splitlines()]
            stages[file.stem] = _charts(records, keeps_last and file.stem != "tuning")
        except (ValueError, KeyError, TypeError):
            _logger.warning("%s is damaged, so the page has no curves from it.", file)
    return {stage: charts for stage, charts in stages.items() if charts}


def _charts(records: list[dict[str, Any]], keeps_last: bool) -> list[Chart]:
    validated = [record for record in records if "selection" in record]
    by = "step" if keeps_last else "selection"
    kept = max(validated, key=lambda record: record[by])["step"] if validated else None
    charts = []
    for (split, name), title in _SERIES.items():
        series = {r["step"]: r[name] for r in records if r["split"] == split and math.isfinite(r.get(name, math.nan))}
        if series:
            charts.append(_chart(title, series, records[-1]["step"], kept if split == "validation" else None))
    return charts


def _chart(title: str, series: dict[int, float], last_step: int, kept: int | None) -> Chart:
    steps, values = list(series), list(series.values())
    ticks = _ticks(min(0, *values), max(0, *values))

    def height(value: float) -> float:
        return round(_BOTTOM - (value - ticks[0]) / (ticks[-1] - ticks[0]) * (_BOTTOM - _TOP), 1)

    def point(step: int) -> tuple[float, float]:
        return round(_LEFT + step / max(last_step, 1) * (_RIGHT - _LEFT), 1), height(series[step])

    shown = np.unique(np.linspace(0, len(steps) - 1, _MOST_POINTS).round().astype(int))
    summary = f"{values[0]:.3g} at first, {values[-1]:.3g} at last"
    return Chart(
        title,
        [point(steps[index]) for index in shown],
        [(height(tick), f"{tick:g}") for tick in ticks],
        last_step,
        point(kept) if kept in series else None,
        f"{summary}, {series[kept]:.3g} kept" if kept in series else summary,
    )


def _ticks(low: float, high: float) -> list[float]:
    """A few round values that span the range."""
    rough = ((high - low) or 1) / 4
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * size for size in (1, 2, 2.5, 5, 10, 20) if unit * size >= rough)
    first = math.floor(low / step)
    return [step * count for count in range(first, max(math.ceil(high / step), first + 1) + 1)]
