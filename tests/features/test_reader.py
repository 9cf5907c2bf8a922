"""A reader of synthetic features, in which a finding is a direction in a few regions."""

import numpy as np
import pytest

from cmas_jax.best.finder import Mentioned
from cmas_jax.best.reader import Reader
from cmas_jax.best.reader_fitting import FOLDS, classes_of, fit_projection, fit_reader, mentioned
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.data.study import Study
from cmas_jax.inference.seeing import peak_of
from cmas_jax.metrics.calibration import auroc
from cmas_jax.models.interface import Inputs
from cmas_jax.runs.tensors import read_tree, write_tree
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.places import PLACES

pytestmark = pytest.mark.xdist_group("reader")

PLACED, FAINT, NOISE, IN_PROFILE = range(4)
FITTED, SIDE = 480, 6


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    random, count = np.random.default_rng(0), FITTED + 320
    present, features = random.random((count, 4)) < 0.3, random.normal(size=(count, 2, SIDE, SIDE, 8))
    side, zone = np.zeros((2, count, 4), int)
    side[:, PLACED], zone[:, PLACED] = present[:, PLACED] * [random.choice(own, count) for own in ([1, 2], [1, 3])]
    for n in np.flatnonzero(present[:, PLACED]):  # the patient's left is the image's right
        features[n, 0, 1 if zone[n, PLACED] == 1 else 4, 4 if side[n, PLACED] == 1 else 1, 0] += 12
    features[:, 0, ..., 1] += 0.25 * present[:, FAINT, None, None]
    features[:, 1, ..., 2] += present[:, IN_PROFILE, None, None]
    features = features.reshape(count, 2, -1, 8).astype(np.float16)

    def read(rows, views=2):
        return Inputs(features[rows, :views], np.repeat(rows[:, None] >= 0, views, 1))

    said, rows = Mentioned(present, side, zone, np.zeros_like(present)), np.arange(FITTED)
    fitted = Mentioned(*(part[rows] for part in said))
    reader = fit_reader(read, rows, rows % (FOLDS + 1), fitted, [5, 0, 2, 3], fit_projection(read, rows))
    write_tree(file := tmp_path_factory.mktemp("reader") / "reader.safetensors", reader.to_arrays())
    reader = Reader.from_arrays(read_tree(file))
    looks = {views: reader.look(read(np.arange(FITTED, count), views)) for views in (1, 2)}
    return reader, looks, Mentioned(*(part[FITTED:] for part in said))


def test_a_finding_gets_the_patients_side_its_zone_and_a_peak_on_it(world):
    _, looks, said = world
    (seen, maps), rows = looks[2], np.flatnonzero(said.present[:, PLACED])
    for row in rows:
        left, upper = said.side[row, PLACED] == 1, said.zone[row, PLACED] == 1
        assert PLACES[seen.place[row, PLACED] - 1] == ("left" if left else "right", "upper" if upper else "lower")
        assert peak_of(maps[row, PLACED].reshape(SIDE, SIDE)) == [0.75 if left else 0.25, 0.25 if upper else 0.75]
    assert {PLACES[code - 1] for code in seen.place[:, FAINT]} == {(None, None)}


def test_what_it_cannot_detect_is_never_asserted(world):
    reader, looks, _ = world
    assert reader.decisions.detectable.tolist() == [True, True, False, True]
    observed = reader.inputs(looks[2][0], DecodeConfig(abnormal_bias=40.0), 6).observed
    assert observed.all(0).tolist() == [True, False, False, True, False, True] and not observed[:, 2].any()


def test_it_uses_every_view_and_stays_calibrated_with_one(world):
    _, looks, said = world
    one, two = (looks[views][0].probability for views in (1, 2))
    assert auroc(two[:, IN_PROFILE], said.present[:, IN_PROFILE]) > 0.9
    assert one[:, IN_PROFILE].max() < 0.6 and auroc(one[:, PLACED], said.present[:, PLACED]) > 0.99
    for chances in (one, two):
        np.testing.assert_allclose(chances.mean(0), said.present.mean(0), atol=0.08)


def test_the_dial_trades_recall_for_the_precision_that_it_names(world):
    reader, looks, said = world
    asserted = {target: reader.asserted(looks[2][0], DecodeConfig(precision=target)) for target in (0.5, 0.7, 0.9)}
    assert [said.present[own].mean() for own in asserted.values()] == pytest.approx(list(asserted), abs=0.08)
    found = [said.present[own].sum() for own in asserted.values()]
    assert found[0] >= found[1] > found[2]


def test_near_synonyms_are_one_class_and_tags_can_say_what_is_present():
    labeller = Labeller(Lexicon.load("", "en"))
    studies = [
        Study("a", "a", (), "Left basilar consolidation. Cardiomegaly.", "Right basilar pneumonia.", tags=()),
        Study("b", "b", (), "Consolidation.", tags=("Cardiomegaly/mild",)),
    ]
    assert classes_of(studies, labeller, "terms") == ["cardiomegaly", "consolidation"]
    said = mentioned(studies, ["cardiomegaly", "consolidation"], labeller, "terms")
    assert [part.astype(int).tolist() for part in said] == [
        [[1, 1], [0, 1]],
        [[0, 3], [0, 0]],
        [[0, 3], [0, 0]],
        [[1, 0], [0, 0]],
    ]
    assert classes_of(studies, labeller, "tags") == ["cardiomegaly"]
    assert mentioned(studies, ["cardiomegaly"], labeller, "tags").present.tolist() == [[False], [True]]
