"""How large an archive's files may be. Each limit lies well above MIMIC-CXR, the largest public archive."""

import io
from pathlib import Path

from cmas_jax.errors import InputError

MEBIBYTE = 2**20

MAX_TABLE_BYTES = 1024 * MEBIBYTE  # also of an xlsx, a .gz or a .tgz of reports, once expanded
MAX_TABLE_ROWS = 2_000_000
MAX_TABLE_COLUMNS = 1000
MAX_REPORT_CHARACTERS = 20_000
MAX_REPORT_FILE_BYTES = MEBIBYTE
MAX_DOWNLOAD_BYTES = 4 * 1024 * MEBIBYTE  # only IU X-Ray is downloaded
MAX_UNPACKED_BYTES = 64 * 1024 * MEBIBYTE
MAX_EXPANSION = 200  # expanded size over packed size
MAX_FILES = 2_000_000
MAX_STUDY_IMAGES = 100  # rows of a manifest that share an id


def expansion_limit(packed_bytes: int, ceiling: int) -> int:
    # Small files of repeated text pack very well, and do no harm.
    return min(ceiling, max(MAX_EXPANSION * packed_bytes, 32 * MEBIBYTE))


def too_large(where: Path | str, limit: int, verb: str = "is") -> InputError:
    return InputError(
        f"{where}: {verb} over the limit of {limit / MEBIBYTE:,.0f} MiB. Check that it is the right file."
    )


def read_at_most(file: io.BufferedIOBase, limit: int, where: Path | str, verb: str = "is") -> bytes:
    chunks, size = [], 0
    while chunk := file.read(min(limit + 1, MEBIBYTE)):
        size += len(chunk)
        if size > limit:
            raise too_large(where, limit, verb)
        chunks.append(chunk)
    return b"".join(chunks)
