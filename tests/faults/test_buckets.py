"""gs:// paths, on a fake bucket in memory."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath
from etils.epath import backend, gpath
from fsspec.implementations.memory import MemoryFileSystem

from cmas_jax.config.schema import DataConfig
from cmas_jax.config.values import to_config
from cmas_jax.data.archive import read_archive
from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.data.prepared import prepare
from cmas_jax.data.readers.public_sets import read_chestxray14
from cmas_jax.data.shares import Shares
from cmas_jax.errors import InputError
from cmas_jax.io.files import write_json
from cmas_jax.pipeline import workdir
from cmas_jax.runs.claim import claimed
from cmas_jax.runs.run import Run
from cmas_jax.runs.tensors import read_tree, write_tree
from tests.faults.toy import fit, saved_steps


class Bucket(MemoryFileSystem):
    cachable = False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs, self.reads = {}, [""], []
        self._times, self._clock = {}, itertools.count(1)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs:/"))

    def _open(self, path, mode="rb", **options):
        if "r" in mode:
            self.reads.append(path)
        else:
            self._times[path] = next(self._clock)
        return super()._open(path, mode, **options)

    def info(self, path, **options):
        return super().info(path, **options) | {"mtime": self._times.get(self._strip_protocol(path))}


@pytest.fixture(autouse=True)
def bucket(monkeypatch):
    fake = Bucket()
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda _: fake)
    return fake


@pytest.fixture
def archive(tmp_path):
    """The same phantoms on disk and in gs://fake/data."""
    manifest = write_phantoms(tmp_path / "data", 12, 0, "en", 32)
    for file in (manifest, *manifest.parent.glob("images/*")):
        epath.Path("gs://fake", file.relative_to(tmp_path)).write_bytes(file.read_bytes())

    def read(path="gs://fake/data/manifest.csv", images=""):
        return prepare(DataConfig(str(path), str(images), stored_size=32), tmp_path / "cache")

    return read


def test_a_bucket_gives_the_same_data_as_a_disk_and_is_read_once(archive, bucket, tmp_path):
    local = tmp_path / "data" / "manifest.csv"
    others = archive(), archive(local, "gs://fake/data"), archive(images=local.parent)
    assert {data.fingerprint for data in others} == {archive(local).fingerprint}
    assert len(bucket.reads) == 13


def test_a_host_copies_only_the_images_that_it_keeps(archive, bucket, tmp_path):
    shares = Shares()
    shares.host, shares.hosts = 1, 2
    studies = read_archive(DataConfig("gs://fake/data/manifest.csv"), tmp_path / "cache", (), shares).studies
    kept = list(map(shares.keeps, studies))
    assert [Path(study.images[0]).exists() for study in studies] == kept
    assert len(bucket.reads) - 1 == sum(kept) < len(studies) == 12


def test_a_replaced_or_missing_object_is_noticed(archive):
    before, images = archive(), epath.Path("gs://fake/data/images")
    (images / "phantom00000.png").write_bytes((images / "phantom00001.png").read_bytes())
    np.testing.assert_array_equal(archive().pixels(0), before.pixels(1))
    (images / "phantom00000.png").unlink()
    with pytest.raises(InputError, match=r"row 2: .*phantom00000.png\" not found under gs://fake/data"):
        archive()


@pytest.mark.parametrize(
    ("path", "images", "message"),
    [
        ("gs://fake/data", "", "must be a manifest file"),
        ("gs://fake/data/manifest.csv", "gs://fake/images.tgz", "and the images a folder"),
        ("gs://fake/other.csv", "", "gs://fake/other.csv: no such file"),
    ],
)
def test_what_cannot_be_read_from_a_bucket_is_refused(archive, path, images, message):
    with pytest.raises(InputError, match=message):
        archive(path, images)


def test_a_tuning_set_in_a_bucket_is_refused():
    with pytest.raises(InputError, match="not read from a bucket"):
        read_chestxray14("gs://fake/entries.csv", "gs://fake")


class Manager:
    """Lays a save out as Orbax does in a bucket."""

    def __init__(self, folder, options):
        self.folder = folder

    def save(self, step, args, force):
        write_tree(
            self.folder / f"{step:08d}/state", dict(zip("abcdefgh", jax.tree.leaves(args.state.item), strict=False))
        )
        write_json(self.folder / f"{step:08d}/progress/metadata", args.progress.item)
        write_json(self.folder / f"{step:08d}/commit_success.txt", "")
        write_json(self.folder / f"{step + 1:08d}/progress/metadata", "of a save that was cut off")

    def close(self):
        pass


def restore(path, item):
    return jax.tree.unflatten(jax.tree.structure(item), jax.tree.leaves(read_tree(path)))


def test_a_run_folder_in_a_bucket_resumes(archive, bucket, tmp_path, monkeypatch):
    # Orbax does not go through epath, and would reach for the real service.
    monkeypatch.setattr(ocp, "CheckpointManager", Manager)
    monkeypatch.setattr(ocp, "Checkpointer", lambda *_, **__: SimpleNamespace(restore=restore))
    monkeypatch.chdir(tmp_path)
    folder, data = epath.Path("gs://fake/run"), archive()
    for epochs in (1, 2, 3):
        with claimed(folder, 60):
            workdir.open_run(workdir.plan_run(to_config({}), data, None, folder), data)
            weights, _ = fit(folder, epochs)
    np.testing.assert_array_equal(weights, fit(tmp_path / "local", 3)[0])
    assert Run.open(folder).data_fingerprint == data.fingerprint
    assert saved_steps(folder) == [10, 15]
    assert "/fake/run/checkpoints/toy/00000010/state" in bucket.reads
    assert len(list((folder / "logs" / "tensorboard" / "toy").iterdir())) == 1
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "data", "local"}
