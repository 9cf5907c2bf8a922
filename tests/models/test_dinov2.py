"""Tiny random transformers, saved as Hugging Face saves them. test_backbones_reference.py checks real ones."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

import cmas_jax
from cmas_jax.cli import main
from cmas_jax.data.prepared import prepare
from cmas_jax.errors import InputError
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.encoder import FrozenEncoder
from cmas_jax.models.backbones import conversion
from cmas_jax.models.backbones.backbone import build_backbone
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.pipeline import job
from tests.jobs import TINY, flags

WIDTH, PATCH = 12, 8  # with the phantoms' 64 pixels and the head, the model's shapes are those of the other jobs
SIZES = {"hidden_size": WIDTH, "num_attention_heads": 3, "num_hidden_layers": 1, "patch_size": PATCH, "mlp_ratio": 2}
COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}


def write_model(folder, sizes=(), colours=COLOURS):
    attention = (
        f"attention.{name}" for name in ("attention.query", "attention.key", "attention.value", "output.dense")
    )
    layer = {"norm1": (WIDTH,), "norm2": (WIDTH,), "mlp.fc1": (2 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 2 * WIDTH)}
    weights = {f"encoder.layer.0.{k}": shape for k, shape in (layer | dict.fromkeys(attention, (WIDTH, WIDTH))).items()}
    weights |= {"layernorm": (WIDTH,), "embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH, PATCH)}
    shapes = {f"{name}.weight": shape for name, shape in weights.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in weights.items()}
    shapes |= {f"encoder.layer.0.layer_scale{n}.lambda1": (WIDTH,) for n in (1, 2)}
    shapes |= {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.position_embeddings": (1, 26, WIDTH)}
    random = np.random.default_rng(0)
    tensors = {name: 0.3 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    folder.mkdir(parents=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "dinov2", **SIZES, **dict(sizes)}))
    if colours is not None:
        (folder / "preprocessor_config.json").write_text(json.dumps(colours))
    return tensors


def backbone_of(folder, name="dinov2", size=64):
    settings = {"backbone.name": name, "backbone.weights": str(folder), "backbone.image_size": size}
    with job.planned("il", folder / "run", settings | {"backbone.frozen_layers": 12}) as (config, _):
        return build_backbone(config.backbone)


def test_a_run_records_the_hubs_model_and_needs_it_no_more(phantom_manifest, tmp_path, monkeypatch):
    write_model(snapshot := tmp_path / "snapshots/c0ffee")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, name, revision: str(snapshot / name))
    settings = TINY | {"backbone.name": "dinov2", "backbone.weights": "someone/model", "model.sections": "findings"}
    model = cmas_jax.train("il", tmp_path / "run", settings)
    recorded = json.loads((tmp_path / "run/run.json").read_text())["config"]
    assert [recorded[f"backbone.dinov2.{name}"] for name in ("revision", "width", "heads")] == ["c0ffee", WIDTH, 3]

    shutil.rmtree(snapshot)
    for config, folder, own in (("il", "run", settings), ("rl", "child", {"init_from": str(tmp_path / "run")})):
        with job.planned(config, tmp_path / folder, own) as (again, _):
            assert again.backbone == model.run.config.backbone
    assert main(["export", str(tmp_path / "run"), str(tmp_path / "export"), "--min-patients=1"]) == 0
    image = next((phantom_manifest.parent / "images").iterdir())
    (report,) = cmas_jax.load(tmp_path / "export").generate(image, details=True)
    assert [report] == model.generate(image, details=True)
    assert np.shape(report["sentences"][0]["attention"]) == (1, 8, 8)


RAD_DINO = COLOURS | {
    "size": {"shortest_edge": 518},
    "crop_size": {"height": 518, "width": 518},
    "do_center_crop": True,
}


@pytest.mark.parametrize(
    ("recipe", "processor", "own", "expected"),
    [
        ("best", RAD_DINO, {}, (518, 518, 1.0, 0, (144, 768))),
        ("il", RAD_DINO, {}, (518, 518, 1.0, 0, (37**2, 768))),
        ("best", RAD_DINO, {"backbone.image_size": 224, "backbone.frozen_layers": 8}, (224, 224, 1.0, 8, (144, 768))),
        ("best", COLOURS | {"size": 256, "crop_size": 224}, {}, (224, 224, 0.875, 0, (144, 768))),
        ("best", COLOURS | {"size": {"height": 140, "width": 140}}, {}, (140, 140, 0.0, 0, (100, 768))),
    ],
)
def test_naming_an_encoder_brings_its_size_crop_and_depth(tmp_path, recipe, processor, own, expected):
    write_model(tmp_path / "model", {"hidden_size": 768, "patch_size": 14}, processor)
    config = job.new_config(recipe, {"data.path": "a.csv", "backbone.weights": str(tmp_path / "model")} | own)
    backbone, data, shape = config.backbone, config.data, build_backbone(config.backbone).feature_shape
    assert (backbone.image_size, data.stored_size, data.crop, backbone.frozen_layers, shape) == expected


def test_check_foretells_the_cache_of_a_named_encoder(phantom_manifest, tmp_path, monkeypatch, capsys):
    write_model(tmp_path / "model", colours=COLOURS | {"size": 96, "crop_size": 88})
    monkeypatch.setattr("cmas_jax.models.backbones.builtin._MOST_VALUES_FOR_READER", 64 * WIDTH)
    monkeypatch.setenv("CMAS_JAX_CACHE", str(tmp_path / "cache"))
    settings = {"backbone.weights": str(tmp_path / "model")}
    assert main(["check", str(phantom_manifest), "--json", "--config=best", *flags(settings)]) == 0
    foretold = json.loads(capsys.readouterr().out)["cache_bytes"]

    config = job.new_config("best", settings | {"data.path": str(phantom_manifest)})
    data, backbone = prepare(config.data, tmp_path / "cache"), build_backbone(config.backbone)
    features = FeatureCache.build(data, FrozenEncoder(backbone, backbone.initial_variables(), DataMesh()), tmp_path)
    assert features.shape == (64, WIDTH) and data.pixels(0).shape == (1, 88, 88)
    assert foretold["features"] == pytest.approx(sum(path.stat().st_size for path in features.folder.iterdir()), 0.05)
    # Each of TFDS's files is padded to whole blocks, which counts only in so small a set.
    stored = [path.stat().st_size for path in data.folder.glob("*.array_record*")]
    assert foretold["pixels"] <= sum(stored) <= 1.1 * foretold["pixels"] + len(stored) * 2**17


@pytest.mark.parametrize(
    ("colours", "normalised"),
    [
        (COLOURS, lambda grey: (grey - np.c_[COLOURS["image_mean"]]) / np.c_[COLOURS["image_std"]]),
        ({"do_normalize": False, "rescale_factor": 1 / 127.5}, lambda grey: np.tile(2 * grey, (3, 1))),
    ],
)
def test_the_first_layer_takes_in_the_models_own_normalisation(tmp_path, colours, normalised):
    tensors, grey = write_model(tmp_path / "model", colours=colours), np.random.default_rng(1).random(PATCH**2)
    backbone = backbone_of(tmp_path / "model", size=45)
    ours = backbone.initial_variables()["params"]["embedding"]["projection"]
    weight, bias = (tensors[f"embeddings.patch_embeddings.projection.{name}"] for name in ("weight", "bias"))
    wanted = weight.reshape(WIDTH, -1) @ normalised(grey).ravel() + bias
    np.testing.assert_allclose((2 * grey - 1) @ ours["kernel"] + ours["bias"], wanted, atol=1e-4)
    assert (backbone.config.image_size, backbone.feature_shape) == (40, (25, WIDTH))


def test_positions_are_resized_with_pytorchs_kernel():
    np.testing.assert_allclose(conversion._bicubic(5, 5), np.eye(5), atol=1e-12)
    np.testing.assert_allclose(conversion._bicubic(4, 2) * 32, [[16, 19, -3, 0], [0, -3, 19, 16]])


@pytest.mark.parametrize(
    ("name", "sizes", "colours", "cause"),
    [
        ("dinov2", {"model_type": "dinov2_with_registers"}, COLOURS, "not 'dinov2'"),
        ("dinov2", {"hidden_act": "relu"}, COLOURS, "hidden_act is 'relu'"),
        ("dinov2", {"patch_size": [8, 4]}, COLOURS, "patch_size"),
        ("dinov2", {"num_hidden_layers": 2}, COLOURS, "encoder.layer.1.* is missing"),
        ("dinov2", {"mlp_ratio": 4}, COLOURS, "has shape"),
        ("dinov2", {}, None, "preprocessor_config.json: no such file"),
        ("dinov2", {}, {"image_mean": 0.5}, "no usable image_mean and image_std"),
        ("vit_base", {"model_type": "vit"}, COLOURS, "Set config.backbone.name to 'vit'"),
    ],
)
def test_nothing_about_a_model_is_assumed(tmp_path, name, sizes, colours, cause):
    write_model(tmp_path / "model", sizes, colours)
    with pytest.raises(InputError, match=cause):
        backbone_of(tmp_path / "model", name).initial_variables()
