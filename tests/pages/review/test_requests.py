"""The app's guards, blinding and files, through Flask's test client, which opens no socket."""

import csv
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
from cmas_jax.pages.review.blind import draw_sample
from cmas_jax.pages.review.collection import open_collection
from cmas_jax.pages.review.ratings import COUNTS, RatingsFile
from cmas_jax.pages.review.trial import MAX_UPLOAD_BYTES


@pytest.fixture
def site(sites):
    return sites["en"]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "ratings.sqlite"


def client_of(app, token="owner"):
    client = app.test_client()
    assert client.get(f"/rate?token={token}").status_code == 200
    return client


def rate(client, number=1, rater="a", **changes):
    page = client.get(f"/rate/{number}?rater={rater}").text
    reports = [{"rank": 1, "counts": [0] * len(COUNTS)}] * page.count('class="report rated"')
    sent = {"seal": re.search(r'data-seal="(\w+)"', page)[1], "finished": True, "reports": reports} | changes
    return client.put(f"/rate/{number}?rater={rater}", json=sent)


def test_every_route_needs_a_token_and_a_raters_opens_only_the_blind_pages(site, file):
    app = site.app(file)
    rater, routes = client_of(app, "rater"), list(app.url_map.iter_rules())
    assert len(routes) > 10
    for route in routes:
        path = route.rule.replace("<int:number>", "1")
        for method in route.methods:
            for query in ("", "?token=", "?token=wrong", "?token=胸"):
                answer = app.test_client().open(path + query, method=method)
                assert answer.status_code == 403 and "alpha" not in answer.text and "Set-Cookie" not in answer.headers
            assert (rater.open(path, method=method).status_code == 403) != path.startswith("/rate")


def test_another_sites_requests_are_refused(site, file):
    client = client_of(site.app(file))
    assert client.get("/studies?token=owner", headers={"Host": "rebound.invalid"}).status_code == 400
    for origin in ("http://other.invalid", "http://localhost:1", "null"):
        assert client.put("/rate/1?rater=a", json={}, headers={"Origin": origin}).status_code == 403
    answer = client.get("/studies?token=owner", headers={"Origin": "http://localhost"})
    assert answer.status_code == 200 and answer.headers["Cache-Control"] == "no-store"
    assert "HttpOnly" in answer.headers["Set-Cookie"] and "SameSite=Strict" in answer.headers["Set-Cookie"]


def test_only_the_scored_studies_images_are_served(site, file):
    client, outside = client_of(site.app(file)), site.archive.parent / "film5.png"
    paths = ["/run.json", "/../film5.png", "/static/../film5.png", "/image?id=../film5.png", f"/image?id={outside}"]
    paths += [
        "/image?id=train",
        "/image?id=s-found&view=0",
        "/image?id=s-found&view=2",
        "/rate/0/image",
        "/rate/3/image",
    ]
    assert [client.get(path).status_code for path in paths] == [404] * len(paths)
    served = Image.open(io.BytesIO(client.get("/image?id=s-missed&view=2").data))
    assert np.array_equal(served, Image.open(site.archive.parent / "film6.png"))


def test_uploads_past_the_limits_or_of_no_image_are_refused(site, file):
    client = client_of(site.app(file))

    def upload(contents):
        files = [(io.BytesIO(content), "../a.png") for content in contents]
        answer = client.post("/try", data={"run": "alpha", "images": files})
        return answer.status_code, answer.text

    assert client.application.config["MAX_CONTENT_LENGTH"] == MAX_UPLOAD_BYTES
    client.application.config["MAX_CONTENT_LENGTH"] = 10_000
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
        assert status == 400 and cause in message and "cmas-jax-upload" not in message


def test_a_blind_page_differs_only_in_the_reports_text_and_their_order_is_random(site, file):
    client, orders = client_of(site.app(file, size=5), "rater"), set()
    for number in range(1, 6):
        for rater in "abcd":
            page = client.get(f"/rate/{number}?rater={rater}").text
            body = page[page.index("<body") : page.index("<script")]
            assert not re.search("alpha|beta|reference|fixed|s-found|s-side|film\\d|s-missed|s-invented", body)
            reports = re.findall(r'<section class="report rated".*?</section>', body, re.DOTALL)
            bare = {re.sub(r'lang="en">.*?<|[Rr]eport [A-D]|rank\d| autofocus', "", report) for report in reports}
            assert len(reports) == 4 and len(bare) == 1
            orders.add(next(place for place, report in enumerate(reports) if site.words.fixed in report))
    assert orders == {0, 1, 2, 3}


def test_the_sample_follows_its_seed_and_writes_every_report_alike(site, tmp_path):
    ids = ["s-found", "s-missed", "s-invented", "s-side"]
    (loud := tmp_path / "loud.json").write_text(json.dumps(dict.fromkeys(ids, "1. THE BONES  are intact .")))
    collection = open_collection([str(site.run), str(loud)])
    studies = [[case.study for case in draw_sample(collection, *own).cases] for own in ((9, 0), (2, 0), (9, 1))]
    assert sorted(studies[0]) == sorted(ids) and studies[1] == studies[0][:2] and studies[2] != studies[0]
    sample = draw_sample(collection, 1, 0)
    assert sample.cases[0].reports["loud.json"] == sample.cases[0].reports["fixed report"] == (site.words.fixed, "")
    assert len(sample.shown(1, "a")) == 3
    assert draw_sample(open_collection([str(site.run)]), 1, 0).cases[0].sections() == ["findings", "impression"]


def test_a_faulty_rating_is_refused_whole(site, file):
    client, sound = client_of(site.app(file)), {"rank": 1, "counts": [0] * len(COUNTS)}
    faults = [{"rank": rank} for rank in (None, 0, 5, True, "1")]
    faults += [{"counts": counts} for counts in ([0], [-1] * 10, [10] * 10, [0.5] * 10, "0000000000")]
    assert {rate(client, reports=[sound] * 3 + [sound | fault]).status_code for fault in faults} == {400}
    assert rate(client, reports=[sound] * 3).status_code == 400 and rate(client, seal="old").status_code == 409
    assert [client.get(f"/rate/1?rater={name}").status_code for name in ("+", "x" * 61, "a%00")] == [400] * 3
    assert not file.exists()


def test_a_ratings_file_that_cannot_be_made_is_announced_and_nothing_passes_for_saved(site, tmp_path, caplog):
    client = client_of(site.app(tmp_path / "absent" / "ratings.sqlite"))
    assert "No rating can be saved" in caplog.text
    assert (answer := rate(client)).status_code == 400 and "cannot hold ratings" in answer.text


def test_first_ratings_that_come_together_are_all_kept(site, file):
    app = site.app(file)
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda rater: rate(client_of(app), rater=rater).status_code, "abcdef")) == {204}
    assert len(RatingsFile(file, None).read()) == 6 * 4


def test_a_begun_rating_keeps_its_own_sample(site, file, caplog):
    first, rival = client_of(site.app(file)), client_of(site.app(file, seed=1))
    assert rate(first).status_code == 204
    assert "Another review has begun" in rate(rival).text
    later = client_of(site.app(file, size=1, sources=[site.run]))
    assert "goes on with those: 2 studies, with alpha, beta.csv, reference, fixed report" in caplog.text
    assert later.get("/rate/2?rater=a").text == first.get("/rate/2?rater=a").text


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("PRAGMA user_version=2", "format version 2, not 1"),
        ("PRAGMA application_id=1", "another program's"),
        ("UPDATE reports SET study='gone'", "another archive"),
        ("DROP TABLE reports", "cannot hold ratings"),
    ],
)
def test_a_ratings_file_that_does_not_fit_is_left_alone(site, file, statement, cause):
    rate(client_of(site.app(file)))
    sqlite3.connect(file, isolation_level=None).execute(statement).connection.close()
    before = file.read_bytes()
    with pytest.raises(InputError, match=cause):
        site.app(file)
    assert file.read_bytes() == before


def test_the_filtered_list_exports_and_a_section_narrows_it(site, file):
    client = client_of(site.app(file))

    def listed(query):
        return list(csv.DictReader(io.StringIO(client.get(f"/studies.csv?{query}").data.decode("utf-8-sig"))))

    assert [(r["id"], r["missed"], r["found"]) for r in listed("outcome=missed")] == [
        ("s-missed", "effusion", "cardiomegaly")
    ]
    assert len(listed("outcome=missed&section=findings")) == 1 and not listed("outcome=missed&section=impression")
    assert listed("text=ONERROR")[0]["id"].startswith("'=")
    assert client.get("/studies?finding=efusion").status_code == 400


def test_a_run_without_predictions_can_only_be_tried(site, file, tmp_path):
    shutil.copytree(site.run, tmp_path / "export", ignore=shutil.ignore_patterns("predictions.csv"))
    client = site.app(file, sources=[tmp_path / "export"]).test_client()
    assert "Drop a chest X-ray" in client.get("/?token=owner", follow_redirects=True).text
    assert client.get("/studies").status_code == 404 and client.get("/try?token=rater").status_code == 403


def test_the_command_says_what_is_wrong(site, sites, tmp_path, capsys, monkeypatch):
    def error(*words):
        assert cli.main(["review", "--port=0", *map(str, words)]) == 2
        return capsys.readouterr().err

    (stranger := tmp_path / "stranger.csv").write_text("id,prediction\ns-found,Clear.\nnobody,Clear.\n")
    assert "row 3: no reference has the id 'nobody'" in error(site.run, stranger)
    assert "is not a run folder" in error(site.peer)
    assert "named twice" in error(site.run, site.run / "predictions.csv")
    assert "name it with --data" in error(site.run, "--data", tmp_path / "moved.csv")
    assert "scored on other reports" in error(site.run, "--data", sites["zh"].archive)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Name another with --port" in error(site.run, "--port", taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "waitress", None)
    assert "pip install -e '.[review]'" in error(site.run)
