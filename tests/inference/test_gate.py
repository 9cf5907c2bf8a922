import csv
import shutil

import numpy as np
import pydicom
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps

import cmas_jax
from cmas_jax.cli import main
from cmas_jax.config.schema import DataConfig
from cmas_jax.data.phantoms import choose_findings, draw_chest, write_phantoms
from cmas_jax.data.prepared import prepare
from cmas_jax.data.study import Study
from cmas_jax.features.views import Verdict, ViewFinder, in_order
from cmas_jax.inference.studies import RefusedError, Studies
from cmas_jax.pipeline.stages import evaluate_on
from tests.jobs import TINY, train


def frontal(seed, size=64):
    random = np.random.default_rng([99, seed])
    return draw_chest(choose_findings(random), size, random)


def lateral(seed):
    """A trunk, with one dark lung between the heart in front and the spine behind."""
    random = np.random.default_rng(seed)
    image = Image.new("L", (64, 64), 10)
    draw = ImageDraw.Draw(image)
    for box, grey in (((6, -9, 60, 90), 150), ((12, 8, 50, 56), 60), ((8, 34, 32, 60), 170), ((46, -40, 55, 99), 220)):
        draw.ellipse((box + random.integers(-3, 4, 4)).tolist(), grey)
    noisy = np.asarray(image.filter(ImageFilter.GaussianBlur(1.5))) + random.normal(0, 3, (64, 64))
    return noisy.clip(0, 255).astype(np.uint8)


def two_ellipses():
    image = Image.new("L", (64, 64))
    for left in (8, 36):
        ImageDraw.Draw(image).ellipse((left, 10, left + 20, 54), 255)
    return np.asarray(image)


def texts(reports):
    return [(report["findings"], report["impression"], report["sentences"]) for report in reports]


@pytest.fixture(scope="module")
def two_view_run(tmp_path_factory):
    """Its archive names no views, and lists a study's laterals first half the time. Some studies have three images."""
    folder = tmp_path_factory.mktemp("two_views")
    with write_phantoms(folder, 60, 0, "en", 64).open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for number, row in enumerate(rows):
        names = [f"images/side{number}-{copy}.png" for copy in range(1 + (number % 3 == 0))]
        for copy, name in enumerate(names):
            Image.fromarray(lateral(2 * number + copy)).save(folder / name)
        row["images"] = "|".join([*names, row["images"]][:: 1 if number % 2 else -1])
    with (folder / "studies.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [name for name in rows[0] if name != "view"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    tiny = {name: value for name, value in TINY.items() if name != "data.phantoms"}
    settings = {"data.path": folder / "studies.csv", "model.sections": "findings", "train.epochs": 2}
    assert train(folder / "run", settings, "il:phantoms", tiny) == 0
    return cmas_jax.load(folder / "run")


def test_training_and_scoring_put_the_frontal_first_and_prediction_agrees(two_view_run, tmp_path):
    run = two_view_run.run
    listed = {study.id: study.images for study in prepare(run.config.data, tmp_path).studies}
    evaluation = evaluate_on(run, run.config.data, "test")
    assert any(len(listed[study.id]) == 3 and "side" in listed[study.id][1] for study in evaluation.studies)
    assert all(study.views == ("frontal", "lateral") and "phantom" in study.images[0] for study in evaluation.studies)
    with (run.folder / "predictions.csv").open(encoding="utf-8-sig") as file:
        scored = [row["findings"] for row in csv.DictReader(file)]
    reports = [two_view_run.generate({s.id: listed[s.id][::step] for s in evaluation.studies}) for step in (1, -1)]
    assert texts(reports[0]) == texts(reports[1]) and [report["findings"] for report in reports[0]] == scored
    assert [tuple(report["images"]) for report in reports[1]] == [study.images for study in evaluation.studies]


def test_a_lateral_alone_gets_no_report_whichever_way_it_faces(two_view_run, predictor):
    with pytest.raises(RefusedError, match=r"images\[0\]: is a lateral view"):
        two_view_run.generate(lateral(500))
    assert ViewFinder.of(two_view_run.run).judge(lateral(501)[:, ::-1])[1:] == ("lateral", "")
    with pytest.raises(RefusedError):  # this model has seen none
        predictor.generate(lateral(500))


def test_a_view_that_the_header_calls_lateral_gets_no_report(predictor, tmp_path, write_dicom):
    write_dicom(tmp_path / "IM1", "1.2", "LL", 0)
    with pytest.raises(RefusedError, match="IM1: is a lateral view"):
        predictor.generate(tmp_path)


def test_a_lateral_that_its_archive_names_is_read_even_if_it_is_unfamiliar(predictor, images, tmp_path):
    Image.fromarray(lateral(0)).save(side := str(tmp_path / "side.png"))
    named, unnamed = predictor.generate([Study("1", "", (side, images[0]), views=("LL", "PA")), [side, images[0]]])
    assert named["images"] == [images[0], side] and "is unlike" in named["warnings"][0]
    assert unnamed["images"] == [images[0]]


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((64, 64), np.uint8), "is blank"),
        (255 - frontal(0), "looks inverted"),
        (np.rot90(frontal(0)), "looks sideways"),
        (frontal(0)[::-1, ::-1], "looks sideways or upside down"),
        (two_ellipses(), "is unlike the chest X-rays"),
        (np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8), "is unlike the chest X-rays"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_upright_chest_is_refused_by_name_unless_that_is_overridden(predictor, image, cause):
    given = {"good": frontal(1), "bad": image}
    with pytest.raises(RefusedError, match=rf"images\['bad'\]: {cause}"):
        predictor.generate(given)
    assert [report["id"] for report in predictor.generate(given, skip_bad=True)] == ["good"]
    good, bad = predictor.generate(given, any_image=True)
    assert not good["warnings"] and bad["findings"] and cause in bad["warnings"][0]
    (beside,) = predictor.generate([[image, frontal(1)]])
    assert texts([beside]) == texts([good]) and beside["left_out"] == {"images[0][0]": "unknown"}


def test_unseen_chests_pass_at_any_size(predictor):
    chests = [frontal(seed, size) for seed in range(8) for size in (64, 96, 256)]
    assert [report["views"] for report in predictor.generate(chests)] == [["frontal"]] * len(chests)


def test_the_command_refuses_counts_and_overrides(predictor, trained_run, images, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("cmas_jax.cli.predict.load", lambda run: predictor)
    for image in images[:9]:  # more than a batch comes before it
        shutil.copy(image, tmp_path)
    Image.new("L", (64, 64)).save(tmp_path / "zero.png")
    for flags, code, reports in (([], 2, 0), (["--skip-bad"], 0, 9), (["--any-image"], 0, 10)):
        assert main(["predict", str(trained_run), str(tmp_path), *flags]) == code
        out, err = capsys.readouterr()
        assert out.count("Findings:") == reports and "zero.png: is blank" in err


def test_borders_change_no_report(predictor):
    plain = Image.fromarray(frontal(2, 96))
    framed = [ImageOps.expand(plain, border, grey) for border, grey in (((37, 0), 0), ((0, 20), 255), (24, 128))]
    first, *others = predictor.generate([plain, *framed])
    assert texts(others) == texts([first]) * 3
    assert others[2]["crops"] == [[0.1667, 0.1667, 0.8333, 0.8333]]


def test_a_peak_points_into_the_callers_image(trained_best):
    plain = Image.fromarray(frontal(2))
    alone, shifted = cmas_jax.load(trained_best).generate([plain, ImageOps.expand(plain, (64, 0, 0, 0))])
    peaks = np.array([[one["peak"] for one in report["observations"]] for report in (alone, shifted)])
    np.testing.assert_allclose(peaks[1], peaks[0] * (0.5, 1) + (0.5, 0), atol=1e-3)


def test_a_second_frontal_is_queried_and_a_surplus_one_is_named(predictor):
    (report,) = predictor.generate([[frontal(seed) for seed in range(3)]])
    (surplus,) = report["left_out"]
    assert f"{surplus}: left out, as the run's data.max_views is 2." in report["warnings"]
    assert "Are they of one patient" in report["warnings"][-1]


def test_a_patients_cd_is_one_study(tmp_path, images, write_dicom):
    files = [write_dicom(tmp_path / f"cd/PT0/SE{n}/IM0", "1.2", view, n) for n, view in enumerate(("LL", "PA"))]
    (tmp_path / "cd/DICOMDIR").write_text("an index")
    (tmp_path / "cd/viewer").mkdir()
    shutil.copy(images[0], tmp_path / "cd/viewer/THUMB1.JPG")
    own = shutil.copy(images[0], str(tmp_path / "beside.png"))
    found = Studies(tmp_path, DataConfig()).studies
    assert [[image.name for image in study.images] for study in found] == [[own], files]


def test_derived_images_give_way_to_the_originals(tmp_path, write_dicom):
    kinds = [r"DERIVED\PRIMARY\\BONE", r"DERIVED\PRIMARY\\SOFT_TISSUE", r"DERIVED\PRIMARY", r"ORIGINAL\PRIMARY"]
    for number, (kind, view) in enumerate([*((kind, "PA") for kind in kinds), (kinds[2], "LL")]):
        dataset = pydicom.dcmread(path := write_dicom(tmp_path / f"IM{number}", "1.2", view, number))
        dataset.ImageType = kind
        dataset.save_as(path)
    (study,) = Studies(tmp_path, DataConfig()).studies
    assert [image.name[-3:] for image in study.images] == ["IM3", "IM4"] and len(study.unfit) == 3


def test_the_clearest_frontal_and_lateral_come_before_the_others():
    views = ["unknown", "lateral", "frontal", "frontal", "lateral"]
    assert in_order(list(map(Verdict, [0.9, -0.2, 0.4, 0.5, -0.4], views))) == [3, 4, 2, 1, 0]


def test_a_model_of_laterals_needs_no_frontal():
    finder = ViewFinder.fit([lateral(seed) for seed in range(20)], ["LL"] * 20)
    assert not finder.needs_frontal and finder.judge(lateral(50))[1:] == ("lateral", "")


def test_too_few_images_to_learn_from_refuse_only_a_blank():
    finder = ViewFinder.fit([frontal(0)] * 30, ["PA"] * 30)
    assert [finder.judge(image).fault for image in (frontal(1), 0 * frontal(1))] == ["", "is blank"]
