"""The features here are a synthetic stand-in for an outside encoder's: each phantom, cut into 16 blocks."""

import hashlib
import json
import pickle
import shutil

import numpy as np
import pytest

import cmas_jax
from cmas_jax import cli
from cmas_jax.config.schema import BackboneConfig, DataConfig
from cmas_jax.data.images import read_image
from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.data.prepared import prepare
from cmas_jax.errors import InputError
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.encoder import FilePixels, FrozenEncoder
from cmas_jax.models.backbones.backbone import build_backbone
from cmas_jax.parallel.mesh import DataMesh
from tests.jobs import train

pytestmark = pytest.mark.xdist_group("precomputed")

SHAPE = (("precomputed.channels", 64), ("precomputed.positions", 16))


def features_of(image):
    return read_image(image, 32).reshape(4, 8, 4, 8).swapaxes(1, 2).reshape(16, 64) / np.float32(255)


def file_of(image, folder):
    return folder / "features" / f"{hashlib.sha256(image.read_bytes()).hexdigest()}.npy"


def archive(folder, seed=0, studies=30):
    """Its images. Every archive gives them the same names."""
    write_phantoms(folder, studies, seed, "en", 32)
    (folder / "features").mkdir()
    images = sorted(folder.glob("images/*"))
    for image in images:
        np.save(file_of(image, folder), features_of(image))
    return images


def encoder_of(folder):
    config = BackboneConfig("precomputed", str(folder / "features"), options=SHAPE)
    return FrozenEncoder(build_backbone(config), {}, DataMesh())


def cached(folder):
    data = prepare(DataConfig(str(folder / "manifest.csv"), stored_size=32), folder / "cache", ())
    return FeatureCache.build(data, encoder_of(folder), folder / "cache").read(np.arange(len(data.studies))).features


def job(folder, **settings):
    return train(
        folder / "run",
        {
            "data.path": folder / "manifest.csv",
            "data.stored_size": 32,
            "backbone.name": "precomputed",
            "backbone.weights": folder / "features",
            "model.sections": "findings",
            "train.epochs": 1,
        }
        | settings,
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    archive(folder := tmp_path_factory.mktemp("precomputed"))
    assert job(folder) == 0
    return folder


def test_training_and_prediction_read_each_images_own_file_as_it_is_now(tmp_path):
    images = archive(tmp_path, studies=10)
    wanted = np.float16([features_of(image) for image in images])
    np.testing.assert_array_equal(cached(tmp_path)[:, 0], wanted)
    np.save(file_of(images[3], tmp_path), np.asfortranarray(-features_of(images[3]).astype(">f8")))
    wanted[3] *= -1
    np.testing.assert_array_equal(cached(tmp_path)[:, 0], wanted)
    encoded = encoder_of(tmp_path).encode([FilePixels.of(read_image(image, 32), str(image)) for image in images[:10]])
    np.testing.assert_array_equal(encoded, wanted)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "is not in"),
        (lambda path: np.save(path, np.ones((64, 16))), r"shape \(64, 16\), but .* \(16, 64\)"),
        (lambda path: np.save(path, np.full((16, 64), np.nan)), "NaN or infinity"),
        (lambda path: np.save(path, np.full((16, 64), -np.inf, np.float16)), "NaN or infinity"),
        (lambda path: np.save(path, np.full((16, 64), 1e5)), "limit of float16"),
        (lambda path: np.save(path, np.ones((16, 64), int)), "not floating-point"),
        (lambda path: np.save(path, np.ones((16, 64), object)), "not a whole .npy"),
        (lambda path: path.write_bytes(pickle.dumps(np.ones((16, 64)))), "not a whole .npy"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4]), "not a whole .npy"),
        (lambda path: path.write_bytes(b""), "not a whole .npy"),
    ],
)
def test_every_unusable_file_is_listed_with_its_row(tmp_path, spoil, cause):
    first, second = (file_of(image, tmp_path) for image in archive(tmp_path, studies=10)[1:3])
    spoil(first), spoil(second)
    with pytest.raises(InputError, match=f"row 3: .*{first.name}.*{cause}.*\n.*row 4: .*{second.name}"):
        cached(tmp_path)


def test_a_job_that_cannot_work_says_why(tmp_path, capsys):
    images = archive(tmp_path)
    for settings, cause in [
        ({"backbone.weights": "imagenet"}, "Name the folder"),
        ({"backbone.weights": "random"}, "Name the folder"),
        ({"backbone.weights": tmp_path / "images"}, "not a folder that holds"),
        ({"tuning.labels": "terms"}, "is not tuned"),
    ]:
        assert job(tmp_path, **settings) == 2 and cause in capsys.readouterr().err
    for image in images:
        np.save(file_of(image, tmp_path), np.ones((17, 64)))
    assert job(tmp_path) == 2 and "class token" in capsys.readouterr().err


def test_a_run_refuses_features_that_have_changed(trained, tmp_path, capsys):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    np.save(next(tmp_path.glob("features/*")), np.ones((16, 64)))
    description = tmp_path / "run" / "run.json"
    description.write_text(description.read_text().replace(str(trained), str(tmp_path)))
    assert job(tmp_path) == 2 and "features files differ" in capsys.readouterr().err


def test_an_export_predicts_and_evaluates_on_new_images(trained, tmp_path, monkeypatch, capsys):
    image = archive(tmp_path, seed=1, studies=10)[0]
    assert (trained / "images" / image.name).exists()
    with pytest.raises(InputError, match=f"{image}: its features file, .* is not in {trained}"):
        cmas_jax.load(trained / "run").generate([image])

    export = tmp_path / "export"
    assert cli.main(["export", str(trained / "run"), str(export), "--min-patients=0"]) == 0
    assert not any(str(trained).encode() in path.read_bytes() for path in export.rglob("*.*"))
    assert cli.main(["predict", str(export), str(image)]) == 2 and "CMAS_JAX_FEATURES" in capsys.readouterr().err

    monkeypatch.setenv("CMAS_JAX_FEATURES", str(tmp_path / "features"))
    must_write = [f"--config.decode.{end}_end_penalty=50" for end in ("report", "sentence")]  # it is hardly trained
    assert cli.main(["predict", str(export), str(image), "--json", "--skip-bad", *must_write]) == 0
    (report,) = json.loads(capsys.readouterr().out)
    assert report["findings"] and report["images"] == [str(image)]
    with pytest.raises(InputError, match="Give files"):
        cmas_jax.load(export).generate([read_image(image, 32)])
    assert cli.main(["evaluate", str(export), str(tmp_path / "manifest.csv"), "--split=all", "--json"]) == 0
    assert "findings" in json.loads(capsys.readouterr().out)
