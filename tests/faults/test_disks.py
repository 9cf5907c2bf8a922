"""Damaged cache entries, cleaning, full disks and full memory. Nothing here is compiled."""

import errno
import logging
import os
import shutil
from types import SimpleNamespace

import filelock
import jax
import numpy as np
import pytest
from etils import epath

from cmas_jax import cli
from cmas_jax.cli.console import run_command
from cmas_jax.config.values import to_config
from cmas_jax.data import pixel_store, tfds_set
from cmas_jax.data.cache_contents import in_use
from cmas_jax.data.prepared import prepare
from cmas_jax.errors import InputError
from cmas_jax.io import files, progress
from cmas_jax.pipeline import backbone_stage, workdir
from cmas_jax.runs.tensors import checksum

SMALL = {"data.phantoms": 12, "data.stored_size": 32, "backbone.name": "tiny", "backbone.weights": "random"}
DAMAGES = {
    "cut short": lambda content: content[: len(content) // 2],
    "one bit": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "zeros": lambda content: bytes(len(content)),
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CMAS_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pixel_store, "_CLOCK_GRAIN_NS", 0)
    return tmp_path / "cache"


def prepared(cache):
    return prepare(to_config(SMALL).data, cache)


def frozen(folder, cache, settings=None, parent=None):
    data = prepared(cache)
    run = workdir.plan_run(to_config(SMALL | (settings or {})), data, parent, epath.Path(folder))
    backbone_stage.freeze_backbone(run, data, parent, None, cache)
    return run


def damage(path, how="cut short"):
    path.write_bytes(DAMAGES[how](path.read_bytes()))


@pytest.mark.parametrize("how", DAMAGES)
def test_every_damaged_file_of_phantoms_and_pixels_is_made_again(cache, how):
    def contents():
        data = prepared(cache)
        return data.fingerprint, [data.pixels(index).tobytes() for index in range(12)]

    before = contents()
    for name in ("seen/*", "phantom00003.png", "manifest.csv", "*.array_record*", "index.json", ".checksums.json"):
        path = next(cache.rglob(name))
        damage(path, how)
        broken = path.read_bytes()
        assert contents() == before and path.read_bytes() != broken, name


def test_runs_share_an_untuned_backbone_and_outlive_the_cache(cache, tmp_path):
    first, second = frozen(tmp_path / "a", cache), frozen(tmp_path / "b", cache)
    wanted = checksum(first.read("backbone"))
    shutil.rmtree(cache)
    child = frozen(tmp_path / "c", cache, parent=first)
    assert os.stat(second.file("backbone")).st_nlink == 3  # noqa: PTH116
    first.folder.rmtree()
    assert checksum(child.read("backbone")) == wanted


def test_a_backbone_is_copied_where_it_cannot_be_linked(cache, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    assert frozen(tmp_path / "a", cache).read("backbone")


def test_damage_through_a_link_is_mended(cache, tmp_path):
    wanted = checksum(frozen(tmp_path / "a", cache).read("backbone"))
    damage(next(cache.glob("backbones/*.safetensors")))
    assert [checksum(frozen(tmp_path / name, cache).read("backbone")) for name in "ba"] == [wanted] * 2


def test_a_damaged_tuned_backbone_is_tuned_again_and_never_swapped_under_a_run(cache, tmp_path, monkeypatch):
    results = iter([1.0, 2.0])
    monkeypatch.setattr(backbone_stage, "_tune", lambda *_: {"w": np.full(9, next(results))})

    def weight(name):
        return frozen(tmp_path / name, cache, {"tuning.labels": "terms"}).read("backbone")["w"][0]

    assert weight("a") == weight("b") == 1
    damage(next(cache.glob("backbones/*.safetensors")), "one bit")
    assert (weight("a"), weight("c")) == (1, 2)
    (tmp_path / "a/model/backbone.safetensors").unlink()
    with pytest.raises(InputError, match="gives other weights"):
        weight("a")


def test_the_cache_is_listed_with_its_data_and_cleaned_of_its_own_files_only(cache, tmp_path, capsys):
    run = frozen(tmp_path / "a", cache)
    kept = [cache / name for name in ("downloads/iu_xray/a.tgz", "pseudonyms/secret", "thesis/draft.txt")]
    for path in kept:
        files.write_text(path, "mine")
    assert cli.main(["cache"]) == 0
    listing = capsys.readouterr().out
    assert f"12 studies in {cache / 'phantoms'}" in listing and "tiny with the weights 'random'" in listing
    with in_use(cache):
        assert cli.main(["cache", "clean"]) == 2
    assert "A job is using" in capsys.readouterr().err and list(cache.glob("prepared/*"))
    assert cli.main(["cache", "clean"]) == 0
    assert {path for path in cache.rglob("*") if path.is_file()} == set(kept) and run.read("backbone")


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("module", "name", "instead"),
    [
        (os, "fsync", raising(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))),
        (os, "fsync", raising(OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)))),
        (tfds_set, "write_set", raising(RuntimeError("write() failed: No space left on device; at byte 9"))),
        (shutil, "disk_usage", lambda _: SimpleNamespace(free=1000)),
    ],
)
def test_a_full_disk_gives_one_line_that_names_the_folder(cache, monkeypatch, capsys, module, name, instead):
    with monkeypatch.context() as patch:
        patch.setattr(module, name, instead)
        assert run_command(lambda: prepared(cache)) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("stopped: ") and str(cache) in last and "Free some space" in last
    assert not list(cache.rglob("*.partial")) and len(prepared(cache).studies) == 12


@pytest.mark.parametrize(
    "error", [MemoryError(), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.\nMore")]
)
def test_full_memory_gives_one_line(capsys, error):
    assert run_command(raising(error)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "memory ran out" in line and "train.accumulate" in line


def test_a_bug_is_not_taken_for_a_fault_of_the_machine():
    with pytest.raises(ZeroDivisionError):
        run_command(lambda: 1 / 0)


def test_waiting_for_a_stale_lock_names_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    monkeypatch.setattr(files, "_SECONDS_OF_SILENT_WAITING", 0)
    named = []
    monkeypatch.setattr(files, "_logger", SimpleNamespace(info=lambda _, path: named.append(path) or stale.release()))
    stale = filelock.SoftFileLock(tmp_path / "entry.lock")
    stale.acquire()
    with files.locked(tmp_path / "entry"):
        assert named == [str(tmp_path / "entry.lock")]


def test_a_log_shows_the_time_left_at_the_pace_since_the_first_step(monkeypatch, caplog):
    now = 0
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    with caplog.at_level(logging.INFO), progress.progress("Stage", 1000, "steps") as report:
        for done, now in ((690, 500), (691, 501), (700, 520)):  # noqa: B007 (the clock reads it)
            report(done)
    assert caplog.messages == ["Stage: 700 of 1000 steps, 0:10:00 left"]
