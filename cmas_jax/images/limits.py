"""Limits on one image, checked from its header before any pixel is decoded."""

from pathlib import Path

from cmas_jax.errors import InputError

MAX_PIXELS = 64_000_000  # a 43 cm detector at 0.1 mm has 18.5 million
MAX_FILE_BYTES = 1 << 29


def check_file_size(path: Path, size: int) -> None:
    if size == 0:
        raise InputError(f"{path}: the file is empty. Copy or export it again.")
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_FILE_BYTES >> 20} MiB for one image. Save a smaller copy.")


def too_many_pixels(path: Path | str) -> InputError:
    return InputError(f"{path}: over the limit of {MAX_PIXELS:,} pixels for one image. Save a smaller copy.")


def several_frames(path: Path | str) -> InputError:
    return InputError(f"{path}: holds several frames, not one radiograph. Save each frame as its own file.")
