import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from cmas_jax.config.schema import DataConfig
from cmas_jax.data import images as decoding
from cmas_jax.data import pixel_store
from cmas_jax.data.prepared import prepare, prepare_studies
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError

SPLITS = ["train"] * 4 + ["validation", "test"]


def picture(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (32, 32), np.uint8)
    pixels[0], pixels[-1] = 255, 0  # the full range, and bytes that a string type would strip
    return pixels


@pytest.fixture
def folder(tmp_path):
    """Six studies. The first has two views. BMPs all have one size."""
    folder = tmp_path / "archive"
    folder.mkdir()
    for number in range(7):
        Image.fromarray(picture(number)).save(folder / f"{number}.bmp")
    rows = [f"s{n},p{n},{split},{n}.bmp{'|6.bmp' * (n == 0)},Lungs clear." for n, split in enumerate(SPLITS)]
    (folder / "studies.csv").write_text("\n".join(["id,patient,split,images,findings", *rows]))
    return folder


@pytest.fixture
def decoded(monkeypatch):
    paths, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda path, *rest: paths.append(path) or decode(path, *rest))
    return paths


def prepared(folder, required_splits=("train", "validation", "test"), **fields):
    config = DataConfig(**{"path": str(folder / "studies.csv"), "stored_size": 32, "as_listed": True, **fields})
    return prepare(config, folder.parent / "cache", required_splits)


def edit(folder, old, new):
    (folder / "studies.csv").write_text((folder / "studies.csv").read_text().replace(old, new))


def assert_own_pixels(data):
    for index, study in enumerate(data.studies):
        np.testing.assert_array_equal(data.pixels(index), [picture(int(path[-5])) for path in study.images])


def test_each_study_has_its_own_pixels_across_splits_and_threads(folder, capfd):
    data = prepared(folder)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_own_pixels, [data] * 8))
    assert [study.split for study in data.studies] == SPLITS
    assert (data.pixels(0).shape, data.language, data.synthetic) == ((2, 32, 32), "en", False)
    assert capfd.readouterr().out == ""


def test_the_set_opens_with_tfds_and_shows_edits_without_decoding_again(folder, decoded):
    first = prepared(folder)
    edit(folder, "p0,train", "p0,test")
    edit(folder, "clear", "清晰")
    second = prepared(folder)
    assert_own_pixels(second)
    assert (len(decoded), first.pixels_fingerprint) == (
        7,
        "28ed0d2cf5e932fb",
    )  # the feature cache's keys hold the latter
    for data, split, counts, text in [(first, "train", [4, 1, 1], "clear"), (second, "test", [3, 1, 2], "清晰")]:
        splits = tfds.builder_from_directory(data.folder).as_data_source()
        assert [len(splits[name]) for name in ("train", "validation", "test")] == counts
        study = splits[split][0]
        assert (study["id"], study["findings"].decode(), study["impression"]) == (b"s0", f"Lungs {text}.", b"")
        np.testing.assert_array_equal(np.array(study["images"])[..., 0], [picture(0), picture(6)])


def test_edited_text_never_copies_from_a_damaged_set(folder):
    next(prepared(folder).folder.glob("*train.array_record*")).write_bytes(b"")
    edit(folder, "clear", "hazy")
    assert_own_pixels(prepared(folder))


def test_with_no_data_named_phantoms_are_prepared(tmp_path):
    data = prepare(DataConfig(phantoms=10, stored_size=32, language="zh"), tmp_path)
    assert (len(data.studies), data.language, data.synthetic) == (10, "zh", True)


def test_pixels_are_reused_for_a_copy_and_for_new_text_but_not_for_a_new_size(folder, decoded):
    first = prepared(folder)
    assert prepared(shutil.copytree(folder, folder.with_name("copy"))).fingerprint == first.fingerprint
    fingerprints = {first.fingerprint}
    for old, new in [("clear", "hazy"), ("s1,", "s9,"), ("p2,train", "p2,test")]:
        edit(folder, old, new)
        data = prepared(folder)
        fingerprints.add(data.fingerprint)
        assert data.pixels_fingerprint == first.pixels_fingerprint
    assert (len(fingerprints), len(decoded)) == (4, 7)
    assert prepared(folder, stored_size=48).pixels(1).shape == (1, 48, 48)


def test_unchanged_files_are_not_read_again(folder, monkeypatch):
    monkeypatch.setattr(pixel_store, "_CLOCK_GRAIN_NS", 0)
    prepared(folder)
    monkeypatch.setattr(pixel_store, "_file_digest", lambda path: pytest.fail(f"{path} was read"))
    assert_own_pixels(prepared(folder))


@pytest.mark.parametrize("clock_grain", [0, pixel_store._CLOCK_GRAIN_NS])
def test_an_image_replaced_with_the_same_size_and_mtime_is_noticed(folder, monkeypatch, clock_grain):
    monkeypatch.setattr(pixel_store, "_CLOCK_GRAIN_NS", clock_grain)
    first, path = prepared(folder), folder / "2.bmp"
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes((folder / "6.bmp").read_bytes())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = prepared(folder)
    np.testing.assert_array_equal(second.pixels(2)[0], picture(6))
    assert second.pixels_fingerprint != first.pixels_fingerprint
    assert second.fingerprint != first.fingerprint


def test_an_image_that_changes_while_it_is_prepared_is_not_cached(folder, monkeypatch):
    original, decode = (folder / "5.bmp").read_bytes(), decoding.decode

    def replace_then_read(path, *rest):
        if path.endswith("5.bmp"):
            Image.fromarray(picture(9)).save(path, "PNG")
        return decode(path, *rest)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="changed while"):
        patch.setattr(decoding, "decode", replace_then_read)
        prepared(folder)
    (folder / "5.bmp").write_bytes(original)
    assert_own_pixels(prepared(folder))


def test_every_fault_is_listed_at_once(folder):
    (folder / "1.bmp").unlink()
    (folder / "6.bmp").write_text("not pixels")
    edit(folder, "p4,", "p3,")
    with pytest.raises(InputError) as raised:
        prepared(folder)
    for expected in ('row 3: image "1.bmp" not found', "row 2: ", "6.bmp: not an image", "'p3'", "skip_bad=True"):
        assert expected in str(raised.value)
    with pytest.raises(InputError, match="'p3'"):
        prepared(folder, skip_bad=True)


def test_skip_bad_lists_broken_studies_on_every_run(folder):
    (folder / "1.bmp").unlink()
    (folder / "2.bmp").write_bytes((folder / "2.bmp").read_bytes()[:1500])
    for _ in range(2):
        data = prepared(folder, skip_bad=True)
        assert [study.id for study in data.studies] == ["s0", "s3", "s4", "s5"]
        assert [(s.id, s.reason) for s in data.skipped] == [("s1", "image not found"), ("s2", "unreadable image")]
        assert_own_pixels(data)
    assert "2.bmp" not in repr(prepared(folder, skip_bad=True, pseudonymise=True).skipped)


def test_an_image_that_failed_by_chance_is_not_lost_for_good(folder, monkeypatch):
    decode = decoding.decode
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "decode", lambda path, *rest: decode(path.replace("2.bmp", "gone"), *rest))
        assert len(prepared(folder, skip_bad=True).studies) == 5
    data = prepared(folder)
    assert len(data.studies) == 6
    assert_own_pixels(data)


def test_a_split_left_empty_is_an_error_unless_it_is_not_needed(folder):
    (folder / "4.bmp").write_text("not pixels")
    with pytest.raises(InputError, match=r"(?s)in the validation split.*unreadable image\): 1"):
        prepared(folder, skip_bad=True)
    assert len(prepared(folder, ("test",), skip_bad=True).studies) == 5


def test_an_archive_with_no_images_is_an_error(folder):
    edit(folder, ".bmp", ".gone")
    with pytest.raises(InputError, match="No study can be used"):
        prepared(folder, (), skip_bad=True)


@pytest.mark.parametrize("name", ["*.array_record*", "index.json", "dataset_info.json"])
def test_a_damaged_cache_is_prepared_again(folder, name):
    prepared(folder)
    path = min(folder.with_name("cache").rglob(name))
    path.write_bytes(path.read_bytes()[:50])
    assert_own_pixels(prepared(folder))


def test_a_plain_list_is_prepared(folder):
    studies = [Study(name, name, (str(folder / f"{name}.bmp"),)) for name in "398"]
    with pytest.raises(InputError, match=r"(?s)9\.bmp.*8\.bmp"):
        prepare_studies(studies, 32, folder)
    data = prepare_studies(studies, 32, folder, skip_bad=True)
    assert data.studies == studies[:1]
    np.testing.assert_array_equal(data.pixels(0), [decoding.read_image(folder / "3.bmp", 32)])


def test_borders_are_trimmed_unless_the_images_are_used_as_listed(folder):
    whole, trimmed = prepared(folder), prepared(folder, as_listed=False)
    assert np.ptp(whole.pixels(1)[0, 0]) == 0 < np.ptp(trimmed.pixels(1)[0, 0])
    assert whole.fingerprint != trimmed.fingerprint


def test_chosen_images_keep_their_own_pixels_and_keys(folder):
    data = prepared(folder)
    chosen = data.with_images([[(1, "frontal")], *[[(0, "lateral")]] * 5])
    assert_own_pixels(chosen)
    assert (chosen.keys[0], chosen.studies[0].views) == (data.keys[0][1:], ("frontal",))
    assert chosen.fingerprint == data.fingerprint and chosen.pixels_fingerprint != data.pixels_fingerprint


def test_pixels_are_not_held_in_memory_while_preparing(folder, monkeypatch):
    monkeypatch.setattr(pixel_store, "_MOST_THREADS", 2)
    prepared(folder)  # imports
    studies = [Study(str(number), "p", (str(folder / "1.bmp"),)) for number in range(200)]
    tracemalloc.start()
    try:
        prepare_studies(studies, 256, folder)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 200 * 256 * 256 / 2


JOB = """
import os, pathlib, signal, sys
from cmas_jax.config.schema import DataConfig
from cmas_jax.data import images as decoding
from cmas_jax.data.prepared import prepare

folder, decode = pathlib.Path(sys.argv[1]), decoding.decode

def read(path, *rest):
    if path.endswith("5.bmp"):
        print("decoding", flush=True)
        if "die" in sys.argv:
            os.kill(os.getpid(), signal.SIGKILL)
    return decode(path, *rest)

decoding.decode = read
data = prepare(DataConfig(path=str(folder / "studies.csv"), stored_size=32, as_listed=True), folder.parent / "cache")
print("with TFDS" if "tensorflow_datasets" in sys.modules else "without TFDS")
assert not {"jax", "tensorflow"} & set(sys.modules)
"""


def test_after_a_kill_two_jobs_at_once_prepare_one_whole_set(folder):
    def start(*arguments):
        return subprocess.Popen([sys.executable, "-c", JOB, folder, *arguments], stdout=subprocess.PIPE, text=True)

    with start("die") as killed:
        assert killed.wait() == -signal.SIGKILL
    with start() as first, start() as second:
        outputs = sorted(job.communicate()[0] for job in (first, second))
    assert (first.returncode, second.returncode) == (0, 0)
    assert outputs == ["decoding\nwith TFDS\n", "without TFDS\n"]
    assert_own_pixels(prepared(folder))
