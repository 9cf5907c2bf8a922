"""From a DICOM's stored values to what a viewer shows. The sections cited are those of the standard's PS3.3."""

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

if TYPE_CHECKING:
    from pydicom import Dataset

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # the weights of red, green and blue in Pillow's grey
UNUSABLE_TABLE = "has an unusable look-up table (LUT), which is ignored"

_TABLES = ("ModalityLUTSequence", "VOILUTSequence")
_EDGES = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
_LEAST_OPEN_SHARE = 0.01  # a shutter that hides more has placeholders for its edges


def displayed(stored: np.ndarray, dataset: "Dataset") -> np.ndarray:
    """float32[rows, columns] on no particular scale: higher is brighter."""
    pixels = _brightness(stored, dataset)
    if (visible := _shutter_opening(dataset)) is not None and visible.mean() >= _LEAST_OPEN_SHARE:
        pixels[~visible] = pixels[visible].min()
    transposed, upside_down, mirrored = _turns(dataset)
    pixels = pixels.T if transposed else pixels
    return np.ascontiguousarray(pixels[:: -1 if upside_down else 1, :: -1 if mirrored else 1])


def caveats(header: "Dataset") -> list[str]:
    inverse = header.get("PresentationLUTShape") == "INVERSE"
    holds = {
        UNUSABLE_TABLE: has_unusable_table(header),
        "is turned or mirrored, as its PatientOrientation asks": any(_turns(header)),
        "is MONOCHROME2 but also INVERSE, and is not inverted": inverse
        and header.get("PhotometricInterpretation") == "MONOCHROME2",
    }
    return [caveat for caveat, true in holds.items() if true]


def has_unusable_table(header: "Dataset") -> bool:
    return any(header.get(name) and _table(header, name) is None for name in _TABLES)


def values_of(header: "Dataset", name: str) -> list[str]:
    """An attribute's values as text in capitals, whether it has none, one or several."""
    if name not in header or header[name].is_empty:
        return []
    element = header[name]
    return [str(value).strip().upper() for value in (element.value if element.VM > 1 else [element.value])]


def directions(header: "Dataset") -> tuple[str, str]:
    """The patient's side that rows run to, and that columns run to. An oblique's first letter is its main one."""
    values = values_of(header, "PatientOrientation")
    return (values[0][:1], values[1][:1]) if len(values) == 2 else ("", "")


def _turns(dataset: "Dataset") -> tuple[bool, bool, bool]:
    """What makes rows run to the patient's left, and columns to the feet (C.7.6.1.1.1). Laterals face either way."""
    across, down = directions(dataset)
    if transposed := across in ("H", "F"):
        across, down = down, across
    if across not in ("L", "R", "A", "P") or down not in ("H", "F"):
        return False, False, False
    return transposed, down == "H", across == "R"


def _shutter_opening(dataset: "Dataset") -> np.ndarray | None:
    """The pixels inside every shape of the display shutter (C.7.6.11). Rows and columns count from 1."""
    if not (shapes := values_of(dataset, "ShutterShape")):
        return None
    rows, columns = np.ogrid[1 : dataset.Rows + 1, 1 : dataset.Columns + 1]
    visible = np.ones((dataset.Rows, dataset.Columns), bool)

    def numbers(*names: str) -> list[int]:
        return [int(value) for name in names for value in values_of(dataset, name) if value.lstrip("+-").isdigit()]

    if "RECTANGULAR" in shapes and len(edges := numbers(*(f"Shutter{edge}Edge" for edge in _EDGES))) == 4:
        left, right, top, bottom = edges
        visible &= (left <= columns) & (columns <= right) & (top <= rows) & (rows <= bottom)
    if "CIRCULAR" in shapes and len(circle := numbers("CenterOfCircularShutter", "RadiusOfCircularShutter")) == 3:
        row, column, radius = circle
        visible &= (rows - row) ** 2 + (columns - column) ** 2 <= radius**2
    if "POLYGONAL" in shapes and len(corners := numbers("VerticesOfThePolygonalShutter")) >= 6:
        polygon = Image.new("1", (dataset.Columns, dataset.Rows))
        points = [(column - 1, row - 1) for row, column in zip(corners[::2], corners[1::2], strict=False)]
        ImageDraw.Draw(polygon).polygon(points, fill=1)
        visible &= np.asarray(polygon)
    return visible


def _brightness(stored: np.ndarray, dataset: "Dataset") -> np.ndarray:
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
    """The greyscale pipeline (C.11): modality LUT or rescale, VOI LUT or window, then polarity."""
    levels = stored
    if table := _table(dataset, "ModalityLUTSequence"):
        levels = _looked_up(stored, *table)
    elif dataset.get("RescaleSlope") and dataset.get("RescaleIntercept") is not None:
        levels = stored * float(dataset.RescaleSlope) + float(dataset.RescaleIntercept)
    table = _table(dataset, "VOILUTSequence")
    shown = _looked_up(levels, *table) if table else _windowed(levels, dataset)
    levels = (shown if shown.max() > shown.min() else levels).astype(np.float32)  # missing every pixel is a mistake
    return -levels if dataset.PhotometricInterpretation == "MONOCHROME1" else levels


def _windowed(levels: np.ndarray, dataset: "Dataset") -> np.ndarray:
    from pydicom import Dataset
    from pydicom.pixels import apply_windowing

    # Given the rescale too, pydicom applies it to the window's output range, which a negative slope turns over.
    falling = (dataset.get("RescaleSlope") or 0) < 0
    hidden = ("RescaleSlope",) * falling + ("ModalityLUTSequence",) * (_table(dataset, "ModalityLUTSequence") is None)
    header = Dataset()
    header.update({element.tag: element for element in dataset.group_dataset(0x0028) if element.keyword not in hidden})
    try:
        return apply_windowing(levels, header)
    except (KeyError, TypeError, ValueError):  # anonymisers leave empty values, and windows of width 0
        return levels


def _table(dataset: "Dataset", sequence: str) -> tuple[np.ndarray, int] | None:
    """The first LUT's entries and the first value that it maps (C.11.1.1, C.11.2.1.1), if it is whole.

    pydicom's own look-up keeps the index of an 8-bit table in 8 bits, and cannot read two entries packed in a word.
    """
    try:
        item = dataset[sequence][0]
        count, first, bits = item.LUTDescriptor
        if isinstance(item.LUTData, bytes):
            words = np.frombuffer(item.LUTData, "<u2" if dataset.original_encoding[1] else ">u2")
        else:
            words = np.array(item.LUTData, np.int64, ndmin=1)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    count = count % 2**16 or 2**16
    if bits == 8 and len(words) == (count + 1) // 2:
        words = words.astype("<u2").view(np.uint8)
    return (words[:count], first) if len(words) >= count else None


def _looked_up(levels: np.ndarray, entries: np.ndarray, first: int) -> np.ndarray:
    if first >= 2**15 and levels.min() < 0:  # a negative number, written as unsigned
        first -= 2**16
    return entries.take(np.rint(levels).astype(np.int64) - first, mode="clip")
