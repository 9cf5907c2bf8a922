"""DICOM files. Of the header, only the ids, the view and our verdicts on it leave this module.

pydicom quotes header values in its errors, warnings and logs, so none of those is passed on.
"""

import functools
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.images import dicom_display, dicom_kinds
from cmas_jax.images.limits import MAX_PIXELS, several_frames, too_many_pixels
from cmas_jax.io.files import PathLike

if TYPE_CHECKING:
    from pydicom import Dataset

_logger = logging.getLogger(__name__)

_PREAMBLE = 128
_PYDICOM_MODULES = r"pydicom(\.|$)"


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


def is_dicom(path: PathLike) -> bool:
    """Judged by content, whatever the extension. An export's index, DICOMDIR, does not count."""
    path = Path(path)
    try:
        if path.name.upper() == "DICOMDIR" or not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_PREAMBLE + 4)
    except OSError:
        return False
    # Older systems write no preamble, and begin with an early tag of group 2 or 8.
    bare = len(start) > _PREAMBLE and start[:2] in (b"\x02\x00", b"\x08\x00") and start[2] <= 0x18 and start[3] == 0
    return start[_PREAMBLE:] == b"DICM" or bare


def read_identity(path: PathLike) -> DicomIdentity:
    try:
        header = _open(Path(path), stop_before_pixels=True)
        patient, study_uid, accession = (
            str(header.get(name) or "").strip() for name in ("PatientID", "StudyInstanceUID", "AccessionNumber")
        )
        return DicomIdentity(
            patient,
            study_uid,
            accession,
            dicom_kinds.view(header),
            is_image="Rows" in header,
            unfit=dicom_kinds.unfit(header),
            doubtful=dicom_kinds.is_doubtful(header),
            caveats=(*dicom_kinds.caveats(header), *dicom_display.caveats(header)),
        )
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or 'cut short'}). Export it again.") from None
    except Exception:
        raise InputError(f"{path}: the DICOM header is damaged. Export the file again.") from None


def read_pixels(path: Path) -> np.ndarray:
    """float32[rows, columns] as a viewer shows it, on no particular scale: higher is brighter."""
    from cmas_jax.images.dicom_codecs import stored_pixels

    try:
        dataset = _open(path, stop_before_pixels=False)
        _check_is_one_image(dataset, path)
        if dicom_display.has_unusable_table(dataset):
            _warn_once(f"A DICOM file {dicom_display.UNUSABLE_TABLE}.")
        return dicom_display.displayed(stored_pixels(dataset), dataset)
    except InputError:
        raise
    except Exception:
        raise InputError(
            f"{path}: the DICOM file is damaged, cut short or compressed in an unsupported way. "
            "Export it again, uncompressed if you can."
        ) from None


@functools.cache
def _warn_once(message: str) -> None:
    _logger.warning("%s", message)


def _open(path: Path, stop_before_pixels: bool) -> "Dataset":
    import pydicom

    _silence_pydicom()
    dataset = pydicom.dcmread(path, stop_before_pixels=stop_before_pixels, defer_size="1 MB", force=True)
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


def _check_is_one_image(dataset: "Dataset", path: Path) -> None:
    if "Rows" not in dataset or "PixelData" not in dataset:
        raise InputError(f"{path}: the DICOM file holds no image, or is cut short. Leave it out, or export it again.")
    if dataset.Rows * dataset.Columns > MAX_PIXELS:
        raise too_many_pixels(path)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise several_frames(path)
