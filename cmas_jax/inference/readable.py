"""The studies to report on when those that cannot be read are to be skipped."""

import logging
from collections.abc import Sequence

import numpy as np

from cmas_jax.config.schema import DataConfig
from cmas_jax.errors import InputError
from cmas_jax.inference.pixels import read_pixels
from cmas_jax.inference.studies import StudyFiles, find_studies

_logger = logging.getLogger(__name__)


class ReadablePixels:
    """Unlike `StudyPixels`, it decodes a study only when its turn comes. `skipped` has each cause met so far."""

    def __init__(self, paths: Sequence[str], config: DataConfig, one_study: bool) -> None:
        if "" in paths:  # it would mean the current folder
            raise InputError("An image's path is empty. Name a file or a folder.")
        self.studies, problems = find_studies(paths, config, one_study)
        self._side, self.skipped = config.stored_size, list[str]()
        for problem in problems:
            self._skip(problem)

    def _skip(self, cause: str) -> None:
        self.skipped.append(cause)
        _logger.warning("Skipped: %s", cause)

    def of(self, study: StudyFiles) -> list[np.ndarray]:
        """No views, if any of them cannot be read."""
        try:
            return [read_pixels(path, self._side) for path in study.images]
        except InputError as error:
            self._skip(str(error) + " Its study gets no report." * (len(study.images) > 1))
            return []
