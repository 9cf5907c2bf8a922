import functools

import flax.linen as nn
import huggingface_hub
import jax
import numpy as np
import pytest
import scipy.ndimage
from safetensors.numpy import save_file

from cmas_jax.config.schema import BackboneConfig
from cmas_jax.errors import InputError
from cmas_jax.models.backbones import weights
from cmas_jax.models.backbones.backbone import Backbone, _interpolated, build_backbone, to_images
from cmas_jax.models.backbones.convolution import convolve, max_pool
from cmas_jax.models.backbones.vit import FrozenVit, VitSize

TINY = build_backbone(BackboneConfig("tiny", "random", 32))
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 32, 32), np.uint8)


@pytest.mark.parametrize(("side", "size", "stride"), [(7, 3, 1), (8, 3, 1), (1, 3, 1), (7, 1, 2), (7, 3, 2), (8, 7, 2)])
def test_fast_convolutions_and_their_gradients_equal_the_plain_one(side, size, stride):
    random = np.random.default_rng(1)
    x, kernel = random.normal(size=(2, side, side, 3)), random.normal(size=(size, size, 3, 4))
    plain = nn.Conv(4, (size, size), stride, padding=size // 2, use_bias=False)

    def with_gradients(function):
        result, pull_back = jax.vjp(function, x.astype(np.float32), kernel.astype(np.float32))
        return result, pull_back(jax.numpy.sin(np.arange(result.size, dtype=np.float32)).reshape(result.shape))

    functions = functools.partial(convolve, stride=stride), lambda x, k: plain.apply({"params": {"kernel": k}}, x)
    ours, theirs = (jax.jit(with_gradients, static_argnums=0)(function) for function in functions)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, theirs)


@pytest.mark.parametrize("side", [6, 7])
def test_pooling_equals_flax(side):
    x = np.random.default_rng(1).random((1, side, side, 2), np.float32)
    np.testing.assert_array_equal(jax.jit(max_pool)(x), nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))))


@pytest.mark.parametrize(("name", "size", "shape"), [("resnet50", 100, (16, 2048)), ("vit_base", 64, (16, 256))])
def test_feature_shape_is_what_comes_out(name, size, shape):
    backbone = build_backbone(BackboneConfig(name, image_size=size), "bfloat16")
    assert backbone.feature_shape == shape
    assert jax.eval_shape(backbone.features, backbone.template(), PIXELS).shape == (2, *shape)


def test_a_vit_with_no_frozen_layer_gives_grey_patches_and_a_thumbnail():
    backbone = Backbone(BackboneConfig("vit_base", "random", 32), FrozenVit(0, VitSize(8, 2, 1)))
    cached = np.asarray(jax.jit(backbone.features)(backbone.initial_variables(), PIXELS), np.float16)
    np.testing.assert_array_equal(np.rint(255 * cached[1, 1].astype(float)), PIXELS[1, :16, 16:].ravel())
    thumbnails = PIXELS.reshape(2, 2, 16, 2, 16).mean((2, 4)).reshape(2, 4) / 255
    np.testing.assert_allclose(backbone.describe(cached), thumbnails, atol=1e-3)
    with pytest.raises(InputError, match="vit_base backbone is not tuned"):
        backbone.split(backbone.template(), 2)


def test_augmentation_follows_each_images_key_and_never_flips():
    pixels = np.zeros((20, 48, 48), np.uint8)
    pixels[:, :, :20] = 200
    keys, augment = jax.random.split(jax.random.key(0), 20), jax.jit(to_images, static_argnums=1)
    images = np.asarray(augment(pixels, 32, keys))
    assert (images[:, :, :8].min((1, 2)) > 0.6).all() and (images[:, :, 20:].max((1, 2)) < 0.2).all()
    assert len(np.unique(images, axis=0)) == 20
    np.testing.assert_allclose(augment(pixels, 32, keys[::-1]), images[::-1], atol=1e-6)


def test_only_the_top_stages_are_tuned_and_never_the_statistics():
    backbone = build_backbone(BackboneConfig("resnet50", image_size=100), "bfloat16")
    variables = backbone.template()
    trainable, frozen = backbone.split(variables, 2)
    assert sorted(trainable) == ["stage3", "stage4"]
    assert backbone.merge(trainable, frozen) == variables
    everything, frozen = backbone.split(variables, 5)
    assert sum(leaf.size for leaf in jax.tree.leaves(everything)) == 23_508_032  # ResNet-50 without its classifier
    assert frozen == {"params": {}, "constants": variables["constants"]}


def test_every_stage_of_the_tiny_backbone_gets_a_gradient():
    trainable, frozen = TINY.split(TINY.initial_variables(), 5)
    gradient = jax.jit(jax.grad(lambda top: TINY.features(TINY.merge(top, frozen), PIXELS).sum()))(trainable)
    assert [np.any(np.asarray(stage["kernel"])) for stage in gradient.values()] == [True] * 5


def test_weights_come_from_a_file_its_folder_or_the_hubs_cache(tmp_path, monkeypatch):
    path = tmp_path / "mine.safetensors"
    save_file({"weight": np.float16([1, 2])}, path)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: str(path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("downloaded"))
    for source in (path, tmp_path, "someone/model"):
        np.testing.assert_array_equal(weights.read_tensors(str(source))["weight"], np.float32([1, 2]), strict=True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("./absent/folder", "no such file or folder"),
        ("absent/model.safetensors", "no such file or folder"),
        ("empty", "holds 0 .safetensors files"),
        ("broken.safetensors", "not a readable safetensors file"),
        ("other.safetensors", "not the weights of a resnet50, as the tensor .* is missing"),
        ("imagenet", r"microsoft/resnet-50: .* could not be downloaded .*\(no route\)"),
    ],
)
def test_bad_weights_are_explained(tmp_path, monkeypatch, capsys, source, message):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.safetensors").write_text("<html>Not found</html>")
    save_file({"weight": np.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match=message):
        build_backbone(BackboneConfig("resnet50", source)).initial_variables()
    assert ("Downloading" in capsys.readouterr().err) == (source == "imagenet")


@pytest.mark.parametrize("config", [BackboneConfig("tiny"), BackboneConfig("vit_base", image_size=100)])
def test_impossible_settings_are_refused(config):
    with pytest.raises(InputError, match=r"config\.backbone"):
        build_backbone(config)


def test_a_transformer_in_bfloat16_gives_nearly_the_same_features_in_batches_of_any_size():
    options = (("dinov2.heads", 2), ("dinov2.hidden", 64), ("dinov2.layers", 2), ("dinov2.width", 32))
    exact, rounded = (
        build_backbone(BackboneConfig("dinov2", "random", 56, bfloat16=own, options=options)) for own in (False, True)
    )
    variables, pixels = exact.initial_variables(), np.random.default_rng(0).integers(0, 256, (3, 56, 56), np.uint8)
    wanted, found, alone = (
        jax.jit(backbone.features)(variables, own)
        for backbone, own in ((exact, pixels), (rounded, pixels), (rounded, pixels[:1]))
    )
    assert 0 < np.abs(found - wanted).max() < 0.02
    np.testing.assert_allclose(alone, found[:1], atol=0.005)


def test_augmenting_interpolates_as_scipy_does():
    random = np.random.default_rng(0)
    image, places = random.random((9, 9), np.float32), random.uniform(-2, 11, (2, 9, 9)).astype(np.float32)
    wanted = scipy.ndimage.map_coordinates(image, places, order=1, mode="nearest")
    np.testing.assert_allclose(_interpolated(jax.numpy.asarray(image), places), wanted, atol=1e-6)
