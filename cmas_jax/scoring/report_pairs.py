"""Which prediction answers which reference."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cmas_jax.data.readers.columns import field_names
from cmas_jax.errors import InputError
from cmas_jax.io.tables import column_key
from cmas_jax.scoring.report_columns import counts_rows, is_named_as_id
from cmas_jax.scoring.report_files import Report, ReportFile

logger = logging.getLogger(__name__)

_SUFFIX = re.compile(r"(\.(png|jpe?g|dcm|dicom|tiff?|bmp|txt))+$|(?<=\d)\.0$", re.IGNORECASE)
_OPEN_I_STUDY = re.compile(r"(?:^|/)(?:CXR)?(\d+)_(?:\d+_)?IM-\d")  # within R2Gen's ids, and Open-i's images' names
_MIMIC_STUDY = re.compile(r"(?<![^\W_])s(5\d{7})(?!\d)")
_IMAGE_COLUMN = re.compile("dicom|image|img|sop", re.IGNORECASE)
_IMAGE_FILE = re.compile(r"\.(png|jpe?g|dcm|dicom|tiff?|bmp)$", re.IGNORECASE)


@dataclass
class _Matching:
    """What matching one column of the predictions with one of the references gives."""

    column: str
    reference_column: str
    pairs: dict[int, Report] = field(default_factory=dict)
    answered: set[int] = field(default_factory=set)  # with the other rows of each answered study
    problems: list[str] = field(default_factory=list)

    @property
    def is_by_image(self) -> bool:
        return any(report.further for report in self.pairs.values())


def pair_reports(
    predictions: ReportFile, references: ReportFile, by_order: bool = False, to_score: bool = False
) -> dict[int, Report]:
    """Each prediction under its reference's index, in the references' order. By id if both have ids, or by order.

    With `to_score`, it also says which references are left unscored.
    """
    own_rows = predictions.name == references.name and not any(map(is_named_as_id, predictions.id_columns))
    if by_order or own_rows or not (predictions.id_columns and references.id_columns):
        return _by_order(predictions, references)
    matching = _best_matching(predictions, references)
    if _only_counts_rows(predictions) or _only_counts_rows(references):
        if not matching.pairs or (matching.problems and _only_counts_rows(predictions)):
            return _by_order(predictions, references)
        _refuse_doubtful_counter(matching, predictions, references)
    return dict(sorted(_by_id(matching, predictions, references, to_score).items()))


def names_of(report: Report) -> set[str]:
    """Every form of a report's ids."""
    return {form for column, values in report.ids.items() for value in values for form in _forms(value, column)}


def _by_order(predictions: ReportFile, references: ReportFile) -> dict[int, Report]:
    given, wanted = predictions.reports, references.reports
    test_split = [index for index, report in enumerate(wanted) if report.split == "test"]
    for indices in filter(None, (list(range(len(wanted))), test_split)):
        surplus = [*given[len(indices) :], *(wanted[index] for index in indices[len(given) :])]
        if any(report.text or report.id for report in surplus):  # blank lines may end a file
            continue
        pairs = dict(zip(indices, given, strict=False))
        for index, report in pairs.items():
            if report.patient and wanted[index].patient not in ("", report.patient):
                raise InputError(
                    f"In order, {report.origin} meets {wanted[index].origin}, which is another patient's. "
                    "Give both files an id column, and name it with --id-column."
                )
        part = "the test split of " if len(indices) < len(wanted) else ""
        logger.info("Matched %s in order with %s%s, not by id.", predictions.name, part, references.name)
        return pairs
    raise InputError(
        f"{predictions.name} has {len(given)} reports, and {references.name} has {len(wanted)}"
        f"{f' ({len(test_split)} in its test split)' if test_split else ''}. "
        "Without an id column in both they are matched in order, and a blank line is an empty report."
    )


def _only_counts_rows(file: ReportFile) -> bool:
    return counts_rows(file.id_columns[0], [report.id for report in file.reports]) and not file.ids_were_named


def _refuse_doubtful_counter(matching: _Matching, predictions: ReportFile, references: ReportFile) -> None:
    """Row numbers may fit another file's numeric ids by chance."""
    in_order = list(matching.pairs) == list(range(len(references.reports)))
    if not (in_order or matching.problems or column_key(matching.column) == column_key(matching.reference_column)):
        raise InputError(
            f"{matching.column!r} of {predictions.name} fits {matching.reference_column!r} of {references.name}, "
            "but one of them may only number the rows. Name them with --id-column, or pass --by-order."
        )


def _by_id(matching: _Matching, predictions: ReportFile, references: ReportFile, to_score: bool) -> dict[int, Report]:
    wanted = references.reports
    unanswered = [report for index, report in enumerate(wanted) if index not in matching.answered and report.text]
    problems = matching.problems
    if not references.is_manifest:
        ids = ((report.origin, "|".join(report.ids[matching.reference_column])) for report in unanswered)
        problems += [f"{origin}: no prediction has the id {value!r}" for origin, value in ids]
    columns = f"{matching.column!r} of {predictions.name} and {matching.reference_column!r} of {references.name}"
    if problems:
        advice = "Give one prediction for each study, under its reference's id. --id-column names other columns"
        advice += "." if matching.pairs else ", and --by-order pairs the rows as they stand."
        raise InputError.listing(f"The ids in {columns} do not match.", problems, advice)
    logger.info("Matched %d reports by %s.", len(matching.pairs), columns)
    if to_score:
        _say_unit(matching, references)
        _say_unanswered(unanswered, {wanted[index].split for index in matching.pairs}, references.name)
    return _by_image(matching, predictions.name) if matching.is_by_image else matching.pairs


def _say_unanswered(unanswered: Sequence[Report], splits: set[str], name: str) -> None:
    """`splits` are those that hold an answered study."""
    if missed := [report for report in unanswered if report.split in splits]:
        message = "%d studies of %s have no prediction and are not scored, though no split sets them apart (first: %r)."
        logger.warning(message, len(missed), name, missed[0].id)
    if others := len(unanswered) - len(missed):
        logger.info("%d studies of %s are in other splits, and are not scored.", others, name)


def _by_image(matching: _Matching, name: str) -> dict[int, Report]:
    """A system may repeat a study's report for each image, or write one for each image by itself."""
    if all(text == report.text for report in matching.pairs.values() for text in report.further):
        logger.info("%s repeats a study's report for each of its images. It counts once.", name)
        return {index: replace(report, further=()) for index, report in matching.pairs.items()}
    logger.warning("%s has a report for each image. Each is scored against its study's, and counts as a study.", name)
    return matching.pairs


def _say_unit(matching: _Matching, references: ReportFile) -> None:
    """R2Gen's split of MIMIC-CXR has a row for each image, so its figures weigh a study by its images."""
    keys = list(map(column_key, references.id_columns))
    if "studyid" in keys and {"id", "dicomid"} & set(keys) and {"imagepath", "dicomid"} & set(keys):
        unit = "study once" if column_key(matching.reference_column) == "studyid" else "row"
        message = "%s has a row for each image. R2Gen scores each image, and our runs each study. This scores each %s."
        logger.warning(message, references.name, unit)
    elif len(matching.answered) > len(matching.pairs):
        logger.info("Rows of %s that repeat an id and its report count once.", references.name)


def _best_matching(predictions: ReportFile, references: ReportFile) -> _Matching:
    """The one under which every prediction finds a reference of its own, or else the nearest to that."""
    indexes = {column: _ReferenceIndex(references.reports, column) for column in references.id_columns}
    tried, fitting = [], []
    for column in predictions.id_columns:
        others = [name for name in indexes if _is_patient(column) or not _is_patient(name)] or list(indexes)
        own = [indexes[name].match(predictions.reports, column) for name in others]
        fits = [matching for matching in own if not matching.problems]
        fitting += [one for one in fits if column_key(one.reference_column) == column_key(column)] or fits
        tried += own
    if not fitting:
        return min(tried, key=lambda matching: len(matching.problems))
    fitting = [matching for matching in fitting if not _is_patient(matching.column)] or fitting
    fitting = [matching for matching in fitting if not matching.is_by_image] or fitting

    def outcome(matching: _Matching) -> dict[str, str]:
        return {report.origin: references.reports[index].text for index, report in matching.pairs.items()}

    if rival := next((matching for matching in fitting[1:] if outcome(matching) != outcome(fitting[0])), None):
        ways = " or ".join(f"by {one.column!r} and {one.reference_column!r}" for one in (fitting[0], rival))
        raise InputError(
            f"{predictions.name} and {references.name} can be matched {ways}, and the two disagree. "
            "Name each file's id column with --id-column."
        )
    return fitting[0]


class _ReferenceIndex:
    """Finds references by one of their columns."""

    def __init__(self, references: Sequence[Report], column: str) -> None:
        self._references, self._column = references, column
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._loose: dict[str, set[int]] = defaultdict(set)
        for index, report in enumerate(references):
            for value in report.ids[column]:
                self._exact[value].add(index)
                for form in _forms(value, column):
                    self._loose[form].add(index)

    def match(self, predictions: Sequence[Report], column: str) -> _Matching:
        matching, images = _Matching(column, self._column), defaultdict[int, set[str]](set)
        for report in predictions:
            values = report.ids[column]
            rows = sorted({index for value in values for index in self._rows(value, column)})
            if problem := self._problem("|".join(values), rows):
                matching.problems.append(f"{report.origin}: {problem}")
                continue
            index = max(rows, key=lambda row: bool(self._references[row].text))
            matching.answered.update(rows)
            first, image = matching.pairs.setdefault(index, report), _image_of(report)
            is_new = image not in images[index]
            images[index].add(image)
            if first is not report and is_new and "" not in images[index]:
                matching.pairs[index] = replace(first, further=(*first.further, report.text))
            elif first is not report:
                earlier = first.ids[column][0]
                clash = "repeats the id" if earlier == values[0] else f"{values[0]!r} is the same study as"
                matching.problems.append(f"{report.origin}: {clash} {earlier!r} of {first.origin}")
        return matching

    def _rows(self, value: str, column: str) -> set[int]:
        found = (self._loose[form] for form in _forms(value, column) if form in self._loose)
        return self._exact.get(value) or next(found, set())

    def _problem(self, value: str, rows: Sequence[int]) -> str:
        """Several rows are one study only if they agree."""
        if not rows:
            return f"no reference has the id {value!r}" if value else "has no id"
        found = [self._references[row] for row in rows]
        if len({one.text for one in found} - {""}) > 1 or len({tuple(one.ids[self._column]) for one in found}) > 1:
            return f"{value!r} fits both {found[0].origin} and {found[-1].origin}"
        return ""


def _image_of(report: Report) -> str:
    """The name of the one image that its row is about, or ''."""
    single = ((column, values[0]) for column, values in report.ids.items() if len(values) == 1)
    return next((name for column, name in single if _IMAGE_COLUMN.search(column) or _IMAGE_FILE.search(name)), "")


def _is_patient(column: str) -> bool:
    return column_key(column) in map(column_key, field_names("patient"))


def _forms(value: str, column: str) -> list[str]:
    """What an id may be called elsewhere, closest first. `predict` names a study after its file, wherever that lies."""
    path = _SUFFIX.sub("", value.replace("\\", "/"))
    parts = path.split("/")
    studies = [*(f"CXR{number}" for number in _OPEN_I_STUDY.findall(path)), *_MIMIC_STUDY.findall(path)]
    if column_key(column) == "uid" and path.isdigit():  # Kaggle's copy of IU X-Ray
        studies.append(f"CXR{path}")
    is_numbered = bool(studies) and parts[-1] in ("0", "1", "2", "3")  # as R2Gen names every study's images
    return [*("/".join(parts[start:]) for start in range(len(parts) - is_numbered)), *studies]
