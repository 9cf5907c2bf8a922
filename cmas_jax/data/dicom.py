"""DICOM files. Of the header, only the ids and the view leave this module.

pydicom quotes header values in its errors, warnings and logs, so none of those is passed on.
"""

import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cmas_jax.data.image_limits import MAX_PIXELS, several_frames, too_many_pixels
from cmas_jax.errors import InputError
from cmas_jax.files import PathLike

if TYPE_CHECKING:
    from pydicom import Dataset

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # the weights of red, green and blue in Pillow's grey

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
        patient, study_uid, accession, view = (
            str(header.get(name) or "").strip()
            for name in ("PatientID", "StudyInstanceUID", "AccessionNumber", "ViewPosition")
        )
        return DicomIdentity(patient, study_uid, accession, view, is_image="Rows" in header)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or 'cut short'}). Export it again.") from None
    except Exception:
        raise InputError(f"{path}: the DICOM header is damaged. Export the file again.") from None


def read_pixels(path: Path) -> np.ndarray:
    """float32[rows, columns] as a viewer shows it, on no particular scale: higher is brighter."""
    from cmas_jax.data.dicom_codecs import stored_pixels

    try:
        dataset = _open(path, stop_before_pixels=False)
        _check_is_one_image(dataset, path)
        return _displayed(stored_pixels(dataset), dataset)
    except InputError:
        raise
    except Exception:
        raise InputError(
            f"{path}: the DICOM file is damaged, cut short or compressed in an unsupported way. "
            "Export it again, uncompressed if you can."
        ) from None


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


def _displayed(stored: np.ndarray, dataset: "Dataset") -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)
    if stored.ndim == 3:
        return stored[..., :3] @ LUMA
    if stored.itemsize > 2:
        return _grey_levels(stored, dataset)
    # The look-ups run on each possible value once, not on each of millions of pixels.
    low, high = int(stored.min()), int(stored.max())
    table = np.zeros(1 << 16, np.float32)
    values = np.arange(low, high + 1)
    table[values] = _grey_levels(values, dataset)  # a negative value counts from the end, here and below
    pixels = table[stored]
    if (padding := _padding(stored, dataset)) is not None:
        pixels[padding] = pixels[~padding].min()
    return pixels


def _padding(stored: np.ndarray, dataset: "Dataset") -> np.ndarray | None:
    """The pixels that only fill the frame. A value next to the image's own may be saturation, and is left alone."""
    if not isinstance(value := dataset.get("PixelPaddingValue"), int):
        return None
    limit = dataset.get("PixelPaddingRangeLimit")
    low, high = sorted((value, limit if isinstance(limit, int) else value))
    padding = (stored >= low) & (stored <= high)
    image = stored[~padding]
    return padding if image.size and (high + 1 < image.min() or low - 1 > image.max()) else None


def _grey_levels(stored: np.ndarray, dataset: "Dataset") -> np.ndarray:
    """The standard's greyscale pipeline (PS3.3 C.11): modality LUT, VOI LUT or window, then polarity."""
    from pydicom.pixels import apply_modality_lut

    rescaled = dataset.get("RescaleSlope") and dataset.get("RescaleIntercept") is not None
    levels = apply_modality_lut(stored, dataset) if rescaled or dataset.get("ModalityLUTSequence") else stored
    levels = _values_of_interest(levels, dataset).astype(np.float32)
    return -levels if dataset.PhotometricInterpretation == "MONOCHROME1" else levels


def _values_of_interest(levels: np.ndarray, dataset: "Dataset") -> np.ndarray:
    from pydicom.pixels import apply_voi_lut

    if dataset.get("VOILUTSequence"):
        levels = np.rint(levels).astype(np.int64)
    try:
        windowed = apply_voi_lut(levels, dataset)
    except (TypeError, ValueError):  # anonymisers leave empty values, and windows of width 0
        return levels
    return windowed if windowed.max() > windowed.min() else levels  # a window that misses every pixel is a mistake
