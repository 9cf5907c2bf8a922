"""The pixels of the studies to report on. Every file is tried before the model does any work."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cmas_jax.config.schema import DataConfig
from cmas_jax.errors import InputError
from cmas_jax.features.encoder import FilePixels
from cmas_jax.images.decoding import read_image
from cmas_jax.inference.given import Images, name_images
from cmas_jax.inference.studies import StudyFiles, find_studies
from cmas_jax.io.progress import progress

_KEPT_BYTES = 2**28  # images past this are decoded a second time
_MOST_THREADS = 8


def read_pixels(path: str, side: int) -> np.ndarray:
    return FilePixels.of(read_image(path, side), path)


class StudyPixels:
    def __init__(self, images: Images, config: DataConfig, one_study: bool = False) -> None:
        items, held = name_images(images, config.stored_size)
        self.studies, problems = find_studies(items, config, one_study, held)
        self._side, self._kept = config.stored_size, held
        paths = list(dict.fromkeys(path for study in self.studies for path in study.images if path not in held))
        pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
        try:
            with progress("Reading", len(paths), "images") as report:
                for done, problem in enumerate(pool.map(self._try, paths), 1):
                    problems += filter(None, [problem])
                    report(done)
        finally:
            pool.shutdown(cancel_futures=True)
        if problems:
            raise InputError.listing("No report is written, as these cannot be read:", problems)

    def _try(self, path: str) -> str | None:
        try:
            image = read_pixels(path, self._side)
        except InputError as error:
            return str(error)
        if len(self._kept) * image.nbytes < _KEPT_BYTES:
            self._kept[path] = image
        return None

    def of(self, study: StudyFiles) -> list[np.ndarray]:
        return [self._kept[path] if path in self._kept else read_pixels(path, self._side) for path in study.images]
