"""A made-up archive and predictions with known outcomes, beside the tiny run's weights."""

import csv
import dataclasses
import functools
import io
import secrets
import shutil
import socket
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from etils import epath
from PIL import Image

from cmas_jax.io.files import write_csv
from cmas_jax.pages.review.app import create_app, open_ratings, serve
from cmas_jax.pages.review.blind import draw_sample
from cmas_jax.pages.review.collection import open_collection
from cmas_jax.runs.run import Run
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, Vocabulary


class Words(NamedTuple):
    clear: str
    left: str
    right: str
    heart: str
    control: str  # begins each training report
    peer: str
    impression: str
    earlier: str


WORDS = {
    "en": Words(
        *("The lungs are clear.", "Left pleural effusion.", "Right pleural effusion.", "The heart is enlarged."),
        *("The bones are intact.", "The trachea is midline.", "See above.", "The aorta is unchanged."),
    ),
    "zh": Words(
        *("双肺清晰。", "左侧胸腔积液。", "右侧胸腔积液。", "心影增大。"),
        *("骨质未见异常。", "气管居中。", "见上述。", "主动脉与前片相仿。"),
    ),
}
HOSTILE = '<img src=x onerror=ran=1>"{{7*7}}<script>ran=1'

_opened = functools.cache(open_collection)


class Site(NamedTuple):
    run: Path
    peer: Path
    archive: Path
    language: str
    words: Words
    hostile: str = HOSTILE


def _copy_run(source, folder, language, archive):
    """For Chinese, each word of the vocabulary becomes a character: the weights need not be trained again."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("checkpoints", "logs"))
    run = Run.open(source)
    config = dataclasses.replace(run.config, data=dataclasses.replace(run.config.data, path=str(archive)))
    copy = dataclasses.replace(run, folder=epath.Path(folder), config=config)
    if language == "zh":
        characters = (chr(0x4E00 + n) for n in range(len(run.vocabulary) - len(SPECIAL_TOKENS)))
        vocabulary = Vocabulary((*SPECIAL_TOKENS, *characters))
        copy = dataclasses.replace(copy, vocabulary=vocabulary, lexicon=Lexicon.load("", "zh"))
        for name in (*run.sections, "word-patients"):
            copy.write(name, run.read(name))
    copy.save()


@pytest.fixture(scope="session")
def sites(trained_run, tmp_path_factory):
    made = {}
    for language, words in WORDS.items():
        folder = tmp_path_factory.mktemp(language)
        site = made[language] = Site(folder / "alpha", folder / "beta.csv", folder / "studies.csv", language, words)
        left, right, clear, heart, peer = words.left, words.right, words.clear, words.heart, words.peer
        scored = {  # the reference's Findings, alpha's and beta's
            "s-found": (right, right + clear, peer),
            "s-missed": (left + heart, heart, left),
            "s-invented": (clear, left, peer),
            "s-side2": (clear + "XXXX", clear, None),
            "s-side": (right, left, peer),
            f"=a/b&c {HOSTILE}": (clear + HOSTILE, HOSTILE + clear, peer),
            "s-late": (clear, heart, heart + peer),  # only the reference's Impression has the heart
            "s-signs": ("1. Mild COPD +/- bullae.", "Copd.", "mild copd , as before ."),
            "s-blank": (heart + "XXXX", clear, peer),
            "s-earlier": (words.earlier, clear, peer),
            "s-gone": (clear, clear, peer),  # its image is deleted
        }
        studies = {
            name: ("test", own[0], heart if name == "s-late" else words.impression) for name, own in scored.items()
        }
        studies |= {f"train{n}": ("train", words.control + clear * n, words.impression) for n in range(10)}
        studies |= {"sick": ("train", heart, heart), "validation": ("validation", clear, clear)}
        ramp, rows = np.linspace(0, 255, 900 * 600).reshape(900, 600).astype(np.uint8), []
        for number, (name, study) in enumerate(studies.items()):
            Image.fromarray(np.roll(ramp, number, 0)).save(folder / f"film{number}.png", compress_level=1)
            images = f"film{number}.png" + "|film20.png" * (name == "s-missed")
            rows.append([name, *study, f"p{number}", images, "Fell off a ladder" * (name == "s-found")])
        write_csv(site.archive, ("id", "split", "findings", "impression", "patient", "images", "indication"), rows)
        (folder / f"film{list(studies).index('s-gone')}.png").unlink()
        _copy_run(trained_run, site.run, language, site.archive)
        write_csv(
            site.run / "predictions.csv",
            ("id", "patient", "findings", "impression", "reference_findings", "reference_impression"),
            [[name, "", own[1], words.impression, *studies[name][1:]] for name, own in scored.items()],
        )
        write_csv(site.peer, ("id", "prediction"), [[name, own[2]] for name, own in reversed(scored.items()) if own[2]])
    return made


@pytest.fixture
def site(request, sites):
    """In English, unless the test's parameter names a language."""
    return sites[getattr(request, "param", "en")]


class Server:
    """The app's own server, on one loopback port for all tests. Giving it a new `app` is a restart."""

    def __init__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.address, self.app = f"http://127.0.0.1:{listener.getsockname()[1]}", None
        threading.Thread(target=serve, args=[lambda *call: self.app(*call), listener], daemon=True).start()


class Review:
    """`owner` is a client that has opened the printed address. It opens no socket."""

    def __init__(self, server, site, path):
        self.server, self.site, self.path, self.address = server, site, path, server.address

    def start(self, *sources, size=2, seed=0):
        collection = _opened(tuple(map(str, sources or (self.site.run, self.site.peer))))
        self.file = open_ratings(collection, self.path, draw_sample(collection, size, seed))
        self.token = secrets.token_hex()
        self.app = self.server.app = create_app(collection, self.file, self.token)
        self.owner = self.app.test_client()
        self.home = self.owner.get(f"/?token={self.token}").location
        return self

    def printed(self, page=""):
        """The printed address, made to lead to one of the owner's pages."""
        return f"{self.address}/{page}{'&' if '?' in page else '?'}token={self.token}"

    def get(self, page):
        return self.owner.get(self.home + page)

    def table(self, page):
        return list(csv.DictReader(io.StringIO(self.get(page).data.decode("utf-8-sig"))))

    def add_rater(self, name):
        """Gives the path of their link."""
        assert self.owner.post(f"{self.home}raters", data={"name": name}).status_code == 303
        return f"/rate/{list(self.file.raters().values())[-1].link}"

    def rate(self, link, number=1, ranks=(1, 1, 1, 1), errors=0, **changes):
        reports = [{"rank": rank, "counts": [errors * at] + [0] * 9} for at, rank in enumerate(ranks)]
        sent = {"replaces": 0, "finished": True, "reports": reports} | changes
        return self.app.test_client().put(f"{link}/{number}", json=sent)


@pytest.fixture(scope="session")
def server():
    return Server()


@pytest.fixture
def review(server, site, tmp_path):
    return Review(server, site, tmp_path / "ratings.sqlite").start()
