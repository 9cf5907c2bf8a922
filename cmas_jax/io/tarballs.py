"""Reading a .tgz within limits.

`TarFile.extractall` has no limit on size, and accepts an archive whose end is cut off. The tests refuse both.
"""

import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cmas_jax.errors import InputError
from cmas_jax.io import files, limits

TAR_SUFFIXES = (".tgz", ".tar.gz", ".tar")

_UNPACKED_VERSION = 1
_MAX_IMAGE_BYTES = 512 * limits.MEBIBYTE


def tar_files(path: Path, file_limit: int, total_limit: int) -> Iterator[tuple[PurePosixPath, bytes]]:
    """The name and content of each file. Sizes are checked from the headers, before anything is expanded."""
    try:
        limit, total = limits.expansion_limit(path.stat().st_size, total_limit), 0
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive, 1):
                total += member.size + tarfile.BLOCKSIZE
                if total > limit:
                    raise limits.too_large(path, limit, "expands to")
                if count > limits.MAX_FILES:
                    raise InputError(f"{path}: holds over the limit of {limits.MAX_FILES:,} files.")
                name = PurePosixPath(member.name.replace("\\", "/"))
                if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
                    raise InputError(f"{path}: {member.name!r} is a link, or leads outside the archive's folder.")
                if member.size > file_limit:
                    raise limits.too_large(f"{path}, {member.name!r}", file_limit)
                if name.name and not name.name.startswith(".") and (file := archive.extractfile(member)):
                    yield name, file.read()
            while archive.fileobj.read(limits.MEBIBYTE) and (total := total + limits.MEBIBYTE) < limit:
                pass  # gzip checks its sum at the end; tarfile alone takes a damaged header for the last one
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(f"{path}: not a whole tar archive ({cause}). Download or copy it again.") from error


def unpack_images(path: Path, cache: Path) -> Path:
    """The folder in the cache that holds the archive's files."""

    def build(folder: Path) -> None:
        for name, content in tar_files(path, _MAX_IMAGE_BYTES, limits.MAX_UNPACKED_BYTES):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    status = path.stat()
    key = files.fingerprint(_UNPACKED_VERSION, path.resolve(), status.st_size, status.st_mtime_ns)
    return files.build_folder_once(cache / "unpacked" / key, build)
