"""A reader of synthetic features, in which a finding is a direction in a few regions."""

from dataclasses import replace

import numpy as np
import pytest
from etils import epath

from cmas_jax.best.finder import Mentioned
from cmas_jax.best.reader import Reader
from cmas_jax.best.reader_fitting import classes_of, mentioned
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.data.study import Study
from cmas_jax.features.probe import Probe
from cmas_jax.inference.seeing import peak_of
from cmas_jax.metrics.calibration import auroc, calibration_scores
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.tensors import read_tree, write_tree
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.places import PLACES, SIDES
from cmas_jax.training.reader import FOLDS, ReaderJob, ReaderStudies, adapt_reader, fit_reader

pytestmark = pytest.mark.xdist_group("reader")

PLACED, FAINT, NOISE, IN_PROFILE = range(4)
FITTED, SIDE, WORD = 480, 6, 9


def studies_of(read, said, **changes):
    folds, nothing = np.arange(len(said.present)) % (FOLDS + 1) - 1, np.zeros(said.present.shape, np.float32)
    return replace(ReaderStudies(read, said, folds, nothing, nothing.any(0)), **changes)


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

    said, rows = Mentioned(present, side, zone, np.zeros_like(present), np.ones_like(present)), np.arange(FITTED)
    studies = studies_of(read, Mentioned(*(part[rows] for part in said)))
    reader = fit_reader(studies, [5, 0, 2, 3], ReaderJob(DataMesh(), epath.Path(tmp_path_factory.mktemp("fit"))))
    write_tree(file := tmp_path_factory.mktemp("reader") / "reader.safetensors", reader.to_arrays())
    reader = Reader.from_arrays(read_tree(file))
    weighed = {views: reader.weigh(read(np.arange(FITTED, count), views)) for views in (1, 2)}
    looks = {views: (reader.judge(evidence), maps) for views, (evidence, maps) in weighed.items()}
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
    asserted = reader.asserted(looks[2][0], DecodeConfig(abnormal_bias=40.0))
    assert asserted.all(0).tolist() == [True, True, False, True] and not asserted[:, 2].any()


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
        [[1, 1], [1, 1]],
    ]
    assert classes_of(studies, labeller, "tags") == ["cardiomegaly"]
    assert mentioned(studies, ["cardiomegaly"], labeller, "tags").present.tolist() == [[False], [True]]


def planted(count, seed, rate=0.3, shift=0.0, channel=0):
    """Three findings, each a direction over the whole first view. `shift` is another hospital's look."""
    random = np.random.default_rng(seed)
    present, features = random.random((count, 3)) < rate, random.normal(size=(count, 1, 16, 8))
    features[..., [channel, 1, 2]] += 0.4 * present[:, None, None] + shift
    nowhere = np.zeros(present.shape, int)

    def read(rows):
        return Inputs(features[rows].astype(np.float16), rows[:, None] >= 0)

    return read, Mentioned(present, nowhere, nowhere, nowhere > 0, np.ones_like(present))


def job_in(folder):
    return ReaderJob(DataMesh(), epath.Path(folder))


def chances_of(reader, read, count=600):
    inputs = read(np.arange(count))
    return reader.judge(reader.weigh(inputs)[0], inputs.indication).probability


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """Half of its studies do not label the second finding, and its third finding is named by the indication too."""
    read, said = planted(600, 0)
    known = said.known.copy()
    known[::2, 1] = False
    said = said._replace(present=said.present & known, known=known)
    studies = studies_of(with_words(read, said.present[:, 2]), said, words=WORD + 1)
    return fit_reader(studies, [0, 1, 2], job_in(tmp_path_factory.mktemp("parent")))


def with_words(read, named):
    return lambda rows: read(rows)._replace(indication=np.where(named[rows, None], WORD, 0))


def test_a_finding_that_a_source_does_not_label_is_not_taken_for_absent(parent):
    read, said = planted(600, 1)
    assert chances_of(parent, read)[:, 1].mean() == pytest.approx(said.present[:, 1].mean(), abs=0.06)


def test_the_indication_moves_the_finding_that_it_speaks_of(parent):
    read, _ = planted(600, 1)
    silent, named = (chances_of(parent, with_words(read, np.full(600, own))).mean(0) for own in (False, True))
    assert named[2] > silent[2] + 0.2 and named[0] == pytest.approx(silent[0], abs=0.08)


def test_a_study_gets_a_calibrated_probability_of_any_finding(parent):
    read, said = planted(600, 1)
    inputs = with_words(read, said.present[:, 2])(np.arange(600))
    abnormal, wanted = parent.judge(parent.weigh(inputs)[0], inputs.indication).abnormal, said.present.any(1)
    assert calibration_scores(abnormal, wanted)["calibration_error"] < 0.06 and auroc(abnormal, wanted) > 0.8


def test_fifty_local_studies_recalibrate_what_they_label_and_leave_the_rest(parent, tmp_path):
    (read, said), (others, wanted) = (planted(count, count, 0.15, shift=0.4) for count in (50, 600))
    said = said._replace(known=said.known & [True, True, False], present=said.present & [True, True, False])
    child = adapt_reader(parent, studies_of(read, said), job_in(tmp_path))
    before, after = (chances_of(own, others) for own in (parent, child))
    errors = [calibration_scores(own[:, 0], wanted.present[:, 0])["calibration_error"] for own in (before, after)]
    assert errors[1] < errors[0] / 2
    np.testing.assert_allclose(after[:, 2], before[:, 2], atol=1e-5)
    assert auroc(after[:, 0], wanted.present[:, 0]) == pytest.approx(auroc(before[:, 0], wanted.present[:, 0]))


def test_labels_for_a_few_findings_do_not_teach_it_that_the_other_studies_are_normal(parent, tmp_path):
    read, said = planted(50, 50, 0.15, shift=0.4)
    labelled = said._replace(known=said.known & [True, False, False], present=said.present & [True, False, False])
    by_labels, by_reports = (adapt_reader(parent, studies_of(read, own), job_in(tmp_path)) for own in (labelled, said))
    assert np.array_equal(by_labels.decisions.abnormal, parent.decisions.abnormal)
    assert not np.allclose(by_reports.decisions.abnormal, parent.decisions.abnormal)


def test_more_local_studies_also_teach_it_and_what_it_knew_stays(parent, tmp_path):
    (read, said), (others, wanted) = (planted(count, count, channel=5) for count in (400, 600))
    child = adapt_reader(parent, studies_of(read, said), job_in(tmp_path))
    before, after = ([*map(auroc, chances_of(own, others).T, wanted.present.T)] for own in (parent, child))
    assert before[0] < 0.6 < 0.75 < after[0] and after[1] > before[1] - 0.03


def test_a_finding_on_both_sides_is_called_bilateral(tmp_path):
    random, count = np.random.default_rng(0), 600
    side, features = random.integers(4, size=(count, 1)), random.normal(size=(count, 1, 4, 4, 8))
    features[:, 0, 2, 3, 0] += 8 * np.isin(side[:, 0], (1, 3))
    features[:, 0, 2, 0, 0] += 8 * np.isin(side[:, 0], (2, 3))

    def read(rows):
        return Inputs(features[rows].reshape(-1, 1, 16, 8).astype(np.float16), rows[:, None] >= 0)

    said = Mentioned(*(part[:400] for part in (side > 0, side, 0 * side, side < 0, side >= 0)))
    reader, rows = fit_reader(studies_of(read, said), [0], job_in(tmp_path)), 400 + np.flatnonzero(side[400:])
    named = [SIDES.index(PLACES[code - 1][0]) for code in reader.judge(reader.weigh(read(rows))[0]).place[:, 0]]
    assert np.mean(named == side[rows, 0]) > 0.8


def test_streaming_gives_the_probe_that_all_studies_at_once_give():
    random = np.random.default_rng(0)
    vectors = (random.normal(size=(400, 6)) + 50).astype(np.float32)
    vectors[100:300] = np.tile(vectors[:100], (2, 1))[
        random.permutation(200)
    ]  # so that the first part's scale is all's
    targets = vectors[:, :2] + random.normal(size=(400, 2)) > 50
    validation, parts = (
        (vectors[300:], targets[300:]),
        [(vectors[n : n + 50], targets[n : n + 50]) for n in range(100, 300, 50)],
    )
    whole = Probe.fit(vectors[:300], targets[:300], *validation)
    streamed = Probe.fit(vectors[:100], targets[:100], *validation, parts)
    np.testing.assert_allclose(streamed.weights, whole.weights, atol=1e-3)
    assert streamed.cut == pytest.approx(whole.cut, abs=0.01)
