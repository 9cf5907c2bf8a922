"""The blind rating, in headless Chromium."""

import re
import subprocess
import sys
from collections import defaultdict

import pytest

SAVED = "document.querySelector('#status').textContent === 'Saved'"
NOT_SAVED = "document.querySelector('#status').textContent.startsWith('Not saved')"
RANKS = "[...document.querySelectorAll('.rank')].map(row => Number(row.querySelector(':checked')?.value ?? 0))"
COUNTS = "[...document.querySelectorAll('.count input')].map(count => Number(count.value))"


def begin(tab, link):
    tab.open(link)
    tab.go(tab.click, ".primary")
    tab.until("document.activeElement.matches('.rank input')")


def figures(browser, column):
    """One column of the summary's first table, by system."""
    rows = (row.split("\t") for row in browser.texts("#rates tbody tr"))
    return {cells[0]: cells[column].split()[0] for cells in rows}


def add_rater(browser, name):
    browser.type("#add input", name)
    browser.go(browser.press, "Enter")
    return browser.value("[...document.querySelectorAll('.link')].at(-1).href")


def test_each_rater_has_a_link_that_lasts_and_the_owner_names_merges_and_excludes(browser, review):
    def heading():
        browser.open(review.printed("summary"))
        return browser.texts("h1")[0]

    def set_standing(rater, standing):
        browser.open(review.printed("raters"))
        browser.choose(f"#rater{rater} select", standing)
        browser.go(browser.click, f"#rater{rater} .button")

    browser.open(review.printed("raters"))
    lee, again, other = (add_rater(browser, name) for name in ("Dr. Lee", "Lee <b>", "JS"))
    assert add_rater(browser, "dr lee") == other and browser.texts(".warning")[0].startswith("Dr. Lee is a rater")
    for link, number in ((lee, 1), (again, 1), (again, 2), (other, 1)):
        assert review.rate(link.removeprefix(review.address), number).status_code == 200
    review.start()
    browser.open(lee)
    assert browser.texts(".place") == ["1 of 2 finished"] and not re.search("JS|Lee <", browser.texts("body")[0])
    assert heading() == "2 studies of 2, by 3 raters"
    set_standing(2, "1")
    browser.type("#rater1 [name=name]", "Ann Lee")
    browser.go(browser.press, "Enter")
    set_standing(3, "excluded")
    assert heading() == "2 studies of 2, by 1 rater"
    assert browser.texts("#sample li")[-2:] == ["Lee <b> counts as Ann Lee.", "JS is excluded."]
    assert [row["rater"] for row in review.table("ratings.csv")] == ["Ann Lee"] * 2 * 4
    browser.open(lee)
    assert "All 2 are rated" in browser.texts("h1")[0]
    browser.open(other)
    assert "closed" in browser.texts(".warning")[0]
    set_standing(2, "counted")
    set_standing(3, "counted")
    assert heading() == "2 studies of 2, by 3 raters"


def test_an_old_tab_cannot_erase_a_rating_and_every_change_is_kept(browser, second_tab, review):
    link = review.address + review.add_rater("Ann")
    for tab in (second_tab, browser):
        begin(tab, link)
    browser.go(browser.press, *"1234", "Enter")
    second_tab.press(*"4321", "Enter")
    second_tab.until(NOT_SAVED)
    assert second_tab.texts("#status") == ["Not saved. This study was changed in another tab or window."]
    second_tab.go(second_tab.click, "#reload")
    assert second_tab.value(RANKS) == [1, 2, 3, 4]
    second_tab.until("document.activeElement.matches('.rank input')")
    second_tab.press("2")
    second_tab.until(SAVED)
    saves = defaultdict(list)
    for row in review.table("history.csv"):
        saves[row["save"], row["finished"], row["counted"]].append(row["given_rank"])
    assert [(key[1:], "".join(ranks)) for key, ranks in saves.items()][-2:] == [
        (("1", "0"), "1234"),
        (("1", "1"), "2234"),
    ]


@pytest.mark.parametrize("site", ["en", "zh"], indirect=True)
def test_the_sample_betrays_neither_the_reference_nor_the_control(browser, site, review):
    link, controls = review.start(size=50).add_rater("Ann"), set()
    for number in range(1, 8):
        browser.open(f"{review.address}{link}/{number}")
        texts = browser.texts(".rated .text")
        assert "xxxx" not in "".join(texts).lower() and site.words.earlier not in texts
        controls |= {text for text in texts if text.startswith(site.words.control)}
    assert browser.texts(".top b") == ["Study 7 of 7"] and len(controls) == 7
    browser.open(review.printed("summary"))
    assert browser.texts("#sample li")[1:5] == [
        "1 study was left out of the draw, as not every system wrote a report with the same section.",
        "1 study was left out of the draw, as the reference holds a de-identification blank.",
        "1 study was left out of the draw, as the reference speaks of an earlier study.",
        "1 study was left out of the draw, as an image is missing.",
    ]
    assert "The fixed report of the scores is left out" in browser.texts("#sample li")[5]
    assert [row["studies"] for row in review.table("summary.csv")] == ["1"] * 4


def test_signs_and_abbreviations_are_shown_whole_and_alike_in_every_report(browser, review):
    link = review.start(size=50).add_rater("Ann")
    number = [case.study for case in review.file.sample.cases].index("s-signs") + 1
    browser.open(f"{review.address}{link}/{number}")
    assert {"Mild COPD +/- bullae.", "COPD.", "Mild COPD, as before."} < set(browser.texts(".rated .text"))


def test_keys_do_what_was_meant_and_can_be_undone(browser, review):
    begin(browser, review.address + review.add_rater("Ann"))
    browser.press("Enter")
    browser.until("document.querySelector('#status').textContent === 'Report A has no rank yet.'")
    browser.press(*"1234")
    assert browser.value(RANKS) == [1, 2, 3, 4] and not any(browser.value(COUNTS))
    browser.press("ArrowUp", *"10", "ArrowRight", *"3x", "ArrowLeft", "ArrowRight", "7")
    assert browser.value(COUNTS)[-5:] == [10, 7, 0, 0, 0]
    browser.press(*"uu")
    assert browser.value(COUNTS)[-5:] == [10, 0, 0, 0, 0]
    browser.click("#undo")
    browser.click("#undo")
    assert browser.value(RANKS) == [1, 2, 3, 0] and not any(browser.value(COUNTS))
    browser.press("1")
    browser.click("[data-add='1']")
    browser.go(browser.press, "Enter")
    assert browser.texts(".top b") == ["Study 2 of 2"]
    rows = review.table("ratings.csv")
    assert [(row["given_rank"], row["significant"], row["insignificant"]) for row in rows] == [
        ("1", "1", "0"),
        ("2", "0", "0"),
        ("3", "0", "0"),
        ("1", "0", "0"),
    ]


def test_the_ratings_csv_reproduces_the_summary(browser, review):
    ann, bo = review.add_rater("=Ann"), review.add_rater("王医生")
    for link, number, ranks in ((ann, 1, (1, 1, 2, 2)), (ann, 2, (4, 1, 1, 1)), (bo, 1, (1, 2, 3, 3))):
        review.rate(link, number, ranks, errors=number)
    review.rate(bo, 2, errors=9, finished=False)
    browser.open(review.printed("summary"))
    rows, summary = review.table("ratings.csv"), review.table("summary.csv")
    assert {row["rater"] for row in rows} == {"'=Ann", "王医生"}

    def mean(system, column):
        own = [(float(row["weight"]), float(row[column])) for row in rows if row["system"] == system]
        return sum(weight * value for weight, value in own) / sum(weight for weight, _ in own)

    for place, column in ((1, "significant"), (4, "rank")):
        shown = figures(browser, place)
        assert len(shown) == 4 and shown == {system: f"{mean(system, column):.2f}" for system in shown}
    assert all(float(r["value"]) == pytest.approx(mean(r["system"], r["measure"])) for r in summary if r["system"])
    assert re.search("Tied systems share.*several systems wrote", browser.texts("#rules")[0], re.DOTALL)


def test_the_owner_and_two_raters_stay_apart_in_one_browser(browser, second_tab, review):
    ann, bo = (review.address + review.add_rater(name) for name in ("Ann", "Bo"))
    begin(second_tab, ann)
    browser.open(bo)
    browser.open(review.printed("summary"))
    second_tab.go(second_tab.press, *"1234", "Enter")
    assert second_tab.texts(".run span") == ["Ann"] and not second_tab.texts("header nav")
    assert review.home not in second_tab.value("document.documentElement.outerHTML")
    for path in ("", "studies", "summary", "ratings.csv", "rate"):
        second_tab.open(f"{review.address}/{path}")
        assert second_tab.texts("h1") == ["This link needs the review’s own address"]
        assert review.home not in second_tab.value("document.documentElement.outerHTML")
    browser.go(browser.value, "location.reload()")
    assert browser.texts("h1") == ["1 study of 2, by 1 rater"]
    assert {row["rater"] for row in review.table("ratings.csv")} == {"Ann"}


def test_one_study_by_one_rater_gets_no_interval_and_no_test(browser, review):
    review.rate(review.add_rater("Ann"), ranks=(1, 2, 3, 4), errors=2)
    browser.open(review.printed("summary"))
    assert len(browser.texts("#differences td")) == 9 and not browser.texts("td small")
    assert not any(row["p"] or row["low"] or row["difference_low"] for row in review.table("summary.csv"))


def test_a_moved_ratings_file_is_an_error_and_no_new_one_is_made(browser, second_tab, review, tmp_path):
    begin(second_tab, link := review.address + review.add_rater("Ann"))
    moved = review.path.rename(tmp_path / "moved.sqlite")
    second_tab.press("3")
    second_tab.until(NOT_SAVED)
    for page in (review.printed("summary"), review.printed("raters")):
        browser.open(page)
        assert "was moved or deleted" in browser.texts(".warning")[0]
    assert "was moved or deleted" in second_tab.texts("#status")[0]
    review.start()
    browser.open(link)
    assert "no such link" in browser.texts(".warning")[0] and not review.path.exists()
    moved.rename(review.path)
    second_tab.until(SAVED)
    assert [row["given_rank"] for row in review.table("history.csv")] == ["3", "", "", ""]


def test_two_raters_at_once_lose_nothing_when_the_command_is_killed(browser, second_tab, site, review):
    def keys_for(tab):
        """The control gets two significant misses, and ranks last."""
        faulty = ["ArrowUp", "ArrowUp", "ArrowRight", "2", "ArrowDown", "ArrowDown", "2"]
        texts = tab.texts(".rated .text")
        return [key for text in texts for key in (faulty if text.startswith(site.words.control) else "1")]

    links = [review.add_rater(name) for name in ("Ann", "Bo")]
    script = "import sys; from cmas_jax.cli import main; sys.exit(main())"
    flags = ["review", site.run, site.peer, "--port=0", f"--ratings={review.path}"]
    with subprocess.Popen([sys.executable, "-c", script, *flags], stdout=subprocess.PIPE, text=True) as command:
        try:
            printed, address = re.search(r"((http://127\.0\.0\.1:\d+)\S+)", command.stdout.readline()).groups()
            browser.open(printed)
            assert len(browser.texts(".tile")) == 11
            for tab, link in zip((browser, second_tab), links, strict=True):
                begin(tab, address + link)
            for ours, theirs in zip(keys_for(browser), keys_for(second_tab), strict=True):
                browser.press(ours)
                second_tab.press(theirs)
            for tab in (browser, second_tab):
                tab.go(tab.press, "Enter")
                tab.until("document.activeElement.matches('.rank input')")
            browser.press("ArrowUp", "7")
            browser.until(SAVED)
        finally:
            command.kill()
    second_tab.press("3")
    second_tab.until("document.querySelector('#status').textContent.startsWith('Not saved. The app does not')")

    begin(browser, review.start().address + links[0])
    assert browser.texts(".top b") == ["Study 2 of 2"] and browser.value(COUNTS)[4:7] == [0, 7, 0]
    browser.go(browser.press, *keys_for(browser), "Enter")
    browser.open(review.printed("summary"))
    assert browser.texts("h1") == ["2 studies of 2, by 2 raters"]
    assert figures(browser, 1) == {"alpha": "0.00", "beta.csv": "0.00", "reference": "0.00", "normal report": "2.00"}
    assert browser.texts("#agreement td") == ["1.00", "–", "1.00"]
