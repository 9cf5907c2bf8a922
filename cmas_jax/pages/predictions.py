"""Shows predictions: as the page of `cmas-jax predict --html`, and in a notebook."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cmas_jax.inference.predictor import Predictor
from cmas_jax.inference.reports import Report
from cmas_jax.inference.studies import Studies
from cmas_jax.metrics.scorer import title_of
from cmas_jax.pages.cards import card
from cmas_jax.pages.pictures import overlay, picture
from cmas_jax.runs.run import Run

_DETAILS = ("candidates", "attention", "map")
_MOST_SHOWN = 5
_THUMBNAIL_SIDE = 128
_SCORES = ("bleu4", "cider", "f1", "tag_f1", "auroc")


def predictions_page(run: Run, reports: Sequence[Report], pixels: Iterable[Sequence[np.ndarray]]) -> str:
    """`reports` hold details, and `pixels` each one's views."""
    if run.config.data.pseudonymise:
        reports = [_unnamed(report, f"Study {number}") for number, report in enumerate(reports, 1)]
    cards = [card(report, views, run.labeller) for report, views in zip(reports, pixels, strict=True)]
    return _render("predictions.html", run=run, cards=cards)


def without_details(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_details(item) for key, item in value.items() if key not in _DETAILS}
    return list(map(without_details, value)) if isinstance(value, list) else value


class Pictures(NamedTuple):
    """As data URIs."""

    views: list[str]
    thumbnail: str  # of the first view
    maps: list[tuple[str, str]]  # a caption, and a map that lies over the first view

    @classmethod
    def of(cls, report: Report, pixels: Sequence[np.ndarray]) -> "Pictures":
        """The asserted findings' maps if the model has a reader, and otherwise its attention."""
        if "observations" in report:
            found = [one for one in report["observations"] if one["asserted"] and one.get("map")]
            weights = [(f"{one['term'].replace('_', ' ')} {one['probability']:.0%}", [one["map"]]) for one in found]
        else:
            written = [*report["sentences"], *(one for one in report["candidates"] if one["chosen"])]
            weights = [(one["text"], one.get("attention")) for one in written if one["section"] == "findings"]
        maps = [(caption, layers.maps[0]) for caption, own in weights if (layers := overlay(own))]
        return cls(list(map(picture, pixels)), picture(pixels[0], _THUMBNAIL_SIDE), maps)


class PicturedReport(dict[str, Any]):
    """A report. Its pictures are no part of the dictionary, and a copy or a pickle of it is a plain one."""

    def __init__(self, report: Report, pictures: Pictures, run: Run) -> None:
        super().__init__(report)
        self._pictures, self._run = pictures, run

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _repr_html_(self) -> str:
        report = _unnamed(self, "A study") if self._run.config.data.pseudonymise else self
        return _render("notebook_report.html", run=self._run, report=report, pictures=self._pictures)


class ReportList(list[Report]):
    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def _repr_html_(self) -> str:
        shown = [report._repr_html_() for report in self[:_MOST_SHOWN] if isinstance(report, PicturedReport)]
        return "".join(shown) + f"<p>{len(shown):,} of {len(self):,} reports are shown.</p>" * (len(self) != 1)


class Model(Predictor):
    """What `cmas_jax.load` gives: a predictor that a notebook can show, as it can show its reports."""

    def _reports(
        self, source: Studies, findings: str | None, details: bool, indication: str | Sequence[str] | None
    ) -> list[Report]:
        return ReportList(
            PicturedReport(report if details else without_details(report), Pictures.of(report, pixels), self.run)
            for report, pixels in self.stream(source, findings, details=True, indication=indication)
        )

    def __repr__(self) -> str:
        config = self.run.config
        return f"<cmas-jax model: {config.model.name} on {config.backbone.name}, from {self.run.folder}>"

    def _repr_html_(self) -> str:
        return _render("notebook_model.html", run=self.run, metrics=self.metrics, keys=_SCORES, title_of=title_of)


def _unnamed(report: Report, title: str) -> Report:
    """A page gets passed on, and file names hold ids. A warning about a file begins with its name."""
    return report | {"id": title, "warnings": [warning.rpartition(": ")[2] for warning in report["warnings"]]}


def _render(template: str, **values: Any) -> str:
    from cmas_jax.pages.render import render  # Jinja is slow to import, and most programs show nothing

    return render(template, **values)
