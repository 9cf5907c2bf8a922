"""The prepared set as TFDS stores it: an ArrayRecord file for each split. Importing this module is slow."""

import collections
import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.proto import tf_example_pb2

from cmas_jax.data.study import LISTS, TEXTS, Study

Place = tuple[str, int]  # a split, and a row of it


def write_set(folder: Path, studies: Iterable[tuple[Study, list[bytes]]], size: int) -> list[Place | None]:
    """Takes each study with its PNGs, and leaves out one that has none.

    A TFDS builder would take the splits one after another, and hold a shard's images in memory.
    """
    features = tfds.features.FeaturesDict(
        {"images": tfds.features.Sequence(tfds.features.Image(shape=(size, size, 1)))}
        | {name: tfds.features.Text() for name in TEXTS}
        | {name: tfds.features.Sequence(tfds.features.Text()) for name in LISTS}
    )
    writers, counts, places = dict[str, Any](), collections.Counter[str](), list[Place | None]()
    with contextlib.ExitStack() as stack:
        for study, images in studies:
            split = study.split or "train"
            places.append((split, counts[split]) if images else None)
            if not images:
                continue
            if split not in writers:
                file = folder / f"studies-{split}.array_record-00000-of-00001"
                writers[split] = stack.enter_context(contextlib.closing(ArrayRecordWriter(str(file), "group_size:1")))
            example = {name: getattr(study, name).encode(errors="replace") for name in TEXTS}
            example |= {name: [own.encode(errors="replace") for own in getattr(study, name) or ()] for name in LISTS}
            writers[split].write(features.serialize_example(example | {"images": images}))
            counts[split] += 1
    if splits := [tfds.core.SplitInfo(name, [count], num_bytes=0) for name, count in counts.items()]:
        tfds.folder_dataset.write_metadata(data_dir=folder, features=features, split_infos=splits, check_data=False)
    return places


def png_reader(folder: Path) -> Callable[[Place], list[bytes]]:
    """The images stay PNGs, so that they can be copied."""
    raw = tfds.decode.DeserializeMethod.RAW_BYTES  # TFDS needs TensorFlow to skip the decoding of a Sequence
    splits = tfds.builder_from_directory(folder).as_data_source(deserialize_method=raw)

    def read(place: Place) -> list[bytes]:
        record = tf_example_pb2.Example.FromString(splits[place[0]][place[1]])
        return list(record.features.feature["images"].bytes_list.value)

    return read
