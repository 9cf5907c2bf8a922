"""Against Hugging Face's transformers, with the real weights. Needs a download, and a Python that has PyTorch."""

import os
import subprocess

import jax
import numpy as np
import pytest

from cmas_jax.config.schema import BackboneConfig
from cmas_jax.data.phantoms import draw_chest
from cmas_jax.models.backbones.backbone import build_backbone
from cmas_jax.pipeline.job import planned

PYTHON = os.environ.get("CMAS_JAX_TEST_REFERENCE_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="CMAS_JAX_TEST_REFERENCE_PYTHON is not set")

REFERENCE = """
import sys, numpy as np, torch, transformers
grey = torch.from_numpy(np.load(sys.argv[1]))[:, None].repeat(1, 3, 1, 1) / 255
mean, deviation = (torch.tensor(x)[:, None, None] for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
with torch.no_grad():
    resnet = transformers.ResNetModel.from_pretrained("microsoft/resnet-50").eval()((grey - mean) / deviation)
    vit = transformers.ViTModel.from_pretrained("google/vit-base-patch16-224", add_pooling_layer=False).eval()
    vit = vit(2 * grey - 1, output_hidden_states=True)
np.savez(
    sys.argv[2],
    resnet50_0=resnet.last_hidden_state.flatten(2).transpose(1, 2),
    vit_base_5=vit.hidden_states[5][:, 1:],
    vit_base_12=vit.last_hidden_state[:, 1:],
)
"""


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("reference"), np.random.default_rng(0)
    pixels = np.stack([draw_chest({}, 224, random), random.integers(0, 256, (224, 224), np.uint8)])
    np.save(folder / "pixels.npy", pixels)
    subprocess.run([PYTHON, "-c", REFERENCE, folder / "pixels.npy", folder / "outputs.npz"], check=True)
    return pixels, np.load(folder / "outputs.npz")


@pytest.mark.parametrize(("name", "frozen_layers"), [("resnet50", 0), ("vit_base", 5), ("vit_base", 12)])
def test_features_match_transformers(reference, name, frozen_layers):
    pixels, outputs = reference
    backbone = build_backbone(BackboneConfig(name, frozen_layers=frozen_layers))
    with jax.default_matmul_precision("highest"):
        features = jax.jit(backbone.features)(backbone.initial_variables(), pixels)
    expected = outputs[f"{name}_{frozen_layers}"]
    print(f"{name}, {frozen_layers}: largest difference {np.abs(features - expected).max():.1e}")
    np.testing.assert_allclose(features, expected, atol=1e-3, rtol=0)


def test_timms_names_give_the_same_weights():
    """The two repositories hold one checkpoint."""
    ours, timm = (build_backbone(BackboneConfig(weights=name)) for name in ("imagenet", "timm/resnet50.a1_in1k"))
    jax.tree.map(np.testing.assert_array_equal, ours.initial_variables(), timm.initial_variables())


TRANSFORMERS = """
import sys, numpy as np, torch, transformers as t
folder = sys.argv[1]
torch.manual_seed(0)
small = dict(hidden_size=24, num_attention_heads=4, num_hidden_layers=2, patch_size=32, layer_norm_eps=1e-3)
models = {
    "gated": t.Dinov2Model(t.Dinov2Config(**small, use_swiglu_ffn=True, qkv_bias=False)),
    "plain": t.ViTModel(t.ViTConfig(**small, intermediate_size=40)),
}
for name, model in models.items():
    for weight in model.parameters():
        weight.data.normal_(0, 0.2)
    model.save_pretrained(f"{folder}/{name}")
models["small"] = t.AutoModel.from_pretrained("facebook/dinov2-small")
mean, deviation = (torch.tensor(x)[:, None, None] for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
for size in (224, 448):
    grey = torch.from_numpy(np.load(f"{folder}/{size}.npy"))[:, None].repeat(1, 3, 1, 1) / 255
    for name, model in models.items():
        resizing = {"interpolate_pos_encoding": True} if name == "plain" else {}
        with torch.no_grad():
            outputs = model.eval()((grey - mean) / deviation, **resizing)
        np.save(f"{folder}/{name}-{size}.npy", outputs.last_hidden_state[:, 1:])
"""


@pytest.fixture(scope="module")
def transformers_folder(tmp_path_factory):
    """It also holds two small random models, as PyTorch saves them."""
    folder, random = tmp_path_factory.mktemp("transformers"), np.random.default_rng(0)
    for size in (224, 448):
        np.save(folder / f"{size}.npy", [draw_chest({}, size, random), random.integers(0, 256, (size, size), np.uint8)])
    subprocess.run([PYTHON, "-c", TRANSFORMERS, folder], check=True)
    colours = '{"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}'
    for name in ("gated", "plain"):
        (folder / name / "preprocessor_config.json").write_text(colours)
    return folder


@pytest.mark.parametrize("size", [224, 448])
@pytest.mark.parametrize(("name", "model"), [("dinov2", "small"), ("dinov2", "gated"), ("vit", "plain")])
def test_frozen_transformers_match_at_any_size(transformers_folder, name, model, size):
    weights = "imagenet" if model == "small" else str(transformers_folder / model)
    settings = {"backbone.name": name, "backbone.weights": weights, "backbone.image_size": size}
    with planned("il", transformers_folder / "run", settings) as (config, _):
        backbone = build_backbone(config.backbone)
    features = jax.jit(backbone.features)(backbone.initial_variables(), np.load(transformers_folder / f"{size}.npy"))
    expected = np.load(transformers_folder / f"{model}-{size}.npy")
    print(f"{config.backbone}, {config.backbone.options}: largest difference {np.abs(features - expected).max():.1e}")
    np.testing.assert_allclose(features, expected, atol=1e-3, rtol=0)
