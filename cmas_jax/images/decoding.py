"""The one image decoder, for training and for prediction."""

import stat
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from cmas_jax.errors import InputError
from cmas_jax.images import dicom
from cmas_jax.images.dicom_display import LUMA
from cmas_jax.images.limits import MAX_PIXELS, check_file_size, several_frames, too_many_pixels
from cmas_jax.io.files import PathLike

VERSION = 2  # raise it when any file would decode to other pixels: caches are keyed by it

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "JPEG2000", "WEBP", "GIF", "PPM")
_MOST_TIFF_PAGES = 32
_WHITE_IS_ZERO = 0
_SAMPLED_SIDE = 256
_FAR = 1.5  # times the anatomy's range


def read_image(path: PathLike, size: int) -> np.ndarray:
    """The whole image as uint8[size, size]: upright, bone bright, darkest pixel 0 and brightest 255."""
    return to_square(_read_grey(Path(path), size), size, Path(path))


def read_for_viewing(path: PathLike, needed_side: int = MAX_PIXELS) -> np.ndarray:
    """As `read_image`, in the file's own shape. It is smaller than the file's only if `needed_side` allows."""
    grey = _read_grey(Path(path), needed_side)
    return _to_bytes(grey, grey.size, path)


def _read_grey(path: Path, size: int) -> Image.Image:
    check_image_file(path)
    if dicom.is_dicom(path):
        return Image.fromarray(dicom.read_pixels(path))
    try:
        # Given a path, Pillow maps an uncompressed TIFF, and then scrambles one that is turned.
        with path.open("rb") as file:
            return read_picture(file, size, path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error


def to_square(grey: Image.Image, size: int, path: Path | str) -> np.ndarray:
    return _to_bytes(grey, (size, size), path)


def _to_bytes(grey: Image.Image, size: tuple[int, int], path: PathLike) -> np.ndarray:
    small = _resized(grey, size)
    if not np.isfinite(small).all():
        raise InputError(f"{path}: some pixels are not finite numbers. Export the image again.")
    if grey.mode == "F" and (far := _outliers(np.asarray(grey))).any():
        anatomy = small[_resized(Image.fromarray(far.astype(np.float32)), size) == 0]
        small = small.clip(anatomy.min(), anatomy.max()) if anatomy.size else small
    return _stretched(small)


def _resized(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    # Bilinear is antialiased in Pillow, and unlike bicubic it never overshoots the range that is stretched next.
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2.0), np.float32)


def check_image_file(path: Path) -> None:
    """Refuses, without opening it, a path that cannot be an image."""
    try:
        status = path.stat()
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{path}: no such file. Check the path.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path}: not an ordinary file. Name an image file.")
    check_file_size(path, status.st_size)


def read_picture(file: IO[bytes], size: int, path: Path | str) -> Image.Image:
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_many_pixels(path)
            if _has_several_frames(image):
                raise several_frames(path)
            if _is_deep_colour(image):
                return _deep_colour_as_grey(image, file)
            image.draft("L", (2 * size, 2 * size))  # a JPEG is then decoded at up to an eighth of its size
            return to_grey(image)
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise too_many_pixels(path) from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: not an image that can be read. Use DICOM, PNG, JPEG or TIFF.") from error
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise InputError(f"{path}: the image is damaged or cut short ({error}). Copy or export it again.") from error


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


def _is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 16 levels of a 12-bit radiograph."""
    return image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0].args)


def _deep_colour_as_grey(image: Image.Image, file: IO[bytes]) -> Image.Image:
    import imagecodecs

    file.seek(0)
    pixels = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(file.read())
    grey = Image.fromarray(pixels[..., :3] @ LUMA if pixels.shape[-1] >= 3 else pixels[..., 0].astype(np.float32))
    grey.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    return to_grey(grey)


def to_grey(image: Image.Image) -> Image.Image:
    """Mode L, or mode F where 8 bits would lose depth."""
    white_is_zero = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image).astype(np.float32)
        return Image.fromarray(-pixels if white_is_zero else pixels)  # Pillow inverts only up to 8 bits
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("L")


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
