import csv

import numpy as np
import pytest
from PIL import Image

from cmas_jax.data.phantoms import (
    LEFT,
    RIGHT,
    TERMS,
    Finding,
    choose_findings,
    draw_chest,
    write_phantoms,
    write_report,
)
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon


def written(folder, count=12, seed=0, language="en", size=32):
    with write_phantoms(folder, count, seed, language, size).open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    return rows, [(folder / row["images"]).read_bytes() for row in rows]


def test_the_seed_decides_everything_and_the_language_only_the_words(tmp_path):
    rows, images = written(tmp_path / "first")
    assert list(rows[0]) == ["id", "patient", "images", "findings", "impression", "view", "tags"]
    assert written(tmp_path / "fewer", count=5) == (rows[:5], images[:5])
    assert len({*images, *written(tmp_path / "other", seed=1)[1]}) == 24
    chinese, same_images = written(tmp_path / "chinese", language="zh")
    assert same_images == images
    assert [row["tags"] for row in chinese] == [row["tags"] for row in rows]
    assert all(row["findings"].endswith("。") for row in chinese)


@pytest.mark.parametrize("size", [32, 97, 300])
def test_any_size_is_drawn(tmp_path, size):
    rows, _ = written(tmp_path, count=1, size=size)
    with Image.open(tmp_path / rows[0]["images"]) as image:
        assert (image.mode, image.size) == ("L", (size, size))


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_labeller_reads_exactly_the_drawn_findings(language):
    labeller, random = Labeller(Lexicon.load("", language)), np.random.default_rng(0)
    abnormal, seen = [], set()
    for _ in range(400):
        findings = choose_findings(random)
        body, impression = write_report(findings, language, random)
        labelled = labeller.label(body)
        assert labelled.terms == set(findings), body
        assert labeller.label(impression, "impression").terms == set(findings), impression
        assert sum(sentence.abnormal for sentence in labelled.sentences) == len(findings), body
        abnormal += [sentence.abnormal for sentence in labelled.sentences]
        seen.update(findings)
    assert seen == set(TERMS)
    assert np.mean(abnormal) < 0.3


def change_by(term, finding):
    """Where a finding shifts the brightness by over 30 levels, on the same anatomy."""
    with_it, without = (draw_chest(drawn, 64, np.random.default_rng(1)).astype(int) for drawn in ({term: finding}, {}))
    return np.abs(with_it - without) > 30


@pytest.mark.parametrize("term", TERMS)
def test_each_finding_shows_at_64_pixels_and_grows(term):
    small, large = (change_by(term, Finding(LEFT, extent == 1, extent)).sum() for extent in (0, 1))
    assert 15 <= small < large


@pytest.mark.parametrize("term", sorted(set(TERMS) - {"cardiomegaly"}))
@pytest.mark.parametrize(("side", "word", "on_image_right"), [(LEFT, "left", True), (RIGHT, "right", False)])
def test_the_patients_left_is_on_the_images_right(term, side, word, on_image_right):
    finding = Finding(side, True, 1.0)
    assert (np.nonzero(change_by(term, finding))[1].mean() > 32) == on_image_right
    assert all(word in text.lower() for text in write_report({term: finding}, "en", np.random.default_rng(0)))
