"""A made-up archive and predictions with known outcomes, beside the tiny run's weights."""

import dataclasses
import functools
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from etils import epath
from PIL import Image

from cmas_jax.io.files import write_csv
from cmas_jax.pages.review.app import Tokens, create_app, open_ratings
from cmas_jax.pages.review.collection import open_collection
from cmas_jax.runs.run import Run
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, Vocabulary


class Words(NamedTuple):
    clear: str
    left: str
    right: str
    heart: str
    fixed: str
    peer: str
    impression: str


WORDS = {
    "en": Words(
        *("The lungs are clear.", "Left pleural effusion.", "Right pleural effusion.", "The heart is enlarged."),
        *("The bones are intact.", "The trachea is midline.", "See above."),
    ),
    "zh": Words(
        "双肺清晰。", "左侧胸腔积液。", "右侧胸腔积液。", "心影增大。", "骨质未见异常。", "气管居中。", "见上述。"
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

    def app(self, ratings, size=2, seed=0, sources=None):
        collection = _opened(tuple(map(str, sources or (self.run, self.peer))))
        return create_app(collection, open_ratings(collection, ratings, size, seed), Tokens("owner", "rater"))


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
        scored = {  # the reference, and what the run wrote
            "s-found": (words.right, words.right + words.clear),
            "s-missed": (words.left + words.heart, words.heart),
            "s-invented": (words.clear, words.left),
            "s-side": (words.right, words.left),
            f"=a/b&c {HOSTILE}": (words.clear + HOSTILE, HOSTILE + words.clear),
        }
        rows = [[name, "test", reference] for name, (reference, _) in scored.items()]
        rows += [[split, split, words.fixed] for split in ("train", "validation")]
        for number, row in enumerate(rows):
            ramp = np.linspace(0, 255, 900 * 600).reshape(900, 600).astype(np.uint8)
            Image.fromarray(np.roll(ramp, number, 0)).save(folder / f"film{number}.png", compress_level=1)
            row += [words.impression, f"p{number}", f"film{number}.png" + "|film6.png" * (number == 1)]
        write_csv(site.archive, ("id", "split", "findings", "impression", "patient", "images"), rows)
        _copy_run(trained_run, site.run, language, site.archive)
        write_csv(
            site.run / "predictions.csv",
            ("id", "patient", "findings", "impression", "reference_findings", "reference_impression"),
            [[name, "", own, words.impression, wanted, words.impression] for name, (wanted, own) in scored.items()],
        )
        write_csv(site.peer, ("id", "prediction"), [[name, words.peer] for name in reversed(scored)])
    return made


@pytest.fixture(params=WORDS)
def site(request, sites):
    return sites[request.param]
