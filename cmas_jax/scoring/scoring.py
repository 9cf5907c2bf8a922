"""What `score` and `compare` share: the way from reports to a scorer."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cmas_jax.errors import InputError
from cmas_jax.io.tables import column_key
from cmas_jax.metrics.clinical import OutsideLabeller, frequent_terms, letters_of
from cmas_jax.metrics.fixed_report import best_fixed_report
from cmas_jax.metrics.registry import Metric
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.scoring.arguments import Reports, items_of, path_of
from cmas_jax.scoring.label_files import read_labels
from cmas_jax.scoring.report_columns import PREDICTION, REFERENCE
from cmas_jax.scoring.report_files import Report, ReportFile, given_reports, read_reports
from cmas_jax.scoring.report_pairs import names_of, pair_reports
from cmas_jax.scoring.run_records import stored_scores
from cmas_jax.scoring.scoring_options import Options
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.language import detect_language
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.tokens import default_protocol

logger = logging.getLogger(__name__)

_FEW_PATIENTS = 30


@dataclass(frozen=True)
class Scoring:
    scorer: Scorer
    systems: list[list[str]]  # each file's predictions, in the scorer's order
    constant: list[str]  # the fixed report for every study; empty without training reports
    labeller: Labeller | OutsideLabeller


def read_file(source: Reports, role: str, options: Options, name: str) -> ReportFile:
    """`name` stands in messages for reports that are in memory."""
    reading = (role, options["section"], _named_columns(options)[role], options["id_column"])
    if (path := path_of(source)) is not None:
        return read_reports(path, *reading)
    if isinstance(source, Mapping):
        texts = zip(source, items_of(source.values(), name), strict=True)
        return given_reports([{"id": str(key), "text": text} for key, text in texts], name, *reading)
    return given_reports(items_of(source, name, (str, Mapping)), name, *reading)


def _named_columns(options: Options) -> dict[str, Sequence[str]]:
    return {
        PREDICTION: options["prediction_column"],
        REFERENCE: options["reference_column"],
        "id": options["id_column"],
    }


def prepare_scoring(
    given: Sequence[ReportFile],
    references: ReportFile,
    options: Options,
    metrics: Sequence[Metric],
    seek_fixed: bool = False,
) -> Scoring:
    """With `seek_fixed`, there is a fixed report wherever one is known, even without the option `train`."""
    paths, section, uncertain = [file.name for file in given], options["section"], options["uncertain"]
    _check_named_columns(given, references, options)
    for role, file in [*(("Predictions", file) for file in given), ("References", references)]:
        logger.info("%s, %s: %s.", role, file.name, file.account)
    pairings = [pair_reports(file, references, options["by_order"]) for file in given]
    scored = _common_studies(paths, pairings, references)
    wanted = [references.reports[index] for index in scored]
    texts = [report.text for report in wanted]
    systems = [[pairs[index].text if index in pairs else "" for index in scored] for pairs in pairings]
    patients = [
        report.patient or pairings[0][index].patient or f"study {report.id or index}"
        for index, report in zip(scored, wanted, strict=True)
    ]
    language = options["language"] or detect_language(texts)
    protocol = options["protocol"] or default_protocol(language)
    training, validation = (
        ([], []) if options["train"] is None else _training_reports(options["train"], options, wanted)
    )
    fixed = best_fixed_report(training, validation or training, protocol) if training else ""
    if seek_fixed and not fixed:
        fixed = _known_fixed_report(paths, references, wanted, section, protocol)
    labeller: Labeller | OutsideLabeller
    terms: list[str] | None
    if options["labels"]:
        labeller = read_labels(options["labels"], uncertain)
        terms = labeller.terms
        if not labeller.knows(fixed):
            message = f"The fixed report needs labels too. Add a --labels file that holds {fixed!r}"
            if training:
                raise InputError(message)
            logger.warning("%s", message)
            fixed = ""
    else:
        labeller = Labeller(Lexicon.load(options["lexicon"], language), uncertain)
        labelled = (labeller.label(text, section) for text in training)
        terms = frequent_terms(labelled) if training else _terms_of_run(paths, section, labeller.lexicon)
    known = training or [report.text for report in references.reports if report.split == "train"]
    scorer = Scorer(
        texts, labeller, protocol, section, terms, patients, options["meteor"], training=known, metrics=metrics
    )
    for file, system in zip(given, systems, strict=True):
        _warn_of_odd_predictions(file, system, texts, section)
    if missing := texts.count(""):
        logger.info("%d studies have no reference %s, and are not scored.", missing, section)
    if (count := len({patient for patient, text in zip(patients, texts, strict=True) if text})) < _FEW_PATIENTS:
        logger.warning("Intervals and p-values from so few patients (%d) are unreliable.", count)
    return Scoring(scorer, systems, [fixed] * len(scored) if fixed else [], labeller)


def _check_named_columns(given: Sequence[ReportFile], references: ReportFile, options: Options) -> None:
    """A name applies to the files that have such a column. One that applies to none is a slip."""
    used = {
        PREDICTION: [file.text_column for file in given],
        REFERENCE: [references.text_column],
        "id": [column for file in (*given, references) for column in file.id_columns],
    }
    for role, columns in used.items():
        for name in _named_columns(options)[role]:
            if column_key(name) not in map(column_key, columns):
                raise InputError(f"--{role}-column {name}: no file has such a column, or another was named before it.")


def _warn_of_odd_predictions(file: ReportFile, system: Sequence[str], references: Sequence[str], section: str) -> None:
    pairs = [(text, reference) for text, reference in zip(system, references, strict=True) if reference]
    if empty := sum(not text for text, _ in pairs):
        logger.warning("%s: %d predictions have no %s, and score as empty reports.", file.name, empty, section)
    copies = sum(letters_of(text) == letters_of(reference) for text, reference in pairs)
    if 2 * copies > len(pairs):
        message = "%s: %d of %d predictions equal their references. If they are a copy, use --prediction-column."
        logger.warning(message, file.name, copies, len(pairs))


def _common_studies(paths: Sequence[str], pairings: Sequence[dict[int, Report]], references: ReportFile) -> list[int]:
    for path, pairs in zip(paths[1:], pairings[1:], strict=True):
        lone = [references.reports[index] for index in sorted(pairs.keys() ^ pairings[0].keys())]
        if problems := [f"{report.origin}: {report.id!r} is in only one of them" for report in lone if report.text]:
            heading = f"{paths[0]} and {path} answer different studies."
            raise InputError.listing(heading, problems, "A paired comparison needs the same studies from each system.")
    return list(pairings[0])


def _training_reports(source: Reports, options: Options, scored: Sequence[Report]) -> tuple[list[str], list[str]]:
    """The training and the validation reports. In a file without splits, all but the scored ones are for training."""
    section, file = options["section"], read_file(source, REFERENCE, options, "training reports")
    reports = [report for report in file.reports if report.text]
    held_out = {(name, report.text) for report in scored for name in names_of(report)}

    def is_scored(report: Report) -> bool:
        return any((name, report.text) in held_out for name in names_of(report))

    if any(report.split for report in reports):
        training = [report.text for report in reports if report.split == "train"]
        if leaked := sum(is_scored(report) for report in reports if report.split == "train"):
            logger.warning("%s: %d scored studies are in its training split. Is it another split?", file.name, leaked)
    else:
        training = [report.text for report in reports if not is_scored(report)]
    if not training:
        raise InputError(
            f"{file.name}: holds no training report with {section} text. Give --train the training reports."
        )
    logger.info("Training reports, %s: %s. %d are for training.", file.name, file.account, len(training))
    return training, [report.text for report in reports if report.split == "validation"]


def _known_fixed_report(
    paths: Sequence[str], references: ReportFile, scored: Sequence[Report], section: str, protocol: str
) -> str:
    """From the references' own training split, or else as a run chose it. Empty if neither is known."""
    if any(report.split == "train" for report in scored):  # a study would be answered with its own report
        return ""
    training, validation = (
        [report.text for report in references.reports if report.split == split and report.text]
        for split in ("train", "validation")
    )
    if training:
        return best_fixed_report(training, validation or training, protocol)
    stored = (stored_scores(path, section, "constant").get("report") for path in paths)
    return next((text for text in stored if isinstance(text, str)), "")


def _terms_of_run(paths: Sequence[str], section: str, lexicon: Lexicon) -> list[str] | None:
    """The training terms that the first run was scored on, so that its scores here are those of its own table."""
    for path in paths:
        match stored_scores(path, section):
            case {"signature": str(signature), "terms": [*terms]} if "-training-" in signature:
                if lexicon.digest in signature:
                    return list(map(str, terms))
                logger.warning("%s was scored with another lexicon. Pass it with --lexicon for the same scores.", path)
                break
    return None
