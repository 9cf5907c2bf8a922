"""Trying an image, in headless Chromium."""

import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from scipy.special import logit

import cmas_jax
from cmas_jax.inference.predictor import Predictor
from cmas_jax.metrics.calibration import PRECISIONS
from cmas_jax.pages.review import trial
from cmas_jax.runs.run import Run

ANSWERED = "document.querySelector('#trial').ariaBusy === 'false'"
DIAL = "document.querySelector('#dial').valueAsNumber"


@pytest.fixture(scope="module")
def best(tmp_path_factory):
    """A stored run with a reader, which saves training one."""
    folder = tmp_path_factory.mktemp("best")
    with tarfile.open(Path(__file__).parents[2] / "released/ebb1b54.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "export_best"


@pytest.fixture
def phantom(phantom_manifest, tmp_path):
    return Path(shutil.copy(phantom_manifest.parent / "images/phantom00001.png", tmp_path))


def write_dicom(path, picture):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, pydicom.uid.generate_uid()
    dataset.set_pixel_data(np.asarray(picture.convert("L")), "MONOCHROME2", 8)
    dataset.save_as(path, enforce_file_format=True)
    return path


def answered(browser, action, *arguments):
    """Does something on the page, and gives the sentences that it then shows."""
    browser.value("document.querySelector('#trial').ariaBusy = 'true'")
    action(*arguments)
    browser.until(ANSWERED)
    return browser.texts(".generated .text")


def test_an_upload_gets_its_report_and_a_bad_one_its_cause(browser, site, review, phantom, tmp_path):
    browser.open(review.printed("try"))
    written = answered(browser, browser.drop, phantom)
    assert written == [one["text"] for one in cmas_jax.load(site.run).generate(phantom)[0]["sentences"]]
    assert browser.texts(".resolution") == ["64 × 64 pixels, zoom 1.0"]
    browser.click(".generated button")
    assert browser.value("document.querySelector('.overlay').checkVisibility()")
    calls = len(browser.texts(".line.abnormal"))
    answered(browser, browser.choose, "#dial", 99)
    assert len(browser.texts(".line.abnormal")) > calls and browser.texts("output") == ["4"]
    assert answered(browser, browser.click, "#own-setting") == written
    browser.assert_clean(review.address)
    (bad := tmp_path / "胸片 <img src=x onerror=ran=1>.png").write_bytes(phantom.read_bytes()[:200])
    assert not answered(browser, browser.drop, bad) and not browser.texts(".film, #anyway")
    assert f"{bad.name}: the image is damaged or cut short" in browser.texts("#problem")[0]
    assert browser.value("window.ran") is None
    answered(browser, browser.drop, tmp_path)
    assert browser.texts("#problem") == [f"{tmp_path.name} cannot be read. If it is a folder, drop the files in it."]


def test_the_dial_starts_at_the_runs_own_setting_is_monotone_and_returns(browser, review, best, phantom):
    def findings():
        return set(browser.texts(".finding b"))

    # A reader whose threshold is the precision asked for, and its own just under a quarter. It is always as sure.
    run = Run.open(folder := shutil.copytree(best, phantom.parent / "best"))
    decisions = (reader := run.read("reader"))["decisions"]
    mix = np.zeros_like(decisions["mix"])
    mix[:, 2] = logit([0.5, 0.245, 0.22, 0.01, 0.12, 0.01, 0.01])
    decisions |= {"mix": mix, "dial": np.tile(PRECISIONS, (2, 1)), "thresholds": np.full(2, 0.235)}
    decisions["detectable"] = np.ones_like(decisions["detectable"])
    run.write("reader", reader)
    browser.open(review.start(folder).printed("try"))
    written, own, start = answered(browser, browser.drop, phantom), findings(), browser.value(DIAL)
    assert browser.texts("output") == ["0.23, the run’s own"] and len(own) == 2
    browser.value("document.querySelector('#dial').focus()")
    answered(browser, browser.press, "ArrowRight")
    assert browser.texts("output") == ["0.2"] and findings() > own
    assert answered(browser, browser.press, "ArrowLeft") == written and browser.value(DIAL) == start
    for stop, count in ((0, 0), (start - 1, 1), (start + 3, 4)):
        answered(browser, browser.choose, "#dial", stop)
        assert len(findings()) == count


def test_the_files_and_their_views_are_shown_and_a_second_frontal_is_queried(
    browser, review, phantom, phantom_manifest, tmp_path
):
    other = Image.open(phantom_manifest.parent / "images/phantom00002.png")
    files = [phantom.rename(tmp_path / "a.png"), write_dicom(tmp_path / "b.dcm", other)]
    browser.open(review.printed("try"))
    assert not answered(browser, browser.drop, *files) and len(browser.texts("[data-view]")) == 2
    assert sorted(browser.texts(".files span")) == ["a.png frontal", "b.dcm frontal"]
    assert "are both frontal views. Are they of one patient" in browser.texts(".files .warning")[0]
    assert answered(browser, browser.click, "[data-confirms=one_patient]") and not browser.texts(".files .warning")
    assert not answered(browser, browser.drop, *files)
    assert answered(browser, browser.click, "[data-remove]") and browser.texts(".files li") == ["b.dcm frontal"]


def test_a_refused_image_is_named_and_gets_a_report_only_on_request(browser, review, tmp_path):
    Image.new("L", (64, 64)).save(black := tmp_path / "black.png")
    browser.open(review.printed("try"))
    assert not answered(browser, browser.drop, black) and "black.png" in browser.texts("#problem")[0]
    assert answered(browser, browser.click, "#anyway button") and "black.png" in browser.texts(".parts .warning")[0]


def test_twelve_findings_are_all_in_view(browser, review, phantom, monkeypatch):
    def card_with_twelve(report, *rest):
        one = {"term": "subcutaneous_emphysema", "probability": 0.5, "side": "bilateral", "zone": "middle"}
        return card(
            report | {"observations": [one | {"asserted": True, "stated": "possibly", "map": [[1, 0], [0, 0]]}] * 12},
            *rest,
        )

    card = trial.card
    monkeypatch.setattr(trial, "card", card_with_twelve)
    browser.open(review.printed("try"), width=1280, height=720)
    answered(browser, browser.drop, phantom)
    boxes = browser.value("[...document.querySelectorAll('.finding')].map(one => one.getBoundingClientRect().toJSON())")
    assert len(boxes) == 12 and all(box["right"] <= 1280 and box["bottom"] <= 720 for box in boxes)


def test_the_dial_outlasts_the_file_and_a_failed_move_gives_its_true_cause(browser, review, phantom, monkeypatch):
    browser.open(review.printed("try"))
    written, start = answered(browser, browser.drop, phantom), browser.value(DIAL)
    phantom.unlink()
    assert answered(browser, browser.choose, "#dial", start) == written and not browser.texts("#problem")
    monkeypatch.setattr(Predictor, "with_decoding", lambda *_, **__: 1 / 0)
    for cause in ("The app failed. Its terminal says why.", "The app has been started again."):
        assert answered(browser, browser.choose, "#dial", 0) == written and browser.value(DIAL) == start
        assert browser.texts("output") == ["0, the run’s own"] and cause in browser.texts("#problem")[0]
        review.start()


def test_a_large_upload_is_never_written_to_a_file(browser, review, phantom, tmp_path, monkeypatch):
    """So a kill cannot leave one. The upload and its answer are both past what Flask and waitress keep in memory."""
    large = np.asarray(Image.open(phantom).convert("L").resize((1600, 1600)), float)
    Image.fromarray((large + np.random.default_rng(0).normal(0, 4, large.shape)).clip(0, 255).astype(np.uint8)).save(
        phantom
    )
    assert phantom.stat().st_size > 2**20
    browser.open(review.printed("try"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))  # making a temporary file now fails
    assert answered(browser, browser.drop, phantom) and browser.texts(".resolution")[0].startswith("1600 × 1600")
