"""The one image decoder, for training and for prediction: a file, a PIL image or an array becomes a grey square."""

import os
from typing import IO, NamedTuple

import numpy as np
import PIL.ImageFile
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cmas_jax.errors import InputError
from cmas_jax.images import dicom
from cmas_jax.images.dicom_display import LUMA
from cmas_jax.images.sources import MAX_PIXELS, ImageBytes, ImageFile, open_image, several_frames, too_many_pixels

VERSION = 4  # raise it when any file would decode to other pixels: caches are keyed by it

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "JPEG2000", "WEBP", "GIF", "PPM")
_MOST_TIFF_PAGES = 32
_WHITE_IS_ZERO = 0
_SAMPLED_SIDE = 256
_FAR = 1.5  # times the anatomy's range
_MOST_CHANNELS = 4
_ROUNDING = 1e-3  # of a grey level
_PLAIN = 2  # of 255 grey levels: the most by which the pixels of one line of a border differ
_JPEG_BLOCK, _RIPPLE = 8, 6  # pixels, and grey levels
_LEAST_SIDE = 16  # if a border would leave less, the image is all plain, and stays whole

Box = tuple[int, int, int, int]  # left, top, right, bottom
AnyImage = ImageFile | Image.Image | ArrayLike


class Framing(NamedTuple):
    """How an image becomes a square."""

    side: int
    crop: float = 0  # if above 0, the central square of this share of the shorter side is kept, and not the whole image
    kept_border: float = 0  # a plain border that takes no more than this share of the image stays


class Decoded(NamedTuple):
    pixels: np.ndarray
    crop: tuple[float, float, float, float]  # the part of the upright image that they show: left, top, right, bottom


def read_image(path: ImageFile, size: int) -> np.ndarray:
    """uint8[size, size]: upright, without plain borders, bone bright, darkest pixel 0 and brightest 255."""
    return decode(path, Framing(size), str(path)).pixels


def decode(image: AnyImage, framing: Framing, name: str) -> Decoded:
    """As `read_image`, also for an image in memory, which is left as it is. Errors call it by `name`."""
    if isinstance(image, Image.Image):
        grey = _from_picture(image, framing.side, name)
    elif isinstance(image, str | os.PathLike | ImageBytes):
        grey = _from_file(image, framing.side)
    else:
        grey = _from_array(image, name)
    left, top, right, bottom = box = _middle(_inside_borders(grey, framing.kept_border), framing.crop)
    crop = left / grey.width, top / grey.height, right / grey.width, bottom / grey.height
    return Decoded(_to_bytes(grey.crop(box), (framing.side, framing.side), name), crop)


def read_for_viewing(path: ImageFile, needed_side: int = MAX_PIXELS, crop: float = 0) -> np.ndarray:
    """As `read_image`, in the file's own shape. It is smaller than the file's only if `needed_side` allows."""
    grey = _from_file(path, needed_side)
    grey = grey.crop(_middle(_inside_borders(grey, 0), crop))
    return _to_bytes(grey, grey.size, str(path))


def _from_file(path: ImageFile, size: int) -> Image.Image:
    if dicom.is_dicom(path):
        return Image.fromarray(dicom.read_pixels(path))
    with open_image(path) as file:  # given a path, Pillow maps an uncompressed TIFF, and scrambles one that is turned
        return _read_picture(file, size, str(path))


def _from_picture(image: Image.Image, size: int, name: str) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise too_many_pixels(name) if image.width * image.height else InputError(f"{name}: the image is empty.")
    if getattr(image, "tile", None) and image.format in _FORMATS and not image.tell():  # opened, but not yet decoded
        if (file := getattr(image, "fp", None)) is None or file.closed:
            raise InputError(
                f"{name}: its file was closed before it was read. Give the path, or call its load() first."
            )
        return _read_picture(file, size, name)
    try:
        return _to_grey(image)
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: the image cannot be read ({error}).") from error


def _from_array(array: ArrayLike, name: str) -> Image.Image:
    """Takes [height, width] or [height, width, channels], of numbers in any range, with bone bright."""
    pixels = np.asarray(array)
    if not (np.issubdtype(pixels.dtype, np.integer) or np.issubdtype(pixels.dtype, np.floating)):
        raise InputError(f"{name}: an array of {pixels.dtype} holds no grey levels. Give whole numbers or floats.")
    channels = pixels.shape[2:]
    if pixels.ndim > 3 or min(pixels.shape[:2]) <= _MOST_CHANNELS or not 0 < max(channels, default=1) <= _MOST_CHANNELS:
        raise InputError(
            f"{name}: an array of shape {pixels.shape} is not one image. Give (height, width), or (height, width, "
            "channels) with the channels last. Several images go in a list."
        )
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise too_many_pixels(name)
    if not np.isfinite(pixels).all():
        raise InputError(f"{name}: some pixels are not finite numbers.")
    pixels = _as_bytes(pixels[..., 0] if channels == (1,) else pixels)
    if pixels.dtype != np.uint8:
        if pixels.ndim == 3:
            pixels = pixels[..., :3] @ LUMA if pixels.shape[2] >= 3 else pixels[..., 0]
        pixels = pixels.astype(np.float32)
    return _to_grey(Image.fromarray(pixels))


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    """An 8-bit file's pixels get their type back, if a library gave them another or divided them by 255."""
    if pixels.dtype in (np.uint8, np.uint16) or pixels.min() < 0 or pixels.max() > 255:
        return pixels
    levels = pixels.astype(np.float32) * (255 if pixels.dtype.kind == "f" and pixels.max() <= 1 else 1)
    return np.rint(levels).astype(np.uint8) if np.abs(levels - np.rint(levels)).max() < _ROUNDING else pixels


def _read_picture(file: IO[bytes], size: int, name: str) -> Image.Image:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_many_pixels(name)
            if _has_several_frames(image):
                raise several_frames(name)
            if _is_deep_colour(image):
                return _deep_colour_as_grey(image, file)
            image.draft("L", (2 * size, 2 * size))  # a JPEG is then decoded at up to an eighth of its size
            return _to_grey(image)
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise too_many_pixels(name) from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: not an image that can be read. Use DICOM, PNG, JPEG or TIFF.") from error
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise InputError(f"{name}: the image is damaged or cut short ({error}). Copy or export it again.") from error


def _has_several_frames(image: Image.Image) -> bool:
    """Previews do not count: a camera's second JPEG, or a TIFF's smaller pages."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    first = image.width * image.height
    for page in range(1, _MOST_TIFF_PAGES):
        try:
            image.seek(page)
        except EOFError:
            image.seek(0)
            return False
        if image.width * image.height >= first:
            break
    return True


def _is_deep_colour(image: PIL.ImageFile.ImageFile) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 16 levels of a 12-bit radiograph."""
    return image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0].args)


def _deep_colour_as_grey(image: Image.Image, file: IO[bytes]) -> Image.Image:
    import imagecodecs

    file.seek(0)
    pixels = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(file.read())
    grey = Image.fromarray(pixels[..., :3] @ LUMA if pixels.shape[-1] >= 3 else pixels[..., 0].astype(np.float32))
    grey.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    return _to_grey(grey)


def _to_grey(image: Image.Image) -> Image.Image:
    """Mode L, or mode F where 8 bits would lose depth."""
    white_is_zero = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    was_jpeg, image = image.format in ("JPEG", "MPO"), ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image).astype(np.float32)
        return Image.fromarray(-pixels if white_is_zero else pixels)  # Pillow inverts only up to 8 bits
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    grey = image.convert("L")
    grey.info["was_jpeg"] = was_jpeg
    return grey


def _inside_borders(grey: Image.Image, kept_border: float) -> Box:
    """The box that is left once no edge is a line of one grey. So bars of any width and grey change no pixel."""
    pixels, whole = np.asarray(grey), (0, 0, *grey.size)
    if not np.isfinite(pixels).all():
        return whole
    middle = pixels[grey.height // 4 : -grey.height // 4, grey.width // 4 : -grey.width // 4]
    plain = _PLAIN if grey.mode == "L" or not middle.size else np.ptp(middle) * _PLAIN / 255
    left, top, right, bottom = whole
    while min(right - left, bottom - top) >= _LEAST_SIDE:
        inside = pixels[top:bottom, left:right]
        edges = [int(np.ptp(line) <= plain) for line in (inside[:, 0], inside[0], inside[:, -1], inside[-1])]
        if not any(edges):
            break
        left, top, right, bottom = left + edges[0], top + edges[1], right - edges[2], bottom - edges[3]
    else:
        return whole
    if grey.info.get("was_jpeg"):
        across, down = pixels[top:bottom].T, pixels[:, left:right]
        left += _ripples(across[left - 1 :]) if left else 0
        top += _ripples(down[top - 1 :]) if top else 0
        right -= _ripples(across[right::-1]) if right < grey.width else 0
        bottom -= _ripples(down[bottom::-1]) if bottom < grey.height else 0
    return (left, top, right, bottom) if (right - left) * (bottom - top) < (1 - kept_border) * pixels.size else whole


def _ripples(lines: np.ndarray) -> int:
    """How many lines, after the plain first one, are still border: JPEG leaves ripples in the block of a sharp edge."""
    departures = np.abs(lines[1 : _JPEG_BLOCK + 1].astype(np.float32) - lines[0]).mean(1)
    edge = int(np.argmax(departures > _RIPPLE))
    return edge if departures[edge] > 4 * _RIPPLE else 0


def _middle(box: Box, crop: float) -> Box:
    if not crop:
        return box
    width, height = box[2] - box[0], box[3] - box[1]
    side = max(1, round(min(width, height) * crop))
    left, top = box[0] + (width - side) // 2, box[1] + (height - side) // 2
    return left, top, left + side, top + side


def _to_bytes(grey: Image.Image, size: tuple[int, int], name: str) -> np.ndarray:
    small = _resized(grey, size)
    if not np.isfinite(small).all():
        raise InputError(f"{name}: some pixels are not finite numbers. Export the image again.")
    if grey.mode == "F" and (far := _outliers(np.asarray(grey))).any():
        anatomy = small[_resized(Image.fromarray(far.astype(np.float32)), size) == 0]
        small = small.clip(anatomy.min(), anatomy.max()) if anatomy.size else small
    return _stretched(small)


def _resized(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    # Bilinear is antialiased in Pillow, and unlike bicubic it never overshoots the range that is stretched next.
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2.0), np.float32)


def _outliers(pixels: np.ndarray) -> np.ndarray:
    """A marker drawn at 65,535 on 12 bits of anatomy would leave the anatomy a sixteenth of the greys."""
    darkest, brightest = pixels.min(), pixels.max()
    step = min(pixels.shape) // _SAMPLED_SIDE + 1
    sample = pixels[::step, ::step]
    # Markers and borders are flat, and lie at an end of the range. The percentiles pass over their soft edges.
    anatomy = sample[(sample > darkest) & (sample < brightest)]
    low, high = np.percentile(anatomy, (2, 98)) if anatomy.size else (0, 0)
    reach = _FAR * (high - low) or np.inf
    return (pixels < low - reach) | (pixels > high + reach)


def _stretched(pixels: np.ndarray) -> np.ndarray:
    """Files seldom say truly how many bits they use, so every format is scaled by its own range."""
    low, high = pixels.min(), pixels.max()
    if high > low:
        pixels = (pixels - low) * (255 / (high - low))
    return np.rint(pixels).clip(0, 255).astype(np.uint8)
