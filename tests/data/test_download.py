import io
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from cmas_jax.data.download import fetch_iu_xray
from cmas_jax.errors import InputError
from cmas_jax.io import limits

REPORTS, IMAGES = "NLMCXR_reports.tgz", "NLMCXR_png.tgz"
IMAGE = np.random.default_rng(0).bytes(50_000)


def tgz(name, content):
    buffer, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(content)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, name = self.server, self.path.lstrip("/")
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        site.requests.append((name, asked))
        if name not in site.files:
            return self.send_error(404)
        start = asked if site.ranges else 0
        body = site.files[name][start:]
        if not body:
            return self.send_error(416)
        self.send_response(206 if start else 200)
        if site.states_size:
            self.send_header("Content-Length", str(len(body)))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{start + len(body)}")
        self.end_headers()
        self.wfile.write(body[: site.cuts.pop(0)] if name == IMAGES and site.cuts else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch, tmp_path):
    """A server on loopback. `cuts` are the numbers of bytes after which it drops its next image downloads."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {REPORTS: tgz("1.xml", b"<report/>"), IMAGES: tgz("CXR1.png", IMAGE)}
        server.requests, server.cuts, server.ranges, server.states_size = [], [], True, True
        server.folder = tmp_path / "downloads" / "iu_xray"
        server.fetch = lambda: fetch_iu_xray(tmp_path, f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def assert_fetches(site, image=IMAGE):
    reports, images = site.fetch()
    assert reports.read_bytes() == site.files[REPORTS]
    assert (images / "CXR1.png").read_bytes() == image


def offsets(site):
    return [start for name, start in site.requests if name == IMAGES]


def test_each_archive_is_fetched_once(site):
    assert_fetches(site)
    assert_fetches(site)
    assert site.requests == [(REPORTS, 0), (IMAGES, 0)]


def test_archives_saved_by_hand_need_no_network(site):
    site.folder.mkdir(parents=True)
    for name, content in site.files.items():
        (site.folder / name).write_bytes(content)
    assert_fetches(site)
    assert site.requests == []


def test_dropped_connections_resume_for_as_long_as_they_get_further(site):
    site.cuts = [10_000] * 4
    assert_fetches(site)
    assert offsets(site) == [0, 10_000, 20_000, 30_000, 40_000]


def test_a_server_that_ignores_range_starts_over(site):
    site.ranges, site.cuts = False, [10_000]
    assert_fetches(site)
    assert offsets(site) == [0, 10_000]


def test_a_later_run_goes_on(site):
    site.cuts = [10_000, *[0] * 20]
    with pytest.raises(InputError, match="the download failed"):
        site.fetch()
    site.cuts = []
    assert_fetches(site)
    assert set(offsets(site)[1:]) == {10_000}


def test_a_run_that_was_killed_after_the_last_byte_goes_on(site):
    site.folder.mkdir(parents=True)
    (site.folder / f"{IMAGES}.partial").write_bytes(site.files[IMAGES])
    assert_fetches(site)


@pytest.mark.parametrize("damage", [lambda good: good[:9000] + b"flip" + good[9004:], lambda _: b"<html>Sign in"])
def test_a_corrupt_archive_is_refused_and_not_kept(site, damage):
    good = site.files[IMAGES]
    site.files[IMAGES] = damage(good)
    with pytest.raises(InputError, match="not a whole archive"):
        site.fetch()
    site.files[IMAGES] = good
    assert_fetches(site)
    assert offsets(site) == [0, 0]


@pytest.mark.parametrize("states_size", [True, False])
def test_a_download_over_the_limit_is_refused_and_not_kept(site, monkeypatch, states_size):
    monkeypatch.setattr(limits, "MAX_DOWNLOAD_BYTES", 20_000)
    site.states_size = states_size
    with pytest.raises(InputError, match=f"{IMAGES}: is over the limit"):
        site.fetch()
    assert not any(path.stat().st_size for path in site.folder.glob(f"{IMAGES}*"))


def test_a_download_that_expands_past_the_limit_is_refused(site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 20_000)
    with pytest.raises(InputError, match="not a whole archive"):
        site.fetch()


def test_a_missing_file_is_not_asked_for_again(site):
    del site.files[IMAGES]
    with pytest.raises(InputError, match=f"404.*save the file yourself as .*{IMAGES}"):
        site.fetch()
    assert offsets(site) == [0]


def test_an_archive_cannot_write_outside_its_folder(site, tmp_path):
    site.files[IMAGES] = tgz("../outside.png", IMAGE)
    with pytest.raises(InputError, match="outside"):
        site.fetch()
    assert not list(tmp_path.rglob("outside.png"))
