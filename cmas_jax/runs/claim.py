"""One job at a time on a run folder.

On a disk the claim is a lock, which dies with its process. A bucket has no locks, so there the claim is an object that
its job rewrites every few seconds. Each write names the version that it replaces, so of two jobs only one succeeds.
"""

import contextlib
import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import fsspec
from etils import epath

from cmas_jax.errors import InputError
from cmas_jax.io.files import is_remote, make_folder, remove_partial_files
from cmas_jax.parallel import hosts

_logger = logging.getLogger(__name__)

_LOCK = ".lock"
_RENEWALS_PER_TIMEOUT = 6
_SECONDS_BETWEEN_REQUESTS = 1  # Cloud Storage takes one write a second to an object
_IN_USE = "Another job is using {}. Wait for it, or name another --workdir."


@contextlib.contextmanager
def claimed(folder: epath.Path, timeout: float) -> Iterator[None]:
    """Refuses a second job on the folder. In a bucket, a job that is silent for `timeout` seconds counts as dead."""
    with contextlib.ExitStack() as stack:
        claim = _BucketClaim(folder, timeout).held() if is_remote(folder) else _locked_on_disk(Path(folder))
        hosts.on_lead(lambda: stack.enter_context(claim))
        if not all(hosts.gather_json((folder / _LOCK).exists())):
            raise InputError(f"Not every host sees {folder}. Name a --workdir on a shared disk, or in a bucket.")
        yield


@contextlib.contextmanager
def _locked_on_disk(folder: Path) -> Iterator[None]:
    try:
        make_folder(folder)
        held = filelock.FileLock(folder / _LOCK, timeout=0).acquire()
    except filelock.Timeout:
        advice = f"If no job is running, the lock is stale: delete {folder / _LOCK}."
        raise InputError(f"{_IN_USE.format(folder)} {advice}") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be a run folder ({error.strerror}). Name another --workdir.") from error
    with held:
        for own in (folder, folder / "model", *folder.glob("logs/**/")):
            remove_partial_files(own, older_than=0)
        yield


class _BucketClaim:
    def __init__(self, folder: epath.Path, timeout: float) -> None:
        if not str(folder).startswith("gs://"):
            raise InputError(f"{folder} cannot be a run folder. Name one on a disk, or in a gs:// bucket.")
        self._folder, self._timeout = folder, timeout
        self._bucket, self._name = fsspec.url_to_fs(str(folder / _LOCK))
        self._ours = {"version": 1, "job": uuid.uuid4().hex, "timeout": timeout}
        self._released = threading.Event()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._take()
        renewing = threading.Thread(target=self._keep, daemon=True)
        renewing.start()
        try:
            yield
        finally:
            self._released.set()
            renewing.join()
            with contextlib.suppress(Exception):  # a claim that stays only makes the next job wait
                if self._read()[1] == self._ours:
                    self._bucket.rm_file(self._name)

    def _take(self) -> None:
        """Machines' clocks may differ, so an earlier claim is watched, and its date is not read."""
        generation, theirs = self._read()
        if generation:
            timeout = theirs.get("timeout", self._timeout)
            _logger.info("Another job has claimed %s. Waiting up to %d s to see if it lives.", self._folder, timeout)
            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline and self._read()[0] == generation:
                time.sleep(_SECONDS_BETWEEN_REQUESTS)
        try:
            self._write(generation if generation and self._read()[0] else 0)  # that job may have ended meanwhile
        except FileNotFoundError as error:
            raise InputError(f"{self._folder}: there is no such bucket. Name another --workdir.") from error
        if self._read()[1] != self._ours:
            raise InputError(_IN_USE.format(self._folder))

    def _keep(self) -> None:
        while not self._released.wait(max(self._timeout / _RENEWALS_PER_TIMEOUT, _SECONDS_BETWEEN_REQUESTS)):
            try:
                generation, holder = self._read()
                if holder != self._ours:
                    _logger.error("This job stops, as another has taken %s over or removed its claim.", self._folder)
                    os._exit(1)  # an exception or a signal would let it save over the other job's checkpoints
                self._write(generation)
            except Exception as error:  # the bucket's client has errors of its own, and the next try may succeed
                _logger.warning("The claim on %s was not renewed (%s).", self._folder, error)

    def _read(self) -> tuple[int, dict[str, Any]]:
        """The object's generation, which each write changes, and its content. With no object, the generation is 0."""
        try:
            generation = int(self._bucket.info(self._name)["generation"])
            return generation, json.loads(self._bucket.cat_file(self._name) or "{}")  # a disk's lock is empty
        except FileNotFoundError:
            return 0, {}

    def _write(self, generation: int) -> None:
        """Does nothing unless the object still has this generation."""
        from gcsfs.retry import GenerationMismatchError

        with contextlib.suppress(FileExistsError, GenerationMismatchError):
            self._bucket.pipe_file(self._name, json.dumps(self._ours).encode(), if_generation_match=generation)
