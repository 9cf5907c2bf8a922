"""The TFDS set of decoded pixels: one ArrayRecord for each study, in order. Importing this module is slow."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

_SPLIT = "studies"  # one for all: a new split by patient then needs no new pixels
_STUDIES_PER_SHARD = 8192

_Shard = Iterator[tuple[int, dict[str, bytes]]]


class StudyPixels(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Built by shards, which keeps the order. A GeneratorBasedBuilder would hold up to 1 GB to shuffle it."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: Path, studies: Iterable[np.ndarray] = (), count: int = 0) -> None:
        self._studies = enumerate(studies)
        self._count = count
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description="Each study's views, as the bytes of uint8[views, size, size].",
            features=tfds.features.FeaturesDict({"pixels": tfds.features.Tensor(shape=(), dtype=np.str_)}),
            disable_shuffling=True,
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Callable[[], _Shard]]]:
        return {_SPLIT: [self._next_shard for _ in range(0, self._count, _STUDIES_PER_SHARD)]}

    def _next_shard(self) -> _Shard:
        for index, pixels in itertools.islice(self._studies, _STUDIES_PER_SHARD):
            example = {"pixels": pixels.tobytes()}
            yield index, example
            example.clear()  # it is written by now, but TFDS keeps a shard's examples to count them

    def _log_download_bytes(self) -> None:
        """TFDS would print to stdout, here and below."""

    def _log_download_done(self) -> None:
        pass


def write_records(folder: Path, studies: Iterable[np.ndarray], count: int) -> None:
    StudyPixels(folder, studies, count).download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )


def open_records(folder: Path) -> Sequence[dict[str, bytes]]:
    return StudyPixels(folder).as_data_source(_SPLIT)
