"""Which prediction answers which reference."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence

from cmas_jax.data.report_files import Report, ReportFile
from cmas_jax.errors import InputError

logger = logging.getLogger(__name__)

_FOLDER_OR_SUFFIX = re.compile(r".*[/\\]|\.(png|jpe?g|dcm|dicom|tiff?|bmp)$", re.IGNORECASE)


def pair_reports(predictions: ReportFile, references: ReportFile) -> dict[int, Report]:
    """Each prediction under its reference's index, in the references' order. By id if both have ids, or by order."""
    pairs = (_by_id if predictions.has_ids and references.has_ids else _by_order)(predictions, references)
    return dict(sorted(pairs.items()))


def _by_order(predictions: ReportFile, references: ReportFile) -> dict[int, Report]:
    given, wanted = predictions.reports, references.reports
    test_split = [index for index, report in enumerate(wanted) if report.split == "test"]
    for indices in filter(None, (list(range(len(wanted))), test_split)):
        surplus = [*given[len(indices) :], *(wanted[index] for index in indices[len(given) :])]
        if not any(report.text or report.id for report in surplus):  # blank lines may end a file
            if len(indices) < len(wanted):
                logger.info("%s has no ids. It is matched in order with the test split.", predictions.name)
            return dict(zip(indices, given, strict=False))
    raise InputError(
        f"{predictions.name} has {len(given)} reports, and {references.name} has {len(wanted)}"
        f"{f' ({len(test_split)} in its test split)' if test_split else ''}. "
        "Without an id column in both they are matched in order, and a blank line is an empty report."
    )


def _by_id(predictions: ReportFile, references: ReportFile) -> dict[int, Report]:
    by_id = {report.id: index for index, report in enumerate(references.reports)}
    by_image = _by_image_name(references.reports)
    pairs: dict[int, Report] = {}
    problems = []
    for report in predictions.reports:
        index = by_id.get(report.id, by_image.get(_FOLDER_OR_SUFFIX.sub("", report.id)))
        if index is None:
            problems.append(f"{report.origin}: no reference has the id {report.id!r}")
        elif pairs.setdefault(index, report) is not report:
            problems.append(f"{report.origin}: {report.id!r} is the same study as {pairs[index].id!r}")
    unanswered = [report for index, report in enumerate(references.reports) if index not in pairs and report.text]
    is_manifest = any(report.split or report.images for report in references.reports)
    if not is_manifest:
        problems += [f"{report.origin}: no prediction has the id {report.id!r}" for report in unanswered]
    if problems:
        heading = f"The ids of {predictions.name} and {references.name} do not match."
        raise InputError.listing(heading, problems, "Give one prediction for each study, under its reference's id.")
    splits = {references.reports[index].split for index in pairs}
    if missed := [report for report in unanswered if report.split in splits]:
        message = "%d studies of %s have no prediction and are not scored, though no split sets them apart (first: %r)."
        logger.warning(message, len(missed), references.name, missed[0].id)
    if others := len(unanswered) - len(missed):
        logger.info("%d studies of %s are in other splits, and are not scored.", others, references.name)
    return pairs


def _by_image_name(references: Sequence[Report]) -> dict[str, int]:
    """`predict` names a study after its file. A name that two studies share finds neither."""
    owners = defaultdict(set)
    for index, report in enumerate(references):
        for image in report.images:
            owners[_FOLDER_OR_SUFFIX.sub("", image)].add(index)
    return {name: min(indices) for name, indices in owners.items() if len(indices) == 1}
