"""DICOM files. Of the header, only the ids, the view and our verdicts on it leave this module.

pydicom quotes header values in its errors, warnings and logs, so none of those is passed on.
"""

import functools
import logging
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.images import dicom_display
from cmas_jax.images.dicom_display import directions, values_of
from cmas_jax.images.sources import MAX_PIXELS, ImageFile, open_image, several_frames, too_many_pixels

if TYPE_CHECKING:
    from pydicom import Dataset

_logger = logging.getLogger(__name__)

_PREAMBLE = 128
_PYDICOM_MODULES = r"pydicom(\.|$)"
_RADIOGRAPHY = ("CR", "DX", "RG", "DR", "XR", "RX", "")  # the standard has the first three, and devices write the rest
_OTHER = ("OT", "SC")
_RADIOGRAPH_CLASSES = re.compile("Computed Radiography|Digital X-Ray|Secondary Capture")
_SCREENS = re.compile(r"SCREEN|DOSE|LOCALIZER")  # in ImageType
_SUBTRACTED = re.compile(r"\bBONE\b|SOFT.?TISSUE")
_CHEST = re.compile(r"CHEST|TH?[OÓ]RAX|LUNG|HEART|MEDIASTIN|\bRIB|胸部")
# Hospitals name the chest in their own languages, so only a name that is known to be of another part counts.
_OTHER_PARTS = re.compile(
    r"HEAD|SKULL|BRAIN|SINUS|ORBIT|FAC(E|IAL)|NASAL|JAW|MANDIBLE|MAXILLA|NECK|SPINE|SACRUM|COCCYX|ABD|\bKUB\b|PELVI"
    r"|BREAST|SHOULDER|CLAVICLE|SCAPULA|HUMERUS|ELBOW|ARM\b|WRIST|HAND|FINGER|THUMB|\bHIPS?\b|FEMUR|THIGH|KNEE|PATELLA"
    r"|LEG\b|TIBIA|FIBULA|ANKLE|CALCANEUS|FOOT|\bTOES?\b|EXTREMITY|LIMB|EXM\b"
)
_VIEW_CODES = {  # of context group 4010, in SNOMED CT and in its older form
    "PA": ("272479007", "R-40888", "R-10214"),
    "AP": ("399348003", "R-10206"),
    "LL": ("399173006", "R-10236"),
    "RL": ("399198007", "R-10232"),
    "frontal": ("399033003", "R-10202"),
    "lateral": ("399067008", "R-102CD"),
}
_ADULT_YEARS, _IN_A_YEAR = 18, {"D": 365, "W": 52, "M": 12, "Y": 1, "": 1}
_VIEW_BY_ROW_DIRECTION = {"L": "frontal", "R": "frontal", "A": "lateral", "P": "lateral"}


@dataclass(frozen=True)
class DicomIdentity:
    """A value that the file lacks is the empty string."""

    patient: str
    study_uid: str
    accession: str
    view: str
    is_image: bool = True  # exports also hold reports and presentation states
    unfit: str = ""  # why it is no chest radiograph for presentation, in words that files can be counted by
    doubtful: bool = False  # a captured picture that may or may not be a radiograph
    caveats: tuple[str, ...] = ()  # what the user should know if it is used
    derived: bool = False  # computed from another image
    subtracted: bool = False  # the bones or the soft tissue alone, from a dual-energy pair


def is_dicom(file: ImageFile) -> bool:
    """Judged by content, whatever the extension. An export's index, DICOMDIR, does not count."""
    if Path(str(file)).name.upper() == "DICOMDIR":
        return False
    try:
        with open_image(file) as stream:
            start = stream.read(_PREAMBLE + 4)
    except (InputError, OSError):
        return False
    # Older systems write no preamble, and begin with an early tag of group 2 or 8.
    bare = len(start) > _PREAMBLE and start[:2] in (b"\x02\x00", b"\x08\x00") and start[2] <= 0x18 and start[3] == 0
    return start[_PREAMBLE:] == b"DICM" or bare


def read_identity(path: ImageFile) -> DicomIdentity:
    try:
        with open_image(path) as stream:
            header = _parse(stream, stop_before_pixels=True)
        patient, study_uid, accession = (
            str(header.get(name) or "").strip() for name in ("PatientID", "StudyInstanceUID", "AccessionNumber")
        )
        derived = (kinds := _text(header, "ImageType")).startswith("DERIVED")
        return DicomIdentity(
            patient,
            study_uid,
            accession,
            _view(header),
            is_image="Rows" in header,
            unfit=_unfit(header),
            doubtful=_is_doubtful(header),
            caveats=(*_caveats(header), *dicom_display.caveats(header)),
            derived=derived,
            subtracted=derived and bool(_SUBTRACTED.search(f"{kinds} {_text(header, 'SeriesDescription')}")),
        )
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or 'cut short'}). Export it again.") from None
    except Exception:
        raise InputError(f"{path}: the DICOM header is damaged. Export the file again.") from None


def read_pixels(path: ImageFile) -> np.ndarray:
    """float32[rows, columns] as a viewer shows it, on no particular scale: higher is brighter."""
    from cmas_jax.images.dicom_codecs import stored_pixels

    try:
        with open_image(path) as stream:
            dataset = _parse(stream, stop_before_pixels=False)
        _check_encoding(dataset, path)
        _check_is_one_image(dataset, path)
        if dicom_display.has_unusable_table(dataset):
            _warn_once(f"A DICOM file {dicom_display.UNUSABLE_TABLE}.")
        return dicom_display.displayed(stored_pixels(dataset), dataset)
    except InputError:
        raise
    except Exception:
        raise InputError(f"{path}: the DICOM file is damaged or cut short. Export it again.") from None


@functools.cache
def _warn_once(message: str) -> None:
    _logger.warning("%s", message)


def _parse(stream: BinaryIO, stop_before_pixels: bool) -> "Dataset":
    import pydicom

    _silence_pydicom()
    dataset = pydicom.dcmread(stream, stop_before_pixels=stop_before_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
        )
    return dataset


def _silence_pydicom() -> None:
    # For the whole process: catch_warnings is not safe in the threads that decode.
    logging.getLogger("pydicom").setLevel(logging.CRITICAL)
    if not any(getattr(module, "pattern", "") == _PYDICOM_MODULES for *_, module, _ in warnings.filters):
        warnings.filterwarnings("ignore", module=_PYDICOM_MODULES)


def _check_encoding(dataset: "Dataset", path: ImageFile) -> None:
    from pydicom.pixels import get_decoder

    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        get_decoder(syntax)
    except NotImplementedError:
        if not syntax.is_valid:  # then it is damage, and may be any other value of the header
            raise
        raise InputError(
            f"{path}: its transfer syntax, {syntax} ({'a private one' if syntax.is_private else syntax.name}), is "
            "unsupported. Export it in a standard one, such as Explicit VR Little Endian."
        ) from None


def _check_is_one_image(dataset: "Dataset", path: ImageFile) -> None:
    if "Rows" not in dataset or "PixelData" not in dataset:
        raise InputError(f"{path}: the DICOM file holds no image, or is cut short. Leave it out, or export it again.")
    if dataset.Rows * dataset.Columns > MAX_PIXELS:
        raise too_many_pixels(path)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise several_frames(path)


def _view(header: "Dataset") -> str:
    sideways = next((side for side in directions(header) if side in _VIEW_BY_ROW_DIRECTION), "")
    return _named_view(header) or _VIEW_BY_ROW_DIRECTION.get(sideways, "")


def _unfit(header: "Dataset") -> str:
    """Why the model must not see it, or ''. A header that says nothing is trusted to be of a chest radiograph."""
    modality, kind = _text(header, "Modality"), _storage_class(header)
    part = _text(header, "BodyPartExamined") or _code(header, "AnatomicRegionSequence", "CodeMeaning").upper()
    vouched_for = _named_view(header) or _CHEST.search(part) or _text(header, "ConversionType") == "DF"  # scanned film
    if (
        "Rows" not in header
        or not (modality in _RADIOGRAPHY or (modality in _OTHER and vouched_for))
        or ("Image Storage" in kind and not _RADIOGRAPH_CLASSES.search(kind))
        or _text(header, "ConversionType") == "SD"  # a scanned document
        or _SCREENS.search(_text(header, "ImageType"))
    ):
        return "is no radiograph"
    if _OTHER_PARTS.search(part) and not _CHEST.search(part):
        return "is not of the chest"
    if _text(header, "PresentationIntentType") == "FOR PROCESSING" or "For Processing" in kind:
        return "is not for presentation"
    return ""


def _is_doubtful(header: "Dataset") -> bool:
    """Forms and dose sheets are filed like this, but so are the radiographs of some public collections."""
    captured = "Secondary Capture" in _storage_class(header) or _text(header, "Modality") in _OTHER
    return captured and not _named_view(header)


def _caveats(header: "Dataset") -> list[str]:
    holds = {
        "has burnt-in text, which may name the patient or give away the findings": (
            _text(header, "BurnedInAnnotation") == "YES"
        ),
        "has a child's age in its header, and a model of adults' chests may misread it": _is_of_a_child(header),
    }
    return [caveat for caveat, true in holds.items() if true]


def _is_of_a_child(header: "Dataset") -> bool:
    """Anonymisers write an age of 0, or make both dates the same."""
    if age := re.fullmatch(r"(\d+) ?([DWMY]?)", _text(header, "PatientAge")):
        return 0 < int(age[1]) < _ADULT_YEARS * _IN_A_YEAR[age[2]]
    born, taken = _text(header, "PatientBirthDate"), _text(header, "StudyDate")  # as YYYYMMDD
    return born.isdecimal() and taken.isdecimal() and 0 < int(taken) - int(born) < _ADULT_YEARS * 10_000


def _named_view(header: "Dataset") -> str:
    code = _code(header, "ViewCodeSequence", "CodeValue")
    return (
        str(header.get("ViewPosition") or "").strip()
        or next((name for name, codes in _VIEW_CODES.items() if code in codes), "")
        or _code(header, "ViewCodeSequence", "CodeMeaning")
    )


def _text(header: "Dataset", name: str) -> str:
    return " ".join(values_of(header, name)).replace("_", " ")


def _code(header: "Dataset", sequence: str, name: str) -> str:
    return next((str(item.get(name) or "").strip() for item in header.get(sequence) or ()), "")


def _storage_class(header: "Dataset") -> str:
    return getattr(header.get("SOPClassUID"), "name", "")
