"""The review app in headless Chromium, in English and Chinese."""

import contextlib
import csv
import io
import re
import subprocess
import sys
import tempfile
import threading

import pytest
from PIL import Image
from werkzeug.serving import make_server

import cmas_jax
from cmas_jax.pages.review.ratings import RatingsFile

SAVED = "document.querySelector('#status').textContent === 'Saved'"
ANSWERED = "document.querySelector('#trial').ariaBusy === 'false'"


@contextlib.contextmanager
def serving(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


@pytest.fixture
def address(site, tmp_path):
    with serving(site.app(tmp_path / "ratings.sqlite")) as served:
        yield served


def set_field(browser, selector, value):
    field = f"document.querySelector('{selector}')"
    events = "['input', 'change'].map(name => field.dispatchEvent(new Event(name, {bubbles: true})))"
    browser.value(f"{{const field = {field}; field.value = '{value}'; {events}}}")


def assert_clean(browser, address):
    assert not browser.heard("Log.entryAdded") and not browser.heard("Runtime.exceptionThrown")
    asked = [sent["request"]["url"] for sent in browser.heard("Network.requestWillBeSent")]
    assert asked and all(url.startswith((address, "data:")) for url in asked)
    assert browser.value("window.ran") is None


def test_filtering_and_searching_lead_to_a_study(browser, site, address):
    browser.open(f"{address}/?token=owner")
    assert browser.value("location.href") == f"{address}/studies"
    assert len(browser.texts(".tile")) == 5
    browser.go(set_field, browser, "[name=finding]", "effusion")
    assert browser.texts(".outcomes a") == ["All 4", "Found 1", "Missed 1", "Invented 1", "Wrong side 1"]
    for outcome in ("found", "invented", "wrong side", "missed"):
        browser.go(browser.click, f"[data-outcome='{outcome}']")
        assert browser.texts(".tile .id") == [f"s-{outcome.split()[-1]}"]
    browser.go(set_field, browser, "[name=system]", "beta.csv")
    assert browser.texts(".tile .id") == ["s-found", "s-missed", "s-side"]
    browser.click("[name=text]")
    browser.go(browser.press, *site.words.right[:4].upper(), "Enter")
    assert browser.texts(".tile .id") == ["s-found", "s-side"]
    browser.go(browser.click, ".tile")
    browser.go(browser.press, "j")
    assert browser.texts(".run b") + browser.texts(".place") == ["s-side", "2 of 2"]
    assert browser.texts(".report h2") == ["Reference", "beta.csv", "alpha"]
    assert browser.texts(".report .mark") == ["− missed effusion", "↔ wrong side effusion (reference: right)"]
    assert browser.texts(f".reference [lang={site.language}]") == [site.words.right, site.words.impression]
    assert_clean(browser, address)


def test_report_text_and_ids_stay_text(browser, site, address):
    browser.open(f"{address}/studies?token=owner&text=onerror", width=768, height=1024)
    assert browser.texts(".tile .id") == [f"=a/b&c {site.hostile}"]
    browser.go(browser.click, ".tile")
    assert sum(site.hostile in text for text in browser.texts(".prose")) == 2
    assert browser.value("[document.scripts.length, document.documentElement.scrollWidth]") == [1, 768]
    assert_clean(browser, address)


def test_the_viewer_shows_the_archives_own_pixels_and_follows_its_keys(browser, sites, tmp_path):
    def grey_at_centre():
        box, screen = browser.box(".stage"), Image.open(io.BytesIO(browser.screenshot())).convert("L")
        return screen.getpixel((box["x"] + box["width"] / 2, box["y"] + box["height"] / 4))

    with serving(sites["en"].app(tmp_path / "ratings.sqlite")) as address:
        browser.open(f"{address}/study?token=owner&id=s-missed")
    assert browser.texts(".resolution") == ["600 × 900 pixels, zoom 1.0"]
    fitted = browser.box(".view")
    assert fitted["width"] / fitted["height"] == pytest.approx(2 / 3, abs=0.01)
    assert grey_at_centre() == pytest.approx(64, abs=3)  # a quarter of the way down a ramp
    browser.press(*"bbbbb")
    assert grey_at_centre() == pytest.approx(96, abs=4)
    browser.press(*"ri", *"ccccc")
    assert grey_at_centre() == pytest.approx(128 + 1.5 * 64, abs=4)
    browser.press(*"r++")
    assert browser.box(".view")["height"] == pytest.approx(fitted["height"] * 1.4**2, abs=1)
    browser.press("v")
    assert browser.value("[...document.querySelectorAll('.view')].map(view => view.hidden)") == [True, False]


def test_an_upload_gets_its_report_and_a_bad_one_its_cause(
    browser, site, address, phantom_manifest, tmp_path, monkeypatch
):
    (uploads := tmp_path / "uploads").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(uploads))
    image, bad = (
        phantom_manifest.parent / "images" / "phantom00001.png",
        tmp_path / "胸片 <img src=x onerror=ran=1>.png",
    )
    browser.open(f"{address}/try?token=owner")
    browser.drop(image)
    browser.until(ANSWERED)
    written = browser.texts(f".generated .text[lang={site.language}]")
    assert written and browser.texts(".resolution") == ["64 × 64 pixels, zoom 1.0"]
    browser.click(".generated button")
    assert browser.value("document.querySelector('.overlay').checkVisibility()")
    if site.language == "en":  # the other has the same weights
        assert written == [one["text"] for one in cmas_jax.load(site.run).generate(image)[0]["sentences"]]
        calls = len(browser.texts(".line.abnormal"))
        set_field(browser, "#dial", 4)
        browser.until(ANSWERED)
        assert len(browser.texts(".line.abnormal")) > calls and browser.texts("output") == ["4"]
        browser.click("#own-setting")
        browser.until(ANSWERED)
        assert browser.texts(".generated .text") == written
    assert_clean(browser, address)
    bad.write_bytes(image.read_bytes()[:200])
    browser.drop(bad)
    browser.until("document.querySelector('#problem').textContent")
    assert f"{bad.name}: the image is damaged or cut short" in browser.texts("#problem")[0]
    assert not browser.texts(".text, .film") and browser.value("window.ran") is None
    assert not list(uploads.iterdir())


def begin(browser, address, name):
    browser.open(address)
    browser.until("document.activeElement.name === 'rater'")
    browser.go(browser.press, *name, "Enter")
    browser.until("document.activeElement.matches('.count input')")


def keys_for(browser, site):
    """The fixed report gets two significant misses and an insignificant false finding, and ranks last."""
    texts = browser.texts(".rated .text")
    faulty = ["ArrowRight", "2", "ArrowDown", "ArrowLeft", "1", "ArrowDown", "2"]
    return [key for text in texts for key in (faulty if text == site.words.fixed else ["ArrowDown", "ArrowDown", "1"])]


def test_two_raters_at_once_lose_nothing_when_the_server_is_killed(browser, second_browser, site, tmp_path):
    file, names = tmp_path / "ratings.sqlite", ("=Ann <b>", "王医生")
    script = "import sys; from cmas_jax.cli import main; sys.exit(main())"
    flags = ["review", site.run, site.peer, "--port=0", "--sample=2", f"--ratings={file}"]
    with subprocess.Popen([sys.executable, "-c", script, *flags], stdout=subprocess.PIPE, text=True) as server:
        try:
            _, for_raters = (re.search(r"http://127\.0\.0\.1:\S+", server.stdout.readline())[0] for _ in range(2))
            for own, name in zip((browser, second_browser), names, strict=True):
                begin(own, for_raters, name)
            browser.press("Enter")
            browser.until("document.querySelector('#status').textContent === 'Report A has no rank yet.'")
            browser.press("ArrowUp", "ArrowUp")
            for ours, theirs in zip(keys_for(browser, site), keys_for(second_browser, site), strict=True):
                browser.press(ours)
                second_browser.press(theirs)
            for own in (browser, second_browser):
                own.go(own.press, "Enter")
                own.until("document.activeElement.matches('.count input')")
            browser.press("ArrowDown", "7")
            browser.until(SAVED)
        finally:
            server.kill()
    second_browser.press("3")
    second_browser.until("document.querySelector('#status').textContent.startsWith('Not saved. The app does not')")
    assert len(RatingsFile(file, None).read()) == 3 * 4

    with serving(app := site.app(file)) as address:
        begin(browser, f"{address}/rate?token=rater", names[0])
        assert browser.texts(".top b") == ["Study 2 of 2"] and browser.texts(".run span") == [names[0]]
        assert browser.value("[...document.querySelectorAll('.count input')].map(one => one.value)")[4:7] == [
            "",
            "7",
            "",
        ]
        browser.go(browser.press, *keys_for(browser, site), "Enter")
        assert "All 2 are rated" in browser.texts("h1")[0]
        browser.open(f"{address}/summary?token=owner")
    assert browser.texts("h1") == ["2 studies of 2, by 2 raters"]
    rates = {row.split("\t")[0]: row.split("\t")[1].split()[0] for row in browser.texts("#rates tbody tr")}
    assert rates == {"alpha": "0.00", "beta.csv": "0.00", "reference": "0.00", "fixed report": "2.00"}
    assert [cell.split()[0] for cell in browser.texts("#agreement td")] == ["1.00"] * 3
    table = app.test_client().get("/ratings.csv?token=owner").get_data().decode("utf-8-sig")
    rows = [row for row in csv.DictReader(io.StringIO(table)) if row["significant_missed_finding"] == "2"]
    assert [(row["rater"], row["findings"]) for row in rows] == [
        (name, site.words.fixed) for name in ("'=Ann <b>", "'=Ann <b>", "王医生")
    ]
