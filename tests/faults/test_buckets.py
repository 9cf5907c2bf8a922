"""gs:// paths, through gcsfs, on a bucket that is served on loopback."""

import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from etils import epath

from cmas_jax import cli
from cmas_jax.config.schema import DataConfig
from cmas_jax.data.archive import read_archive
from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.data.prepared import prepare
from cmas_jax.data.readers.public_sets import read_chestxray14
from cmas_jax.data.shares import Shares
from cmas_jax.errors import InputError
from cmas_jax.runs.claim import claimed

RUN = epath.Path("gs://scans/run")
pytestmark = pytest.mark.usefixtures("bucket")


@pytest.fixture
def archive(bucket, tmp_path):
    """The same phantoms on disk and in gs://scans/data."""
    bucket.upload(write_phantoms(tmp_path / "data", 12, 0, "en", 32).parent, "data")

    def read(path="gs://scans/data/manifest.csv", images=""):
        return prepare(DataConfig(str(path), str(images), stored_size=32), tmp_path / "cache")

    return read


def test_a_bucket_gives_the_same_data_as_a_disk_and_is_read_once(archive, bucket, tmp_path):
    local = tmp_path / "data" / "manifest.csv"
    others = archive(), archive(local, "gs://scans/data"), archive(images=local.parent)
    assert {data.fingerprint for data in others} == {archive(local).fingerprint}
    assert len(bucket.downloads) == 13


def test_a_host_copies_only_the_images_that_it_keeps(archive, bucket, tmp_path):
    shares = Shares()
    shares.host, shares.hosts = 1, 2
    studies = read_archive(DataConfig("gs://scans/data/manifest.csv"), tmp_path / "cache", (), shares).studies
    kept = list(map(shares.keeps, studies))
    assert [Path(study.images[0]).exists() for study in studies] == kept
    assert len(bucket.downloads) - 1 == sum(kept) < len(studies) == 12


def test_a_replaced_or_missing_object_is_noticed(archive):
    before, images = archive(), epath.Path("gs://scans/data/images")
    (images / "phantom00000.png").write_bytes((images / "phantom00001.png").read_bytes())
    np.testing.assert_array_equal(archive().pixels(0), before.pixels(1))
    (images / "phantom00000.png").unlink()
    with pytest.raises(InputError, match=r"row 2: .*phantom00000.png\" not found under gs://scans/data"):
        archive()


@pytest.mark.parametrize(
    ("path", "images", "message"),
    [
        ("gs://scans/data", "", "must be a manifest file"),
        ("gs://scans/data/manifest.csv", "gs://scans/images.tgz", "and the images a folder"),
        ("gs://scans/other.csv", "", "gs://scans/other.csv: no such file"),
    ],
)
def test_what_cannot_be_read_from_a_bucket_is_refused(archive, path, images, message):
    with pytest.raises(InputError, match=message):
        archive(path, images)


def test_a_tuning_set_in_a_bucket_is_refused():
    with pytest.raises(InputError, match="not read from a bucket"):
        read_chestxray14("gs://scans/entries.csv", "gs://scans")


def test_a_run_in_a_bucket_predicts_scores_and_exports_as_on_a_disk(
    bucket, trained_run, phantom_manifest, tmp_path, capsys
):
    def printed(*words):
        assert cli.main(list(map(str, words))) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    bucket.upload(trained_run, "run")
    image = next(trained_run.glob("samples/*.png"))
    wanted = printed("predict", trained_run, image, "--json")
    assert printed("predict", "gs://scans/run", image, "--json") == wanted
    scores = json.loads(printed("evaluate", "gs://scans/run/", phantom_manifest, "--json", "--output=gs://scans/new"))
    assert json.loads(bucket.objects["new/metrics.json"].content) == scores
    for name, run in (("theirs", trained_run), ("ours", "gs://scans/run")):
        printed("export", run, tmp_path / name)
    ours, theirs = ((tmp_path / name / "model/findings.safetensors").read_bytes() for name in ("ours", "theirs"))
    assert ours == theirs


def test_what_another_host_writes_is_seen_at_once(bucket):
    bucket.put("run/model/first", b"1")
    assert len(list((RUN / "model").iterdir())) == 1
    bucket.put("run/model/second", b"2")
    assert (RUN / "model/second").exists()


def test_a_second_job_is_refused_and_the_next_starts_at_once(bucket, capsys):
    with claimed(RUN, timeout=12):
        assert cli.main(["train", "--config=il", f"--workdir={RUN}"]) == 2
    assert f"Another job is using {RUN}" in capsys.readouterr().err and not bucket.objects


@pytest.mark.parametrize("earlier", [None, b""])
def test_of_two_jobs_that_find_a_folder_free_only_one_gets_it(bucket, earlier):
    if earlier is not None:
        bucket.put("run/.lock", earlier)
    bucket.before_write = lambda name: bucket.put(name, b'{"job": "quicker"}')
    with pytest.raises(InputError, match="Another job is using"), claimed(RUN, timeout=0):
        pass
    assert b"quicker" in bucket.objects["run/.lock"].content


def test_a_job_that_was_taken_for_dead_stops_and_leaves_the_new_claim(bucket, monkeypatch):
    stopped = threading.Event()
    monkeypatch.setattr(os, "_exit", lambda _: stopped.set() or sys.exit())
    monkeypatch.setattr(threading, "excepthook", lambda _: None)
    with claimed(RUN, timeout=2):
        bucket.put("run/.lock", b'{"job": "later"}')
        assert stopped.wait(600)
    assert b"later" in bucket.objects["run/.lock"].content


@pytest.mark.parametrize(
    ("folder", "refusal", "message"),
    [
        ("gs://other/run", None, "no such bucket"),
        (RUN, 403, "does not have access"),
        (RUN, 401, "does not have access"),
    ],
)
def test_a_bucket_that_cannot_be_used_gives_a_message(bucket, capsys, folder, refusal, message):
    bucket.refusal = refusal
    assert cli.main(["train", "--config=il", f"--workdir={folder}"]) in (1, 2)
    assert message in capsys.readouterr().err
