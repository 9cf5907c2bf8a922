"""From a config to the studies that a run will use. No pixels are opened."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cmas_jax import files
from cmas_jax.config.data import DataConfig
from cmas_jax.data import limits
from cmas_jax.data.buckets import on_disk, read_from_bucket
from cmas_jax.data.image_files import ImageFinder
from cmas_jax.data.pseudonyms import HIDDEN_DETAIL, load_secret, pseudonymise
from cmas_jax.data.readers.layouts import read_layout
from cmas_jax.data.readers.r2gen import apply_r2gen_split
from cmas_jax.data.sections import tidy
from cmas_jax.data.splits import empty_splits, shared_patients, split_by_patient, split_named
from cmas_jax.data.study import SPLITS, Archive, Study
from cmas_jax.data.views import parse_views, select_views
from cmas_jax.text.language import detect_language

_LANGUAGE_SAMPLE = 2000


def read_archive(config: DataConfig, cache: Path, required_splits: Sequence[str] = SPLITS) -> Archive:
    """Every study of the archive ends in `studies` or in `skipped`. Only an unreadable archive raises an error."""
    archive, finder = _read_source(config, cache)
    if config.split_file:
        apply_r2gen_split(archive, on_disk(config.split_file, cache))
    duplicates = _duplicate_ids(archive.studies, config.pseudonymise)
    _keep_complete(archive)
    _name_patients(archive)
    _assign_splits(archive, config)
    _select_views(archive, config)
    placed = list(archive.studies)
    _find_images(archive, finder)
    if config.pseudonymise:
        pseudonymise(archive, load_secret(cache))
    archive.problems += duplicates
    if archive.studies:
        archive.problems += empty_splits(archive.studies, required_splits) + shared_patients(archive.studies)
    else:
        advice = " Name the folder of images with data.images (--images)." if placed else ""
        archive.problems.append(f"No study can be used.{advice}")
    archive.language = _language(placed) if config.language == "auto" else config.language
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


def _keep_complete(archive: Archive) -> None:
    studies, archive.studies = archive.studies, []
    for study in studies:
        length = len(study.findings) + len(study.impression)
        if length > limits.MAX_REPORT_CHARACTERS:
            cause = f"the report has {length:,} characters, over the limit of {limits.MAX_REPORT_CHARACTERS:,}"
            archive.skip(study, "report too long", cause, broken=True)
            continue
        findings, impression = tidy(study.findings), tidy(study.impression)
        if not study.images:
            archive.skip(study, "lists no image")
        elif not (findings or impression):
            archive.skip(study, "has no Findings or Impression")
        else:
            archive.studies.append(replace(study, findings=findings, impression=impression))
    if archive.studies and not any(study.findings for study in archive.studies):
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
        return
    studies, archive.studies = archive.studies, []
    for study in studies:
        if split := split_named(study.split):
            archive.studies.append(replace(study, split=split))
        else:
            cause = f"the split is {study.split!r}, not train, validation or test"
            archive.skip(study, "unknown split", cause, broken=True)


def _select_views(archive: Archive, config: DataConfig) -> None:
    wanted, most = parse_views(config.views), config.max_views
    if wanted and not any(any(study.views) for study in archive.studies):
        archive.problems.append(f"data.views is {config.views!r}, but the archive names no views. Leave it empty.")
        wanted = frozenset()
    studies, archive.studies = archive.studies, []
    unwanted = surplus = 0
    for study in studies:
        selected = select_views(study, wanted)
        if not selected.images:
            archive.skip(study, "has no selected view", f"its views are {list(study.views)}")
            continue
        unwanted += len(study.images) - len(selected.images)
        if len(selected.images) > most:
            surplus += len(selected.images) - most
            selected = replace(selected, images=selected.images[:most], views=selected.views[:most])
        archive.studies.append(selected)
    if unwanted:
        archive.warnings.append(f"{unwanted:,} images are left out, since data.views is {config.views!r}.")
    if surplus:
        archive.warnings.append(f"{surplus:,} images are left out, since data.max_views is {most}.")


def _find_images(archive: Archive, finder: ImageFinder) -> None:
    studies, archive.studies = archive.studies, []
    paths = finder.find_all(name for study in studies for name in study.images)
    for study in studies:
        found = [paths[name] for name in study.images]
        if all(found):
            archive.studies.append(replace(study, images=tuple(filter(None, found))))
        else:
            names = ", ".join(f'"{name}"' for name, path in zip(study.images, found, strict=True) if not path)
            archive.skip(study, "image not found", f"image {names} not found under {finder.root}", broken=True)
    uses = Counter(image for study in archive.studies for image in study.images)
    if repeated := sum(count > 1 for count in uses.values()):
        archive.warnings.append(f"{repeated:,} image files are listed more than once.")


def _duplicate_ids(studies: list[Study], hidden: bool) -> list[str]:
    origins = defaultdict(list)
    for study in studies:
        origins[study.id].append(study.origin)
    return [
        f"Duplicate id ({HIDDEN_DETAIL})."
        if hidden
        else f"Duplicate id {study_id!r}: {'; '.join(places[:5])}. Rows may share one only to list more images."
        for study_id, places in origins.items()
        if len(places) > 1
    ]


def _language(studies: list[Study]) -> str:
    sample = studies[:: len(studies) // _LANGUAGE_SAMPLE + 1]
    return detect_language(f"{study.findings} {study.impression}" for study in sample) if sample else "en"
