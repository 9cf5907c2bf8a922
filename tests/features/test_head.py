import json
from types import SimpleNamespace

import numpy as np
import pytest

from cmas_jax.config.values import to_config
from cmas_jax.data.study import Study
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.head import Head, fit_head
from cmas_jax.inference.seeing import model_feature_shape
from cmas_jax.io.files import key_of
from cmas_jax.runs.run import Run
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import Vocabulary

COUNT, SHAPE = 90, (4, 6)
SIDES = np.array(["", "left", "right"] * 30)
CONFIG = to_config({"backbone.head_components": 8, "backbone.head_classes": 4})


def fitted(folder, hidden_text="", unlike_validation=""):
    """An effusion brightens one channel of one column, in features that are mostly common to all images."""
    random = np.random.default_rng(0)
    features = 20 + random.normal(0, 0.1, (COUNT, 2, *SHAPE))
    features[SIDES == "left", :, 1::2, 0] += 1
    features[SIDES == "right", :, 0::2, 0] += 1
    keys = [[key_of(json.dumps([n, view]).encode()) for view in range(1 + n % 2)] for n in range(COUNT)]
    frozen = FeatureCache(folder / "features" / "frozen", keys, SHAPE)
    frozen.filled(lambda images: np.array([features[image] for image in images]))
    splits = ["train"] * 60 + ["validation"] * 15 + ["test"] * 15
    texts = [f"There is a {side} effusion." if side else "Normal." for side in SIDES[:75]] + [hidden_text] * 15
    texts[:60] = [f"{text} {unlike_validation * bool(side)}" for text, side in zip(texts[:60], SIDES, strict=False)]
    return head_of(folder, frozen, texts, splits), frozen


def head_of(folder, frozen, texts, splits):
    studies = [Study(str(n), str(n), (), texts[n], split=splits[n]) for n in range(len(texts))]
    run = Run(folder / "run", CONFIG, Vocabulary(), Lexicon.load("", "en"), {}, "", True)
    fit_head(run, SimpleNamespace(studies=studies), frozen, None, folder)
    return Head.of(run)


@pytest.fixture(scope="module")
def head_and_features(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("head"))


def test_the_verdicts_tell_the_finding_and_its_side_in_unseen_studies(head_and_features):
    head, frozen = head_and_features
    features = head(frozen.read(np.arange(75, COUNT))).features
    assert features.shape[2:] == model_feature_shape(CONFIG.backbone, SHAPE)
    effusion, left, right, unused = features[:, 0, 0, 8:12].T
    assert ((effusion > 3) == (SIDES[75:] != "")).all()
    assert ((left > 3) == (SIDES[75:] == "left")).all() and ((right > 3) == (SIDES[75:] == "right")).all()
    assert not unused.any()
    assert abs(features[:, 0, :, :6].mean()) < 0.2


def test_each_region_knows_its_place_and_view_and_an_absent_view_is_zero(head_and_features):
    head, frozen = head_and_features
    features = head(frozen.read(np.array([0, 1]))).features
    assert len(np.unique(features[1, :, :, -3:].reshape(-1, 3), axis=0)) == 2 * SHAPE[0]
    assert not features[0, 1].any()


def test_the_cache_gives_what_prediction_computes(head_and_features):
    head, frozen = head_and_features
    studies = np.array([7, 2, -1, 89])
    np.testing.assert_allclose(
        head.cached(frozen).read(studies).features, head(frozen.read(studies)).features, atol=5e-3
    )


def test_a_writer_is_taught_with_the_reports_own_findings_and_with_nothing_else_changed(head_and_features):
    head, frozen = head_and_features
    inputs = head(frozen.read(np.array([0, 1, -1])))
    texts = ["There is a right effusion.", "No effusion.", "There is a left effusion."]  # not what the images show
    studies = [Study("1", "1", (), impression=text) for text in texts]
    taught = head.taught(inputs, studies, Labeller(Lexicon.load("", "en"))).features
    assert head.classes == ["effusion", "effusion/left", "effusion/right"]
    assert (taught[0, 0, :, 8:12] == [6, 0, 6, 0]).all() and not taught[1, ..., 8:12].any()
    assert not taught[0, 1].any() and not taught[2].any()
    np.testing.assert_array_equal(*(np.delete(own, slice(8, 12), -1) for own in (taught, inputs.features)))
    assert inputs.features[1, 0, 0, 8] > 3


def test_a_finding_that_no_validation_study_has_is_not_asserted_of_them(tmp_path):
    head, frozen = fitted(tmp_path, unlike_validation="Cardiomegaly.")
    verdicts = head(frozen.read(np.arange(60, 75))).features[:, 0, 0, 8:12]
    assert verdicts[:, head.classes.index("cardiomegaly")].max() < 3 < verdicts[:, head.classes.index("effusion")].max()


def noise(folder, count):
    keys = [[key_of(str(n).encode())] for n in range(count)]
    frozen = FeatureCache(folder / "features" / "frozen", keys, SHAPE)
    return frozen.filled(lambda images: np.random.default_rng(0).normal(size=(len(images), *SHAPE)))


def test_few_normal_studies_get_a_finding_even_from_images_that_show_nothing(tmp_path):
    terms, frozen = np.array(["Cardiomegaly.", "Emphysema.", "Scoliosis.", "Atelectasis."]), noise(tmp_path, 600)
    present = np.random.default_rng(1).random((600, 4)) < 0.25
    texts = [" ".join(terms[own]) or "Normal." for own in present]
    head = head_of(tmp_path, frozen, texts, ["train", "validation", "test"] * 200)
    asserted = (head(frozen.read(np.arange(2, 600, 3))).features[:, 0, 0, 8:12] > 3).any(1)
    assert 0.05 < asserted[~present[2::3].any(1)].mean() < 0.25  # each finding at its own rate would give two in three


def test_an_archive_with_no_normal_study_has_no_gate(tmp_path):
    frozen = noise(tmp_path, 40)
    head = head_of(tmp_path, frozen, ["Cardiomegaly."] * 40, ["train", "validation"] * 20)
    assert (head(frozen.read(np.arange(40))).features[:, 0, 0, 8] > 3).all()


def test_the_test_split_has_no_say(head_and_features, tmp_path):
    for ours, other in zip(head_and_features[0], fitted(tmp_path, "Cardiomegaly.")[0], strict=True):
        np.testing.assert_array_equal(ours, other)
