"""Loading from the model hub, through its own client. The hub is a stand-in on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

import cmas_jax
from cmas_jax.cli import main
from cmas_jax.runs.hub import local_folder

COMMIT = "c0ffee" + "0" * 34
TOKEN = "hf_made_up"


class Hub(BaseHTTPRequestHandler):
    """The hub's API for a model's revision, its tree and its files, with the hub's headers and error codes."""

    def do_GET(self):
        self.server.asked.append(self.path)
        match urlsplit(self.path).path.strip("/").split("/"):
            case ["api", "models", owner, name]:
                kind, revision, path = "revision", "main", []
            case ["api", "models", owner, name, kind, revision, *path] | [owner, name, kind, revision, *path]:
                pass
            case _:
                return self.answer(404, b"")
        files, signed_in = self.server.repositories.get(f"{owner}/{name}"), "Authorization" in self.headers
        if files is None or (name == "private" and self.headers["Authorization"] != f"Bearer {TOKEN}"):
            # The hub does not tell a private repository from a missing one.
            return self.answer(404 if signed_in else 401, b"{}", {"X-Error-Code": "RepoNotFound"})
        if revision not in ("main", COMMIT):
            return self.answer(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        oids = {file: hashlib.sha1(b"blob %d\0" % len(own) + own).hexdigest() for file, own in files.items()}
        if kind == "revision":
            model = {"id": f"{owner}/{name}", "sha": COMMIT, "siblings": [{"rfilename": file} for file in files]}
            return self.answer(200, json.dumps(model).encode())
        if kind == "tree":
            tree = [{"type": "file", "path": file, "size": len(files[file]), "oid": oids[file]} for file in files]
            return self.answer(200, json.dumps(tree).encode())
        if name == "gated":
            return self.answer(401, b"{}", {"X-Error-Code": "GatedRepo"})
        if (file := "/".join(path)) not in files:
            return self.answer(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        return self.answer(200, files[file], {"X-Repo-Commit": COMMIT, "ETag": f'"{oids[file]}"'})

    do_HEAD = do_GET

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hub(exported):
    files = {str(path.relative_to(exported)): path.read_bytes() for path in exported.rglob("*") if path.is_file()}
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.asked = []
    server.repositories = {f"lab/{name}": files for name in ("chest", "private", "gated")}
    server.repositories["lab/other"] = {"config.json": b"{}"}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def python(hub, tmp_path):
    """A process of its own, as the hub's client reads its address once."""

    def run(script, *words, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hub")}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1", **variables}
        command = [sys.executable, "-c", script, *map(str, words)]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)

    hub.asked.clear()
    return run


COMMAND = "import sys; from cmas_jax.cli import main; sys.exit(main(sys.argv[1:]))"
FIND = "import sys; from cmas_jax.runs.run import Run; print(Run.open(sys.argv[1]).sections)"


def test_an_export_loads_from_the_hub_without_its_code_and_then_offline(python, hub, model, images):
    script = "import cmas_jax, json, sys; print(json.dumps(cmas_jax.load('lab/chest').generate(sys.argv[1])))"
    done = python(script, images[0])
    assert json.loads(done.stdout) == model.generate(images[0]), done.stderr
    assert "lab/chest from the model hub, at commit c0ffee0" in done.stderr
    assert "inference.py" in hub.repositories["lab/chest"] and not any(".py" in path for path in hub.asked)
    hub.asked.clear()
    assert "findings" in python(FIND, f"lab/chest@{COMMIT}", HF_HUB_OFFLINE="1").stdout
    assert not hub.asked


def test_a_hub_that_cannot_be_reached_gives_one_line(python):
    (line,) = python(COMMAND, "export", "lab/chest", "out", HF_HUB_OFFLINE="1").stderr.splitlines()
    assert "the download failed" in line


def test_a_private_repository_opens_with_its_token(python, tmp_path):
    (tmp_path / "lab").mkdir()  # the scheme says that this folder is not meant
    assert "findings" in python(FIND, "hf://lab/private", HF_TOKEN=TOKEN).stdout


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lab/missing", "missing or private"),
        ("lab/private", "missing or private"),
        ("lab/gated", "must grant you access"),
        ("lab/chest@v9", "no revision 'v9'"),
        ("lab/other", "no export of cmas-jax"),
    ],
)
def test_what_cannot_be_loaded_gives_one_clear_line(python, name, cause):
    done = python(COMMAND, "export", name, "out")
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: lab/") and cause in line


@pytest.mark.parametrize("name", ["runs/bset", "models/bset", "./lab/chest", "/lab/chest", "~/chest", "a/b/c", "chest"])
def test_a_mistyped_path_is_not_sent_to_the_hub(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("The hub was asked."))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    assert local_folder(name) == name
    assert main(["export", name, "out"]) == 2
    assert "is not a run folder" in capsys.readouterr().err
    with pytest.raises(cmas_jax.InputError, match="is not a run folder"):
        cmas_jax.load(type(tmp_path)("lab/chest"))
