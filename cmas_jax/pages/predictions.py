"""The page of `cmas-jax predict --html`."""

from collections.abc import Iterable, Sequence

import numpy as np

from cmas_jax.inference.reports import Report
from cmas_jax.pages.cards import card
from cmas_jax.pages.render import render
from cmas_jax.runs.run import Run


def predictions_page(run: Run, reports: Sequence[Report], pixels: Iterable[Sequence[np.ndarray]]) -> str:
    """`reports` hold details, and `pixels` each one's views."""
    if run.config.data.pseudonymise:
        reports = [_unnamed(report, number) for number, report in enumerate(reports, 1)]
    cards = [card(report, views, run.labeller) for report, views in zip(reports, pixels, strict=True)]
    return render("predictions.html", run=run, cards=cards)


def _unnamed(report: Report, number: int) -> Report:
    """A page gets passed on, and file names hold ids. A warning about a file begins with its name."""
    warnings = [warning.rpartition(": ")[2] for warning in report["warnings"]]
    return report | {"id": f"Study {number}", "warnings": warnings}
