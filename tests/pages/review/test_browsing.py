"""Browsing the studies, in headless Chromium."""

import io
import socket
import threading

import pytest
from PIL import Image

from cmas_jax.pages.review.app import serve

BOTH_LANGUAGES = pytest.mark.parametrize("site", ["en", "zh"], indirect=True)


def search(browser, text):
    browser.type("[name=text]", text)
    browser.go(browser.press, "Enter")
    return browser.texts(".tile .id")


@BOTH_LANGUAGES
def test_filtering_and_searching_lead_to_a_study(browser, site, review):
    browser.open(review.printed())
    assert browser.value("location.href") == f"{review.address}{review.home}studies"
    assert len(browser.texts(".tile")) == 11
    browser.go(browser.choose, "[name=finding]", "effusion")
    assert browser.texts(".outcomes a") == ["All 4", "Found 1", "Missed 1", "Invented 1", "Wrong side 1"]
    for outcome in ("found", "invented", "wrong side", "missed"):
        browser.go(browser.click, f"[data-outcome='{outcome}']")
        assert browser.texts(".tile .id") == [f"s-{outcome.split()[-1]}"]
    browser.go(browser.choose, "[name=system]", "beta.csv")
    assert search(browser, site.words.right[:4].upper()) == ["s-found", "s-side"]
    browser.go(browser.click, ".tile")
    browser.go(browser.press, "j")
    assert browser.texts(".run b") + browser.texts(".place") == ["s-side", "2 of 2"]
    assert browser.texts(".report h2") == ["Reference", "beta.csv", "alpha"]
    assert browser.texts(".report .mark") == ["− missed effusion", "↔ wrong side effusion (reference: right)"]
    assert browser.texts(f".reference [lang={site.language}]") == [site.words.right, site.words.impression]
    browser.assert_clean(review.address)


def test_report_text_and_ids_stay_text(browser, site, review):
    browser.open(review.printed("studies?text=onerror&versus=beta.csv"), width=768, height=1024)
    assert browser.texts(".tile .id") == [f"=a/b&c {site.hostile}"]
    for _ in ("the list", "the study"):
        assert sum(site.hostile in text for text in browser.texts(".prose")) == 2
        assert browser.value("[document.scripts.length, document.documentElement.scrollWidth]") == [1, 768]
        browser.assert_clean(review.address)
        browser.go(browser.click, ".tile, .top a")


def test_two_systems_are_filtered_on_the_same_finding_and_stand_side_by_side(browser, site, review):
    def beside(first, second):
        one, other = browser.box(first), browser.box(second)
        return one["y"] == other["y"] and one["right"] <= other["x"]

    browser.open(review.printed("studies"))
    browser.go(browser.choose, "[name=versus]", "beta.csv")
    browser.go(browser.click, "#outcome [data-outcome=missed]")
    browser.go(browser.click, "#versus_outcome [data-outcome=found]")
    assert browser.texts(".tile") == ["s-missed\nEffusion"]
    assert browser.texts(".generated h2") == ["alpha", "beta.csv"] and beside(".generated", ".generated + .generated")
    (row,) = review.table(browser.value("document.querySelector('#count a').href").partition(review.home)[2])
    assert (row["id"], row["alpha: missed"], row["beta.csv: found"]) == ("s-missed", "effusion", "effusion")
    assert (row["alpha: findings"], row["beta.csv: findings"]) == (site.words.heart, site.words.left)
    browser.go(browser.click, ".tile")
    assert beside(".generated", ".generated + .generated")
    # Each found something in s-missed, but not the same thing.
    both_found = review.table("studies.csv?versus=beta.csv&outcome=found&versus_outcome=found&text=s-missed")
    only_alpha = review.table("studies.csv?versus=beta.csv&outcome=invented&versus_outcome=not+invented")
    assert not both_found and [row["id"] for row in only_alpha] == ["s-invented"]


def test_a_system_is_counted_on_what_it_answered_and_all_are_held_to_one_reference(browser, review):
    browser.open(review.printed("studies?system=beta.csv&finding=effusion&outcome=missed"))
    assert browser.texts("#count") == ["2 of 10 studies that beta.csv answered · CSV"]
    browser.go(browser.choose, "[name=section]", "impression")
    assert browser.texts(".warning") == ["beta.csv writes no Impression. Choose another section."]
    assert not browser.texts(".outcomes, #count")
    assert review.get("studies.csv?system=beta.csv&section=impression").status_code == 400
    browser.open(review.printed("study?id=s-late"))
    assert browser.texts(".report .mark") == ["+ invented cardiomegaly"] * 2
    browser.open(review.printed("study?id=s-late&section=both"))
    assert browser.texts(".report .mark") == ["✓ found cardiomegaly"]
    assert browser.texts(".generated .note") == ["It writes no Impression, so it is not compared here."]


def test_a_studys_link_works_from_another_site_and_leads_back_after_a_restart(browser, review):
    browser.open(review.printed("study?id=s-side"))
    link = browser.value("location.href")
    assert review.token not in link

    def other_site(environ, respond):
        respond("200 OK", [("Content-Type", "text/html")])
        return [f'<a href="{link}">the study</a>'.encode()]

    def follow_link():
        # To a browser, "localhost" and "127.0.0.1" are different sites. Two ports of one host are not.
        browser.open(f"http://localhost:{listener.getsockname()[1]}/")
        browser.go(browser.click, "a")
        return browser.texts(".run b")

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=serve, args=[other_site, listener], daemon=True).start()
    assert follow_link() == ["s-side"]
    review.start()
    assert follow_link() == ["Review"] and "alpha" not in browser.value("document.body.innerText")
    browser.type("[name=token]", review.printed())
    browser.go(browser.press, "Enter")
    assert browser.value("location.href") == link and follow_link() == ["s-side"]


def test_a_study_whose_image_was_deleted_is_marked(browser, site, review):
    browser.open(review.printed("studies"))
    assert browser.texts(".tile:has(.bad) :is(.id, .bad)") == ["s-gone", "An image is missing"]
    browser.go(browser.click, ".tile:has(.bad)")
    assert browser.texts(".warning") == ["An image of this study is missing from the archive."]
    assert browser.texts(".unreadable") and site.words.clear in browser.texts(".generated .prose")


def test_a_search_puts_the_named_study_first_and_reads_indications(browser, review):
    browser.open(review.printed("studies"))
    assert search(browser, " S-Side") == ["s-side", "s-side2"]
    assert search(browser, "ladder") == ["s-found"]


def test_the_viewer_shows_the_archives_own_pixels_and_keeps_its_settings_for_the_next_study(second_tab, review):
    def grey_near_top():
        box, screen = tab.box(".stage"), Image.open(io.BytesIO(tab.screenshot())).convert("L")
        return screen.getpixel((box["x"] + box["width"] / 2, box["y"] + box["height"] / 4))

    tab = second_tab
    tab.open(review.printed("study?id=s-missed"))
    assert tab.texts(".resolution") == ["600 × 900 pixels, zoom 1.0"]
    fitted = tab.box(".view")
    assert fitted["width"] / fitted["height"] == pytest.approx(2 / 3, abs=0.01)
    assert grey_near_top() == pytest.approx(64, abs=3)  # a quarter of the way down a ramp
    tab.press(*"bbbbb")
    assert grey_near_top() == pytest.approx(96, abs=4)
    tab.press(*"riv", *"ccccc")
    assert grey_near_top() == pytest.approx(128 + 1.5 * 64, abs=10)
    assert tab.value("[...document.querySelectorAll('.view')].map(view => view.hidden)") == [True, False]
    tab.press(*"v++")
    zoomed = grey_near_top()
    tab.go(tab.press, "j")
    assert tab.texts(".run b") == ["s-invented"] and grey_near_top() == pytest.approx(zoomed, abs=3)
    assert tab.box(".view")["height"] == pytest.approx(fitted["height"] * 1.4**2, abs=1)
