"""The app's guards, blinding and files, through Flask's test client, which opens no socket."""

import io
import json
import re
import shutil
import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
from PIL import Image

from cmas_jax import cli
from cmas_jax.errors import InputError
from cmas_jax.pages.review.blind import HouseStyle, draw_sample
from cmas_jax.pages.review.collection import open_collection
from cmas_jax.pages.review.trial import MAX_UPLOAD_BYTES


def test_every_route_needs_the_owners_token_or_a_raters_link(review):
    link = review.add_rater("Ann").rpartition("/")[2]
    routes = list(review.app.url_map.iter_rules())
    assert len(routes) > 15
    for route in routes:
        path = route.rule.replace("<int:number>", "1").replace("<link>", "胸")
        for method in route.methods:
            for query in ("", "?token=", "?token=wrong", "?token=胸", f"?token={link}"):
                answer = review.app.test_client().open(path + query, method=method, headers={"Accept": "text/html"})
                assert answer.status_code == 403 and "alpha" not in answer.text and "Set-Cookie" not in answer.headers


def test_another_sites_requests_are_refused(review):
    link, printed = review.add_rater("Ann"), f"/?token={review.token}"
    assert review.owner.get(printed, headers={"Host": "rebound.invalid"}).status_code == 400
    for origin in ("http://other.invalid", "http://localhost:1", "null"):
        assert review.owner.put(f"{link}/1", json={}, headers={"Origin": origin}).status_code == 403
        assert (
            review.owner.post(f"{review.home}raters", data={"name": "x"}, headers={"Origin": origin}).status_code == 403
        )
    answer = review.owner.get(printed, headers={"Origin": "http://localhost"})
    assert answer.headers["Cache-Control"] == "no-store" and "HttpOnly" in answer.headers["Set-Cookie"]


def test_only_the_scored_studies_images_are_served(site, review):
    pages = ["run.json", "../film5.png", "image?id=../film5.png", f"image?id={site.archive.parent / 'film5.png'}"]
    pages += ["image?id=train0", "image?id=s-found&view=0", "image?id=s-found&view=2", "image?id=s-gone"]
    assert [review.get(page).status_code for page in pages] == [404] * len(pages)
    link = review.add_rater("Ann")
    assert [review.owner.get(f"{link}/{number}/image").status_code for number in (0, 1, 3)] == [404, 200, 404]
    served = Image.open(io.BytesIO(review.get("image?id=s-missed&view=2").data))
    assert np.array_equal(served, Image.open(site.archive.parent / "film20.png"))


def test_uploads_past_the_limits_or_of_no_image_are_refused(review):
    def upload(contents):
        files = [(io.BytesIO(content), "../a.png") for content in contents]
        answer = review.owner.post(f"{review.home}try", data={"run": "alpha", "images": files})
        return answer.status_code, answer.text

    assert review.app.config["MAX_CONTENT_LENGTH"] == MAX_UPLOAD_BYTES
    review.app.config["MAX_CONTENT_LENGTH"] = 10_000
    assert upload([b"x" * 10_000])[0] == 413
    assert upload([b"x"] * 17) == (400, "These are 17 files. Drop the views of one study: at most 16.")
    dicoms = []
    for uid in ("1.2.1", "1.2.2"):
        (header := pydicom.Dataset()).StudyInstanceUID = uid
        header.preamble = bytes(128)
        header.save_as(content := io.BytesIO(), implicit_vr=True)
        dicoms.append(content.getvalue())
    assert upload(dicoms) == (400, "These DICOMs are of 2 studies. Drop one study at a time.")
    for contents, cause in (([], "No image came"), ([b""], "../a.png: the file is empty"), ([b"x"], "not an image")):
        status, message = upload(contents)
        assert status == 400 and cause in message


def test_a_blind_page_differs_only_in_the_reports_text_and_their_order_is_random(site, review):
    review.start(size=5)
    orders = set()
    for link in map(review.add_rater, "abcd"):
        for number in range(1, 6):
            page = review.app.test_client().get(f"{link}/{number}").text
            body = page[page.index("<body") : page.index("<script")]
            assert not re.search(r"alpha|beta|reference|normal report|film\d|\bs-\w", body)
            reports = re.findall(r'<section class="report rated".*?</section>', body, re.DOTALL)
            bare = {re.sub(r'lang="en">.*?<|[Rr]eport [A-D]|rank\d| autofocus', "", report) for report in reports}
            assert len(reports) == 4 and len(bare) == 1
            orders.add(next(place for place, report in enumerate(reports) if site.words.control in report))
    assert orders == {0, 1, 2, 3}


def test_the_sample_follows_its_seed_and_keeps_the_share_of_normal_studies(site, tmp_path):
    def drawn(*settings):
        return {case.study for case in draw_sample(collection, *settings).cases}

    normal, abnormal = {"s-invented", "s-side2", "s-earlier"}, {"s-found", "s-missed", "s-side"}
    (own := tmp_path / "own.json").write_text(json.dumps(dict.fromkeys(normal | abnormal, "1. THE LUNGS ARE clear .")))
    collection = open_collection([str(site.run), str(own)])
    assert drawn(9, 0, True) == normal | abnormal and drawn(2, 0, True) < drawn(3, 0, True)
    # Only one normal study is fit to draw, so not all the abnormal ones are.
    assert len(drawn(9, 0)) == 3 and len({frozenset(drawn(2, seed)) for seed in range(9)}) > 1
    assert all(drawn(2, seed) & normal == {"s-invented"} for seed in range(9))
    sample = draw_sample(collection, 9, 0)
    number, case = next((n, case) for n, case in enumerate(sample.cases, 1) if case.study == "s-invented")
    assert case.reports["own.json"] == case.reports["reference"] == (site.words.clear, "")
    assert len(sample.shown(number, 1)) == 3
    alone = draw_sample(open_collection([str(site.run)]), 1, 0).cases[0]
    assert all(text.findings and text.impression for text in alone.reports.values())


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("1. picc tip in the svc . 2. kerley b lines", "PICC tip in the SVC. Kerley B lines."),
        ("COPD. NO KERLEY LINES.", "COPD. No Kerley lines."),
        ("Severe AS, as is usual.", "Severe AS, as is usual."),
        ("Effusion +/- collapse; CTR > 50%, ~3 x 4.5 cm (T11-T12) & pH?", None),
    ],
)
def test_the_house_style_changes_only_how_a_report_looks(written, shown):
    references = ["The PICC ends in the SVC, as it should.", "No lines. There are no Kerley B lines.", "COPD."]
    style = HouseStyle(({"findings": text} for text in references), "en")
    assert style.applied({"findings": written}).findings == (shown or written)


def test_the_house_style_gives_chinese_its_own_punctuation():
    styled = HouseStyle([], "zh").applied({"findings": "1.心影增大, 心胸比1:2(约); ct示结节."})
    assert styled.findings == "心影增大，心胸比1:2（约）。CT示结节。"


def test_a_faulty_rating_or_name_is_refused_whole(review):
    link, sound = review.add_rater("Ann"), {"rank": 1, "counts": [0] * 10}
    faults = [{"rank": rank} for rank in (None, 0, 5, True, "1")]
    faults += [{"counts": counts} for counts in ([0], [-1] * 10, [100] * 10, [0.5] * 10, "0000000000")]
    assert {review.rate(link, reports=[sound] * 3 + [sound | fault]).status_code for fault in faults} == {400}
    assert review.rate(link, reports=[sound] * 3).status_code == 400 and not review.file.history()
    for name in (" ", "x" * 61, "a\0", "ＡＮＮ"):
        assert review.owner.post(f"{review.home}raters", data={"name": name}).status_code == 400
    assert len(review.file.raters()) == 1 and review.path.stat().st_mode & 0o077 == 0


def test_a_save_that_is_sent_twice_counts_once_and_a_draft_never_replaces_a_finished_rating(review):
    ann, again = review.add_rater("Ann"), review.add_rater("Ann again")
    assert review.rate(ann).text == review.rate(ann).text == "1"
    assert review.rate(ann, finished=False, replaces=1).status_code == 409
    assert review.rate(again, errors=5, finished=False).text == "2"
    review.file.change_rater(2, "Ann again", 1, False)
    assert [rating.id for rating in review.file.ratings()] == [1]
    with pytest.raises(InputError, match="Choose again"):
        review.file.change_rater(1, "Ann", 2, False)


def test_a_replaced_link_stops_working_and_its_ratings_stay(review):
    review.rate(old := review.add_rater("Ann"))
    review.owner.post(f"{review.home}raters", data={"rater": 1, "renew": ""})
    assert review.owner.get(old).status_code == 403
    assert "1 of 2 finished" in review.owner.get(f"/rate/{review.file.raters()[1].link}").text


def test_a_ratings_file_that_cannot_be_made_is_announced(review, tmp_path, caplog):
    review.path = tmp_path / "absent" / "ratings.sqlite"
    answer = review.start().owner.post(f"{review.home}raters", data={"name": "Ann"})
    assert "No rating can be saved" in caplog.text and answer.status_code == 400 and "cannot hold" in answer.text


def test_ratings_that_come_together_are_all_kept(review):
    links = list(map(review.add_rater, "abcdef"))
    with ThreadPoolExecutor(6) as pool:
        assert {answer.status_code for answer in pool.map(review.rate, links)} == {200}
    assert len(review.file.ratings()) == 6


def test_a_begun_rating_keeps_its_own_sample(site, review, caplog):
    rival = review.file
    link = review.start(seed=1).add_rater("Ann")
    with pytest.raises(InputError, match="Another review has begun"):
        rival.add_rater("Bo")
    before = review.owner.get(f"{link}/2").text
    assert review.start(site.run, size=1).owner.get(f"{link}/2").text == before
    assert "goes on with those: 2 studies, with alpha, beta.csv, reference, normal report" in caplog.text


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("PRAGMA user_version=3", "format version 3, not 2"),
        ("PRAGMA application_id=1", "another program's"),
        ("UPDATE reports SET study='gone'", "another archive"),
        ("DROP TABLE reports", "cannot hold ratings"),
    ],
)
def test_a_ratings_file_that_does_not_fit_is_left_alone(review, statement, cause):
    review.add_rater("Ann")
    sqlite3.connect(review.path, isolation_level=None).execute(statement).connection.close()
    before = review.path.read_bytes()
    with pytest.raises(InputError, match=cause):
        review.start()
    assert review.path.read_bytes() == before


def test_the_filtered_list_exports_and_a_section_narrows_it(review):
    (row,) = review.table("studies.csv?outcome=missed&finding=effusion")
    assert (row["id"], row["missed"], row["found"]) == ("s-missed", "effusion", "cardiomegaly")
    assert [row["id"] for row in review.table("studies.csv?outcome=missed&section=impression")] == ["s-late"]
    assert review.table("studies.csv?text=ONERROR")[0]["id"].startswith("'=")
    assert review.get("studies?finding=efusion").status_code == 400


def test_a_run_without_predictions_can_only_be_tried(site, review, tmp_path):
    shutil.copytree(site.run, tmp_path / "export", ignore=shutil.ignore_patterns("predictions.csv"))
    review.start(tmp_path / "export")
    assert "Drop a chest X-ray" in review.owner.get(review.home, follow_redirects=True).text
    assert review.get("studies").status_code == 404


def test_the_command_says_what_is_wrong(site, sites, tmp_path, capsys, monkeypatch):
    def error(*words):
        assert cli.main(["review", "--port=0", *map(str, words)]) == 2
        return capsys.readouterr().err

    (stranger := tmp_path / "stranger.csv").write_text("id,prediction\ns-found,Clear.\nnobody,Clear.\n")
    assert "row 3: no reference has the id 'nobody'" in error(site.run, stranger)
    assert "is not a run folder" in error(site.peer)
    assert "named twice" in error(site.run, site.run / "predictions.csv")
    assert "name it with --data" in error(site.run, "--data", tmp_path / "moved.csv")
    assert "None of its images is found" in error(site.run, "--images", tmp_path)
    assert "scored on other reports" in error(site.run, "--data", sites["zh"].archive)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Name another with --port" in error(site.run, "--port", taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "waitress", None)
    assert "pip install -e '.[review]'" in error(site.run)
