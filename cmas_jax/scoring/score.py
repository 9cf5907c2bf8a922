"""`score`: from a system's reports and their references to scores. `compare` takes the same way for several."""

import dataclasses
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from cmas_jax.config.values import checked
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike
from cmas_jax.io.tables import column_key
from cmas_jax.metrics.clinical import OutsideLabeller, frequent_terms, letters_of
from cmas_jax.metrics.fixed_report import FIXED_REPORTS, fixed_reports
from cmas_jax.metrics.registry import Metric, loaded_metrics
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.plugins import OPTION_FIELDS, load_plugins
from cmas_jax.scoring.label_files import read_labels
from cmas_jax.scoring.report_columns import PREDICTION, REFERENCE
from cmas_jax.scoring.report_files import GivenReports, Report, ReportFile, Source
from cmas_jax.scoring.report_pairs import names_of, pair_reports
from cmas_jax.text.labeller import UNCERTAIN_POLICIES, Labeller
from cmas_jax.text.language import LANGUAGES, detect_language
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.tokens import PROTOCOLS, default_protocol

logger = logging.getLogger(__name__)

_FEW_PATIENTS = 30
_LISTS = ("prediction_column", "reference_column", "id_column", "labels")
_CHOICES = {"protocol": PROTOCOLS, "language": LANGUAGES, "section": SECTIONS, "uncertain": UNCERTAIN_POLICIES}


@dataclasses.dataclass(frozen=True)
class Options:
    """The keywords of `score` and `compare`, which are their commands' flags."""

    protocol: str = ""  # how text becomes tokens; by default r2gen, or jieba for Chinese
    language: str = ""  # by default, that of the references
    section: str = "findings"
    meteor: str = ""  # "stem", "auto", or the path of METEOR 1.5's jar
    train: GivenReports | None = None  # training reports: they give the fixed reports, and choose the terms
    uncertain: str = "present"  # what an uncertain mention counts as
    prediction_column: Sequence[str] = ()
    reference_column: Sequence[str] = ()
    id_column: Sequence[str] = ()
    by_order: bool = False  # pair the rows as they stand, whatever their ids
    lexicon: PathLike = ""
    labels: Sequence[PathLike] = ()  # CheXbert's output, in place of the lexicon
    metric_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # as {"radeval.scores": "chexbert"}

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """Makes the checks that a command's parser would. None stands for the default."""
        given = {name: value for name, value in keywords.items() if value is not None}
        for name, value in given.items():
            check_choice("An option", name, [field.name for field in dataclasses.fields(cls)])
            if name in _CHOICES:
                check_choice(name, value, _CHOICES[name])
            elif name in _LISTS and isinstance(value, str | os.PathLike):
                given[name] = [value]
            elif isinstance(value, os.PathLike):
                given[name] = os.fspath(value)
        if given.get("lexicon") and given.get("labels"):
            raise InputError("Give either lexicon or labels, as each decides what a report asserts.")
        return cls(**given)

    def metrics(self) -> list[Metric]:
        """The plug-ins', ready to score."""
        load_plugins()
        given = self.metric_options
        if unknown := [name for name in given if f"eval.{name}" not in OPTION_FIELDS]:
            raise InputError(f"{unknown[0]} is no option of a metric plug-in that is loaded.")
        return loaded_metrics(tuple((name, checked(f"eval.{name}", value)) for name, value in given.items()))

    def open(self, given: GivenReports, name: str) -> Source:
        return Source(given, name, [*self.prediction_column, *self.reference_column, *self.id_column])

    def open_training(self) -> Source | None:
        return None if self.train is None else self.open(self.train, "training reports")

    def read(self, source: Source, role: str) -> ReportFile:
        texts = self.prediction_column if role == PREDICTION else self.reference_column
        return source.read(role, self.section, texts, self.id_column)


class Scoring(NamedTuple):
    scorer: Scorer
    systems: list[list[str]]  # each file's predictions, in the scorer's order
    controls: dict[str, list[str]]  # each fixed report that is known, once for every study
    labeller: Labeller | OutsideLabeller


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}.")


def score(predictions: GivenReports, references: GivenReports, **keywords: Any) -> dict[str, Any]:
    """One system's scores with their intervals, as `cmas-jax score --json` prints them.

    Each argument is a list of texts, a dictionary of texts by id, what `generate` gave, or the path of a file or a run.
    Keywords are the command's flags: `score(predictions, references, protocol="letters")`.
    """
    options = Options.of(keywords)
    metrics = options.metrics()
    wanted = options.read(options.open(references, "references"), REFERENCE)
    given = options.read(options.open(predictions, "predictions"), PREDICTION)
    scorer, (texts,), controls, _ = prepare_scoring([given], wanted, options.open_training(), options, metrics)
    scorer.expect([texts, *controls.values()])
    scores = scorer.score(texts, intervals=True)
    return scores | {name: scorer.score(own, intervals=True) | {"report": own[0]} for name, own in controls.items()}


def prepare_scoring(
    given: Sequence[ReportFile],
    references: ReportFile,
    train: Source | None,
    options: Options,
    metrics: Sequence[Metric],
    seek_controls: bool = False,
    outside: OutsideLabeller | None = None,
) -> Scoring:
    """With `seek_controls`, there are fixed reports wherever they are known, even without `train`.

    `outside` are the labels of `options`, if they have been read. Their ids fit only the first section.
    """
    section = options.section
    _check_named_columns(given, references, options)
    for role, file in [*(("Predictions", file) for file in given), ("References", references)]:
        logger.info("%s, %s: %s.", role, file.name, file.account)
    wanted, systems, patients = _aligned(given, references, options.by_order)
    texts = [report.text for report in wanted]
    language = options.language or detect_language(texts)
    protocol = options.protocol or default_protocol(language)
    ours = Labeller(Lexicon.load(options.lexicon, language), options.uncertain)
    training, validation = _training_reports(options.read(train, REFERENCE), wanted, section) if train else ([], [])
    fixed = fixed_reports(training, validation, protocol, ours, section) if training else {}
    if seek_controls and not fixed:
        fixed = _known_fixed_reports(given, references, wanted, protocol, ours, section)
    labeller: Labeller | OutsideLabeller = ours
    terms: list[str] | None
    if options.labels:
        scored = dataclasses.replace(references, reports=list({r.origin: r for r in wanted if r.text}.values()))
        labeller = outside = outside or read_labels(options.labels, options.uncertain, [*given, scored])
        terms = outside.terms
        for name, text in list(fixed.items()):
            if not outside.knows(text):
                logger.warning("A fixed report has no labels, and is left out. Add a --labels file that holds %r", text)
                del fixed[name]
    elif training:
        terms = frequent_terms(ours.label(text, section) for text in training)
    else:
        terms = _terms_of_run(given, ours.lexicon)
    known = training or _texts_in(references, "train")
    scorer = Scorer(
        texts, labeller, protocol, section, terms, patients, options.meteor, training=known, metrics=metrics
    )
    for file, system in zip(given, systems, strict=True):
        _warn_of_odd_predictions(file, system, texts, section)
    if missing := texts.count(""):
        logger.info("%d studies have no reference %s, and are not scored.", missing, section)
    if (count := len(set(scorer.patients or ()))) < _FEW_PATIENTS:
        logger.warning("Intervals and p-values from so few patients (%d) are unreliable.", count)
    return Scoring(scorer, systems, {name: [text] * len(texts) for name, text in fixed.items()}, labeller)


def _check_named_columns(given: Sequence[ReportFile], references: ReportFile, options: Options) -> None:
    """A name applies to the files that have such a column. One that applies to none is a slip."""
    for role, named, used in (
        (PREDICTION, options.prediction_column, [file.text_column for file in given]),
        (REFERENCE, options.reference_column, [references.text_column]),
        ("id", options.id_column, [column for file in (*given, references) for column in file.id_columns]),
    ):
        for name in named:
            if column_key(name) not in map(column_key, used):
                raise InputError(f"--{role}-column {name}: no file has such a column, or another was named before it.")


def _aligned(
    given: Sequence[ReportFile], references: ReportFile, by_order: bool
) -> tuple[list[Report], list[list[str]], list[str]]:
    """The references that the systems answer, each system's text for each of them, and their patients."""
    first, *others = pairings = [pair_reports(file, references, by_order, to_score=True) for file in given]
    for file, pairs in zip(given[1:], others, strict=True):
        lone = [references.reports[index] for index in sorted(pairs.keys() ^ first.keys())]
        if problems := [f"{report.origin}: {report.id!r} is in only one of them" for report in lone if report.text]:
            heading = f"{given[0].name} and {file.name} answer different studies."
            raise InputError.listing(heading, problems, "A paired comparison needs the same studies from each system.")
    wanted, systems, patients = list[Report](), [list[str]() for _ in given], list[str]()
    for index, answer in first.items():
        reference = references.reports[index]
        answers = [[pairs[index].text, *pairs[index].further] if index in pairs else [""] for pairs in pairings]
        images = max(map(len, answers))
        if any(len(own) not in (1, images) for own in answers):
            raise InputError(f"{reference.origin}: the systems wrote reports for different numbers of its images.")
        wanted += [reference] * images
        patients += [reference.patient or answer.patient or f"study {reference.id or index}"] * images
        for texts, own in zip(systems, answers, strict=True):
            texts += own * (images // len(own))  # a report of the whole study stands for each image
    return wanted, systems, patients


def _warn_of_odd_predictions(file: ReportFile, system: Sequence[str], references: Sequence[str], section: str) -> None:
    pairs = [(text, reference) for text, reference in zip(system, references, strict=True) if reference]
    if empty := sum(not text for text, _ in pairs):
        logger.warning("%s: %d predictions have no %s, and score as empty reports.", file.name, empty, section)
    copies = sum(letters_of(text) == letters_of(reference) for text, reference in pairs)
    if 2 * copies > len(pairs):
        message = "%s: %d of %d predictions equal their references. If they are a copy, use --prediction-column."
        logger.warning(message, file.name, copies, len(pairs))


def _texts_in(file: ReportFile, split: str) -> list[str]:
    return [report.text for report in file.reports if report.split == split and report.text]


def _training_reports(file: ReportFile, scored: Sequence[Report], section: str) -> tuple[list[str], list[str]]:
    """The training and the validation reports. In a file without splits, all but the scored ones are for training."""
    reports = [report for report in file.reports if report.text]
    held_out = {(name, report.text) for report in scored for name in names_of(report)}

    def is_scored(report: Report) -> bool:
        return any((name, report.text) in held_out for name in names_of(report))

    if any(report.split for report in reports):
        training = _texts_in(file, "train")
        if leaked := sum(is_scored(report) for report in reports if report.split == "train"):
            logger.warning("%s: %d scored studies are in its training split. Is it another split?", file.name, leaked)
    else:
        training = [report.text for report in reports if not is_scored(report)]
    if not training:
        raise InputError(
            f"{file.name}: holds no training report with {section} text. Give --train the training reports."
        )
    logger.info("Training reports, %s: %s. %d are for training.", file.name, file.account, len(training))
    return training, _texts_in(file, "validation")


def _known_fixed_reports(
    given: Sequence[ReportFile],
    references: ReportFile,
    scored: Sequence[Report],
    protocol: str,
    labeller: Labeller,
    section: str,
) -> dict[str, str]:
    """From the references' own training split, or else as the first run chose them."""
    if any(report.split == "train" for report in scored):  # a study would be answered with its own report
        return {}
    if training := _texts_in(references, "train"):
        return fixed_reports(training, _texts_in(references, "validation"), protocol, labeller, section)
    stored = ((name, file.stored.get(name, {}).get("report")) for file in given[::-1] for name in FIXED_REPORTS)
    return {name: text for name, text in stored if isinstance(text, str)}


def _terms_of_run(given: Sequence[ReportFile], lexicon: Lexicon) -> list[str] | None:
    """The training terms that the first run was scored on, so that its scores here are those of its own table."""
    for file in given:
        match file.stored.get("model"):
            case {"signature": str(signature), "terms": [*terms]} if "-training-" in signature:
                if lexicon.digest in signature:
                    return list(map(str, terms))
                logger.warning("%s was scored with another lexicon. For the same scores, pass --lexicon.", file.name)
                break
    return None
