"""A stand-in for Cloud Storage's JSON API on loopback, with one ordinary bucket.

As in the real service, names are flat: there are no folders, and a listing only groups the names under a prefix. Each
write gives its object a new generation, which a request can make a precondition.
"""

import base64
import contextlib
import hashlib
import itertools
import json
import re
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

NAME = "scans"
_ROUTE = re.compile(r"(?:/upload|/download)?/storage/v1/b/(?P<bucket>[^/]+)(?P<objects>/o(?:/(?P<name>.+))?)?/?")
_PAGE = 7  # the service may give fewer than were asked for


class Stored(NamedTuple):
    content: bytes
    generation: int
    updated: str


class Bucket(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.uploads, self.downloads, self.lock = {}, [], [], threading.RLock()
        self.refusal = None  # the status to give to every request
        self.before_write = lambda name: None
        self._generations = itertools.count(int(time.time() * 1e6))

    def put(self, name, content):
        with self.lock:
            generation = next(self._generations)
            # A second passes with each write, as the service takes no more than one a second to an object.
            updated = datetime.fromtimestamp(1.7e9 + generation % 10**8, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
            self.objects[name] = Stored(content, generation, updated)

    def upload(self, folder, prefix):
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())

    def download(self, prefix, folder):
        for name, stored in self.objects.items():
            if name.startswith(f"{prefix}/"):
                file = folder / name.removeprefix(f"{prefix}/")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(stored.content)

    def handle_error(self, *_):
        """Clients are killed in the middle of their requests."""


@contextlib.contextmanager
def served(monkeypatch, tmp_path):
    """Gives every client, here and in new processes, this address, and keeps each from looking for credentials."""
    import fsspec.config

    with Bucket() as bucket:
        environment = {
            "STORAGE_EMULATOR_HOST": bucket.address,
            "FSSPEC_GCS_TOKEN": "anon",
            "GCSFS_NO_TELEMETRY": "1",  # which would ask the machine's metadata server
            "TENSORSTORE_GCS_HTTP_URL": bucket.address,
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",  # TensorStore looks no further
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "no-credentials"),  # and nor does Orbax
            "NO_GCE_CHECK": "true",
            "EPATH_USE_TF": "false",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(fsspec.config.conf.setdefault("gcs", {}), "token", "anon")
        threading.Thread(target=bucket.serve_forever, args=(0.01,)).start()
        try:
            yield bucket
        finally:
            bucket.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _respond(self):
        address, length = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        self.query, body = dict(parse_qsl(address.query)), self.rfile.read(length)
        if len(body) < length:  # an upload that is cut off leaves nothing
            raise ConnectionError
        with self.server.lock:
            status, content, headers = self._answer(_ROUTE.fullmatch(address.path), body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = _respond

    def _answer(self, route, body):
        if self.server.refusal:
            return _error(self.server.refusal, "The caller does not have access to the bucket.")
        if not route or route["bucket"] != NAME:
            return _error(404, "The specified bucket does not exist.")
        if not route["objects"]:
            return 200, {"kind": "storage#bucket", "name": NAME}, {}
        if not route["name"]:
            return self._list() if self.command == "GET" else self._upload(body)
        name = unquote(route["name"])
        stored = self.server.objects.get(name)
        if not stored or self.query.get("generation", str(stored.generation)) != str(stored.generation):
            return _error(404, f"No such object: {NAME}/{name}")
        if unmet := self._unmet(name, self.query):
            return unmet
        if self.command == "DELETE":
            del self.server.objects[name]
            return 204, b"", {}
        return self._read(name, stored) if self.query.get("alt") == "media" else (200, self._resource(name), {})

    def _unmet(self, name, query):
        generation = str(stored.generation if (stored := self.server.objects.get(name)) else 0)
        if query.get("ifGenerationMatch", generation) != generation:
            return _error(412, "At least one of the pre-conditions you specified did not hold.")
        return (304, b"", {}) if query.get("ifGenerationNotMatch") == generation else None

    def _resource(self, name):
        content, generation, updated = self.server.objects[name]
        numbers = {"size": str(len(content)), "generation": str(generation), "metageneration": "1"}
        digest = base64.b64encode(hashlib.md5(content).digest()).decode()
        times = {"updated": updated, "timeCreated": updated}
        return {"kind": "storage#object", "bucket": NAME, "name": name, "md5Hash": digest, **numbers, **times}

    def _read(self, name, stored):
        self.server.downloads.append(name)
        size, headers = len(stored.content), {"x-goog-generation": stored.generation, "x-goog-metageneration": 1}
        if "Range" not in self.headers:
            return 200, stored.content, headers
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start, stop = (int(first), min(int(last or size) + 1, size)) if first else (max(size - int(last), 0), size)
        if start >= size:
            return _error(416, "The requested range cannot be satisfied.")
        return 206, stored.content[start:stop], headers | {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}

    def _list(self):
        prefix, delimiter, entries = self.query.get("prefix", ""), self.query.get("delimiter"), {}
        for name in sorted(self.server.objects):
            within = self.query.get("startOffset", "") <= name < self.query.get("endOffset", "\U0010ffff")
            if name.startswith(prefix) and within:
                head, found, _ = name[len(prefix) :].partition(delimiter) if delimiter else (name, "", "")
                entries[prefix + head + found if found else name] = "prefixes" if found else "items"
        left = [entry for entry in entries if entry > self.query.get("pageToken", "")]
        page = left[: min(int(self.query.get("maxResults", _PAGE)), _PAGE)]
        listing = {"kind": "storage#objects"} | ({"nextPageToken": page[-1]} if page != left else {})
        for entry in page:
            listing.setdefault(entries[entry], []).append(self._resource(entry) if entries[entry] == "items" else entry)
        return 200, listing, {}

    def _upload(self, body):
        if "upload_id" in self.query:
            return self._upload_part(body)
        if self.query["uploadType"] == "resumable":
            self.server.uploads.append((self.query | json.loads(body or "{}"), bytearray()))
            session = f"/upload/storage/v1/b/{NAME}/o?uploadType=resumable&upload_id={len(self.server.uploads) - 1}"
            return 200, b"", {"Location": self.server.address + session}
        if self.query["uploadType"] == "media":
            return self._write(self.query, body)
        parts = re.split(rb"\r?\n?--" + self.headers.get_param("boundary").encode(), body)[1:3]
        metadata, content = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1] for part in parts)
        return self._write(self.query | json.loads(metadata), content)

    def _upload_part(self, body):
        query, content = self.server.uploads[int(self.query["upload_id"])]
        content += body
        if self.headers["Content-Range"].rpartition("/")[2] == str(len(content)):
            return self._write(query, bytes(content))
        return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}

    def _write(self, query, content):
        self.server.before_write(name := query["name"])
        if unmet := self._unmet(name, query):
            return unmet
        self.server.put(name, content)
        return 200, self._resource(name), {}


def _error(status, message):
    return status, {"error": {"code": status, "message": message}}, {"Content-Type": "application/json"}
