"""From a config to the studies that a run will use. No pixels are opened."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.buckets import on_disk, read_from_bucket
from cmas_jax.data.image_files import ImageFinder, ImageMatches
from cmas_jax.data.pseudonyms import HIDDEN_DETAIL, load_secret, pseudonymise
from cmas_jax.data.readers.iu_xray import apply_r2gen_split
from cmas_jax.data.readers.layouts import read_layout
from cmas_jax.data.shares import ALONE, Shares
from cmas_jax.data.splits import empty_splits, shared_patients, split_by_patient, split_named
from cmas_jax.data.study import NOTE_TOPICS, SECTIONS, SPLITS, Archive, Study
from cmas_jax.data.views import keep_radiographs, may_be_dicom, parse_views, select_views
from cmas_jax.io import files, limits
from cmas_jax.text.language import detect_language
from cmas_jax.text.markup import plain_prose, removal_note
from cmas_jax.text.sections import tidy

_LANGUAGE_SAMPLE = 2000
_HTML = re.compile("<BR>|&[gl]t;")
_STRAY_SHARE = 0.01

_MOST_NAMED = 5
_NUMBER_FORMAT = re.compile(r"(?<=\d)([.,]00?$|[., '](?=\d{3}\b))")  # empty decimals, and marks between thousands
_LANGUAGE_NAMES = {"en": "English", "zh": "Chinese"}
# Not 'no' or 'normal', which Spanish and French share.
_ENGLISH = re.compile(
    r"\b(the|is|are|of|and|with|without|there|lungs?|heart|chest|clear|acute|left|right|seen|unremarkable|disease)\b",
    re.IGNORECASE,
)
_LEAST_ENGLISH_SHARE = 0.2


def read_archive(
    config: DataConfig,
    cache: Path,
    required_splits: Sequence[str] = SPLITS,
    shares: Shares = ALONE,
    keep_unfound: bool = False,
) -> Archive:
    """Every study of the archive ends in `studies` or in `skipped`. Only an unreadable archive raises an error.

    With `keep_unfound`, a study whose image is not found stays, with "" as that image's path.
    """
    archive, finder = _read_source(config, cache)
    listed = list(archive.studies)
    if config.split_file:
        apply_r2gen_split(archive, on_disk(config.split_file, cache))
    duplicates = _duplicate_ids(archive.studies, config.pseudonymise)
    _note_text(archive)
    _note_labelled(archive)
    _keep_complete(archive)
    archive.warnings += _respelt_patients(archive.studies, config.pseudonymise)
    _name_patients(archive)
    _assign_splits(archive, config)
    matches = ImageMatches(finder, _names_to_find(archive.studies, config), listed)
    keep_radiographs(archive, matches.paths, config)
    _select_views(archive, config)
    placed = list(archive.studies)
    reported = [study for study in placed if study.labelled is None]
    matches.apply(archive, keep_unfound)
    if config.pseudonymise:
        pseudonymise(archive, load_secret())
    finder.fetch(image for study in filter(shares.keeps, archive.studies) for image in study.images if image)
    archive.problems += duplicates
    if archive.studies:
        archive.problems += empty_splits(archive.studies, required_splits) + shared_patients(archive.studies)
    else:
        advice = " Name the folder of images with data.images (--images)." if placed else ""
        archive.problems.append(f"No study can be used.{advice}")
    archive.language = _language(reported) if config.language == "auto" else config.language
    archive.warnings += _other_languages(reported, archive.language)
    topics = () if archive.layout == "phantoms" else NOTE_TOPICS
    archive.notes = {topic: archive.notes[topic] for topic in topics if topic in archive.notes}
    return archive


def read_studies_to_report(config: DataConfig, cache: Path) -> Archive:
    """`read_archive` for prediction: a study needs no report and no split, and keeps all its images."""
    config = replace(config, columns=f"findings=,{config.columns}", max_views=limits.MAX_STUDY_IMAGES)
    archive, finder = _read_source(config, cache)
    listed, archive.studies = archive.studies, []
    archive.problems += _duplicate_ids(listed, config.pseudonymise)
    for study in listed:
        if study.images:
            archive.studies.append(replace(study, split=split_named(study.split), indication=tidy(study.indication)))
        else:
            archive.skip(study, "lists no image")
    matches = ImageMatches(finder, _names_to_find(archive.studies, config), listed)
    keep_radiographs(archive, matches.paths, config)
    _select_views(archive, config)
    matches.apply(archive, keep_unfound=False)
    finder.fetch(image for study in archive.studies for image in study.images)
    return archive


def _read_source(config: DataConfig, cache: Path) -> tuple[Archive, ImageFinder]:
    if config.path and any(map(files.is_remote, (config.path, config.images))):
        return read_from_bucket(config.path, config.images, config.columns, cache)
    if config.path:
        images = Path(config.images).expanduser().absolute() if config.images else None
        return read_layout(Path(config.path).expanduser().absolute(), images, config.columns, cache)
    if config.download:
        from cmas_jax.data.download import fetch_iu_xray

        reports, images = fetch_iu_xray(cache)
        return read_layout(reports, images, "", cache)
    archive, finder = read_layout(_phantom_manifest(config, cache), None, "", cache)
    archive.layout = "phantoms"
    return archive, finder


def _phantom_manifest(config: DataConfig, cache: Path) -> Path:
    from cmas_jax.data import phantoms

    language = "en" if config.language == "auto" else config.language
    recipe = (config.phantoms, config.split_seed, language, config.stored_size)

    def draw(folder: Path) -> None:
        phantoms.write_phantoms(folder, *recipe)

    folder = cache.absolute() / "phantoms" / files.fingerprint(phantoms.VERSION, *recipe)
    return files.build_folder_once(folder, draw) / "manifest.csv"


def _note_text(archive: Archive) -> None:
    total, left_out = (sum(cut[part] for cut in archive.cuts.values()) for part in (0, 1))
    reports = sum(bool(unused) for _, unused in archive.cuts.values())
    archive.notes["text"] = (
        f"{left_out:,} of {total:,} characters ({left_out / total:.0%}), in {reports:,} of {len(archive.cuts):,} "
        "reports, are left out as neither Findings nor Impression"
        if left_out
        else "nothing is cut from the reports that are read"
    )
    archive.cuts.clear()


def _note_labelled(archive: Archive) -> None:
    """The tags of the rows without text show which findings their source labels. If all are blank, it labels none."""
    if archive.layout in ("open_i", "kaggle_indiana"):  # their tags were coded from the reports
        return
    is_bare = [not any(map(str.isalnum, study.findings + study.impression)) for study in archive.studies]
    used = tuple(sorted({tag for study in compress(archive.studies, is_bare) for tag in study.tags or ()}))
    for place, study in enumerate(archive.studies):
        if not is_bare[place] and study.labelled is not None:  # another of its rows had the text
            archive.studies[place] = replace(study, labelled=None)
        elif is_bare[place] and study.labelled is None and study.tags is not None and used:
            archive.studies[place] = replace(study, labelled=used)


def _break_up(markup: re.Match[str]) -> str:
    """`tidy` then sees no HTML here, and removes the invisible space."""
    return f"{markup[0][0]}\u200b{markup[0][1:]}"


def _keep_complete(archive: Archive) -> None:
    studies, archive.studies = archive.studies, []
    # A rare stray '<BR>', as in IU X-Ray, stays as it is: a run resumes only on the very text that it began with.
    is_html = sum(bool(_HTML.search(s.findings + s.impression)) for s in studies) > _STRAY_SHARE * len(studies)
    removed = Counter[str]()
    for study in studies:
        length = len(study.findings) + len(study.impression)
        if length > limits.MAX_REPORT_CHARACTERS:
            cause = f"the report has {length:,} characters, over the limit of {limits.MAX_REPORT_CHARACTERS:,}"
            archive.skip(study, "report too long", cause, broken=True)
            continue
        texts = [plain_prose(t if is_html else _HTML.sub(_break_up, t)) for t in (study.findings, study.impression)]
        removed.update(kind for prose in texts for kind in prose.removed)
        findings, impression = (tidy(prose.text) for prose in texts)
        if markup := texts[0].unreadable or texts[1].unreadable:
            archive.skip(study, "not plain prose", f"the report holds {markup}. Keep only its own words", broken=True)
        elif not study.images:
            archive.skip(study, "lists no image")
        elif not (findings or impression) and study.labelled is None:
            archive.skip(study, "has no Findings or Impression")
        else:
            indication = tidy(study.indication)
            archive.studies.append(replace(study, findings=findings, impression=impression, indication=indication))
    if removed:
        archive.warnings.append(removal_note(removed))
    if bare := sum(study.labelled is not None for study in archive.studies):
        archive.notes["text"] += f"; {bare:,} studies have labels and no report"
    if bare < len(archive.studies) and not any(study.findings for study in archive.studies):
        archive.warnings.append("No study has Findings. If their column has another name, give it in data.columns.")


def _name_patients(archive: Archive) -> None:
    if unnamed := sum(not study.patient for study in archive.studies):
        archive.warnings.append(
            f"{unnamed:,} studies name no patient, and each counts as a patient of its own. "
            "If some are of one person, that person may be in two splits."
        )
        archive.studies = [s if s.patient else replace(s, patient=f"study {s.id}") for s in archive.studies]


def _assign_splits(archive: Archive, config: DataConfig) -> None:
    if not any(study.split for study in archive.studies):
        archive.studies = split_by_patient(archive.studies, config)
        archive.notes["split"] = (
            f"made here, at random by patient: {config.validation_share:.0%} for validation and "
            f"{config.test_share:.0%} for test, with data.split_seed {config.split_seed}"
        )
        return
    archive.notes.setdefault("split", "the archive's own")
    studies, archive.studies = archive.studies, []
    for study in studies:
        if split := split_named(study.split):
            archive.studies.append(replace(study, split=split))
        else:
            cause = f"the split is {study.split!r}, not train, validation or test"
            archive.skip(study, "unknown split", cause, broken=True)


def _names_to_find(studies: list[Study], config: DataConfig) -> list[str]:
    """The images that may be used, so that no other is copied from a bucket."""
    wanted, names = parse_views(config.views), list[str]()
    most = config.max_views if config.as_listed else None
    for study in studies:
        if any(map(may_be_dicom, study.images)):  # their headers decide
            names += study.images
        else:
            names += select_views(study, wanted if any(study.views) else frozenset()).images[:most]
    return names


def _select_views(archive: Archive, config: DataConfig) -> None:
    wanted, most = parse_views(config.views), config.max_views
    if wanted and not any(any(study.views) for study in archive.studies):
        archive.problems.append(f"data.views is {config.views!r}, but the archive names no views. Leave it empty.")
        wanted = frozenset()
    studies, archive.studies = archive.studies, []
    unwanted = surplus = 0
    if wanted and (unnamed := sum(len(study.images) - sum(map(bool, study.views)) for study in studies)):
        archive.warnings.append(f"{unnamed:,} images have no known view, so data.views cannot select them.")
    for study in studies:
        selected = select_views(study, wanted)
        if not selected.images:
            archive.skip(study, "has no selected view", f"its views are {list(study.views)}")
            continue
        unwanted += len(study.images) - len(selected.images)
        surplus += max(0, len(selected.images) - most)
        if config.as_listed:  # otherwise their pixels decide which are kept
            selected = replace(selected, images=selected.images[:most], views=selected.views[:most])
        archive.studies.append(selected)
    if unwanted:
        archive.warnings.append(f"{unwanted:,} images are left out, since data.views is {config.views!r}.")
    if surplus:
        archive.warnings.append(f"{surplus:,} images are left out, since data.max_views is {most}.")


def _duplicate_ids(studies: list[Study], hidden: bool) -> list[str]:
    by_id = defaultdict(list)
    for study in studies:
        by_id[study.id].append(study)
    return [f"Duplicate id ({HIDDEN_DETAIL})." if hidden else _clash(same) for same in by_id.values() if len(same) > 1]


def _clash(same: list[Study]) -> str:
    differing = [name for name in ("patient", *SECTIONS, "split") if len({getattr(s, name) for s in same} - {""}) > 1]
    cause = f", and these differ in their {' and '.join(differing)}" * bool(differing)
    places = "; ".join(study.origin for study in same[:5])
    return f"Duplicate id {same[0].id!r}: {places}. Rows may share one only to list more images{cause}."


def _language(studies: list[Study]) -> str:
    sample = studies[:: len(studies) // _LANGUAGE_SAMPLE + 1]
    return detect_language(f"{study.findings} {study.impression}" for study in sample) if sample else "en"


def _respelt_patients(studies: Sequence[Study], hidden: bool) -> list[str]:
    """Spreadsheets turn '001' into '1' and '1.0', and people type 'p-1' for 'P1'."""
    spellings = defaultdict(list)
    for patient in dict.fromkeys(study.patient for study in studies if study.patient):
        plain = _NUMBER_FORMAT.sub("", unicodedata.normalize("NFKC", patient).casefold())
        spellings[tuple(run.lstrip("0") for run in re.findall(r"\d+|[^\W\d_]+", plain))].append(patient)
    groups = [group for group in spellings.values() if len(group) > 1]
    if not groups:
        return []
    shown = "; ".join(" and ".join(map(repr, group[:_MOST_NAMED])) for group in groups[:_MOST_NAMED])
    examples = "" if hidden else f", such as {shown}"
    return [
        f"Patients whose id seems to be spelt in several ways: {len(groups):,}{examples}. "
        "Each spelling counts as a patient, so one person may be in two splits. Spell each id one way."
    ]


def _other_languages(studies: Sequence[Study], language: str) -> list[str]:
    counts: Counter[str] = Counter()
    english = 0
    for study in studies:
        text = f"{study.findings} {study.impression}"
        own = "en" if text.isascii() else detect_language([text])
        counts[own] += 1
        english += own == "en" and bool(_ENGLISH.search(text))
    warnings = []
    if counts.keys() - {language}:
        found = " and ".join(f"{counts[code]:,} in {name}" for code, name in _LANGUAGE_NAMES.items())
        warnings.append(
            f"Of the reports, there are {found}, but all are read as {_LANGUAGE_NAMES[language]}. "
            "Keep one language, and name it in data.language."
        )
    if language == "en" and english < _LEAST_ENGLISH_SHARE * counts["en"]:
        warnings.append(
            f"{counts['en'] - english:,} of {counts['en']:,} reports hold no common English word. The built-in "
            "lexicon finds next to nothing in other languages: give your own in text.lexicon."
        )
    return warnings
