"""Which of a study's images the model sees, by what the archive and the DICOM headers say of them."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.image_files import IMAGE_SUFFIXES
from cmas_jax.data.study import Archive, Study
from cmas_jax.errors import InputError
from cmas_jax.images.dicom import DicomIdentity, is_dicom, read_identity

FRONTAL, LATERAL, UNKNOWN = "frontal", "lateral", "unknown"

_PLAIN_SUFFIXES = tuple(suffix for suffix in IMAGE_SUFFIXES if suffix not in (".dcm", ".dicom"))
_SPELLINGS = {
    "pa": r"pa|postero ?anterior|后前位",
    "ap": r"ap|antero ?posterior|前后位",
    "frontal": r"frontal|front|pa|ap|postero ?anterior|antero ?posterior|正位|后前位|前后位",
    "lateral": r"lateral|lat|l|ll|rl|[左右]?侧位",
}


@functools.lru_cache(maxsize=1024)
def _names(view: str) -> frozenset[str]:
    """Every name that selects a view: 'AP Supine' answers to 'ap supine', 'ap' and 'frontal'."""
    plain = _plain(view)
    return frozenset({plain, *(name for name, pattern in _SPELLINGS.items() if re.search(rf"\b({pattern})\b", plain))})


def _plain(view: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", view).casefold()))


def kind_of(view: str) -> str:
    return next((kind for kind in (FRONTAL, LATERAL) if kind in _names(view)), UNKNOWN)


def is_wanted(view: str, wanted: frozenset[str]) -> bool:
    return not wanted or bool(wanted & _names(view))


def parse_views(views: str) -> frozenset[str]:
    return frozenset(map(_plain, views.split(","))) - {""}


def select_views(study: Study, wanted: frozenset[str]) -> Study:
    """Keeps the wanted views, or all if none is named. Frontal ones come first, and lateral ones last."""
    if not study.views:
        return replace(study, images=()) if wanted else study
    pairs = [pair for pair in zip(study.images, study.views, strict=True) if is_wanted(pair[1], wanted)]
    pairs.sort(key=lambda pair: (FRONTAL, UNKNOWN, LATERAL).index(kind_of(pair[1])))
    return replace(study, images=tuple(image for image, _ in pairs), views=tuple(view for _, view in pairs))


def may_be_dicom(name: str) -> bool:
    """Opening each of MIMIC-CXR's 377,110 JPEGs to be sure would slow the start of every run."""
    return not name.lower().endswith(_PLAIN_SUFFIXES)


def reasons_to_leave_out(
    headers: Sequence[DicomIdentity | None], any_dicom: bool, keep_derived: bool = False
) -> list[str]:
    """For each image of one study, why the model must not see it, or ''. None stands for a file that is no DICOM."""
    if any_dicom:
        return [""] * len(headers)
    sure = [header for header in headers if header and not (header.unfit or header.doubtful)]
    originals = {kind_of(header.view) for header in sure if not header.derived} - {UNKNOWN}

    def reason(header: DicomIdentity) -> str:
        if header.doubtful and sure:
            return "is a captured picture with no view, beside true radiographs"
        if keep_derived:
            return ""
        if header.subtracted:
            return "shows the bones or the soft tissue alone"
        return "is derived, beside an original of its view" * (header.derived and kind_of(header.view) in originals)

    return [header.unfit or reason(header) if header else "" for header in headers]


def keep_radiographs(archive: Archive, paths: Mapping[str, str | None], config: DataConfig) -> None:
    """Also gives each image its header's view, where the archive names none. `paths` gives the file of each name."""
    studies, archive.studies = archive.studies, []
    left_out: Counter[str] = Counter()
    caveats: Counter[str] = Counter()
    for study in studies:
        headers = [_header(paths.get(name), archive) for name in study.images]
        if not any(headers):
            archive.studies.append(study)
            continue
        reasons = reasons_to_leave_out(headers, config.any_dicom, keep_derived=config.as_listed)
        left_out.update(filter(None, reasons))
        caveats.update(caveat for header in headers if header for caveat in header.caveats)
        views = study.views or ("",) * len(headers)
        kept = [
            (name, view or (header.view if header else ""))
            for name, view, header, reason in zip(study.images, views, headers, reasons, strict=True)
            if not reason
        ]
        if kept:
            images, views = zip(*kept, strict=True)
            archive.studies.append(replace(study, images=images, views=views if any(views) else ()))
        else:
            archive.skip(study, "has no chest radiograph", f"its image {reasons[0]}")
    archive.headers.clear()
    archive.warnings += [
        f"DICOM files left out, as each {reason}: {count:,}. data.any_dicom (--any-dicom) keeps them."
        for reason, count in left_out.items()
    ]
    archive.warnings += [f"DICOM files of which each {caveat}: {count:,}." for caveat, count in caveats.items()]


def _header(path: str | None, archive: Archive) -> DicomIdentity | None:
    if path in archive.headers:
        return archive.headers[path]
    try:
        header = read_identity(path) if path and may_be_dicom(path) and is_dicom(path) else None
    except InputError:
        return None  # decoding will say what is wrong
    return header if header and header.is_image else None  # a file cut short seems to hold no image
