"""An image file, on disk or in memory, and the limits that are checked before any pixel is decoded."""

import io
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike

MAX_PIXELS = 64_000_000  # a 43 cm detector at 0.1 mm has 18.5 million
MAX_FILE_BYTES = 1 << 29


@dataclass(frozen=True)
class ImageBytes:
    """The content of an image file that is not on disk, such as an upload. Messages call it by `name`."""

    name: str
    content: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


ImageFile = PathLike | ImageBytes


def open_image(file: ImageFile) -> BinaryIO:
    """Refuses, without opening it, a path that cannot be an image."""
    if isinstance(file, ImageBytes):
        _check_size(file, len(file.content))
        return io.BytesIO(file.content)
    try:
        if not stat.S_ISREG((status := Path(file).stat()).st_mode):
            raise InputError(f"{file}: not an ordinary file. Name an image file.")
        _check_size(file, status.st_size)
        return Path(file).open("rb")
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{file}: no such file. Check the path.") from error
    except OSError as error:
        raise InputError(f"{file}: cannot be read ({error.strerror}).") from error


def _check_size(file: ImageFile, size: int) -> None:
    if size == 0:
        raise InputError(f"{file}: the file is empty. Copy or export it again.")
    if size > MAX_FILE_BYTES:
        raise InputError(f"{file}: over the limit of {MAX_FILE_BYTES >> 20} MiB for one image. Save a smaller copy.")


def too_many_pixels(name: object) -> InputError:
    return InputError(f"{name}: over the limit of {MAX_PIXELS:,} pixels for one image. Save a smaller copy.")


def several_frames(name: object) -> InputError:
    return InputError(f"{name}: holds several frames, not one radiograph. Save each frame as its own file.")
