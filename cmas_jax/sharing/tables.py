"""Reports and scores as flat rows, for a CSV file or a data frame."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, write_csv

if TYPE_CHECKING:
    import pandas


def report_row(report: Mapping[str, Any]) -> dict[str, Any]:
    """Its texts and numbers, its lists of texts joined by "|", and each finding's probability."""
    row = {key: value for key, value in report.items() if not isinstance(value, list | dict)}
    row |= {key: "|".join(report[key]) for key in ("images", "views", "terms", "warnings") if key in report}
    if "observations" in report:
        observations = sorted(report["observations"], key=lambda one: one["term"])
        row["asserted"] = "|".join(one["term"] for one in observations if one["asserted"])
        row |= {f"p_{one['term']}": one["probability"] for one in observations}
    return row


def write_reports_csv(path: PathLike, reports: Iterable[Mapping[str, Any]]) -> None:
    rows = list(map(report_row, reports))
    write_csv(path, list(rows[0]), (list(row.values()) for row in rows))


def to_frame(results: Any) -> "pandas.DataFrame":
    """A data frame with a row for each report of `generate` or `label`, or for each score of `score` or `compare`.

    `model.metrics` is scores too. It needs pandas.
    """
    try:
        import pandas
    except ImportError as error:
        raise InputError("A data frame needs pandas. Run: pip install pandas") from error
    from cmas_jax.scoring.compare import score_rows

    items = [results] if isinstance(results, Mapping) else list(results)
    if not all(isinstance(item, Mapping) for item in items):
        raise InputError("to_frame takes what generate, label, score or compare gave, or a model's metrics.")
    are_reports = all("sentences" in item for item in items)
    return pandas.DataFrame(list(map(report_row, items)) if are_reports else score_rows(results))
