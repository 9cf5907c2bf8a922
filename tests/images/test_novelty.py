import csv
import io
import os
from pathlib import Path

import numpy as np
import pytest

from cmas_jax.data.images import read_image
from cmas_jax.data.phantoms import choose_findings, draw_chest
from cmas_jax.errors import InputError
from cmas_jax.images.novelty import Familiarity

NOISE = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
BLANK = np.full((64, 64), 90, np.uint8)


@pytest.fixture(scope="module")
def chests():
    random = np.random.default_rng(0)
    return [draw_chest(choose_findings(random), 64, random) for _ in range(350)]


def warned_share(familiarity, images):
    return np.mean([familiarity.warning(image) is not None for image in images])


@pytest.mark.parametrize(("count", "most_false_alarms"), [(10, 0.15), (250, 0.05)])
def test_strange_images_are_warned_of_and_new_chests_are_not(chests, count, most_false_alarms):
    familiarity = Familiarity.fit(iter(chests[:count]))
    assert warned_share(familiarity, chests[250:]) <= most_false_alarms
    assert "unlike" in familiarity.warning(NOISE)
    assert "unlike" in familiarity.warning(np.rot90(chests[-1]))
    assert "blank" in familiarity.warning(BLANK)
    assert "inverted" in familiarity.warning(255 - chests[-1])


@pytest.mark.parametrize("picks", [[], [0], [0, 1, 2, 3], [0] * 30])
def test_too_few_distinct_images_leave_no_trace_and_warn_only_of_blanks(chests, picks):
    familiarity = Familiarity.fit([*(chests[pick] for pick in picks), BLANK])
    assert not familiarity.mean.any()
    assert familiarity.warning(chests[-1]) is None
    assert "blank" in familiarity.warning(BLANK)


def test_it_is_stored_as_a_few_plain_arrays(chests):
    fitted, file = Familiarity.fit(chests[:250]), io.BytesIO()
    np.savez(file, **fitted.to_arrays())
    assert file.tell() < 25_000
    loaded = Familiarity.from_arrays(np.load(io.BytesIO(file.getvalue()), allow_pickle=False))
    images = [NOISE, 255 - chests[0], *chests[250:]]
    assert [loaded.warning(image) for image in images] == [fitted.warning(image) for image in images]
    for arrays in ({}, fitted.to_arrays() | {"format": np.array(99)}):
        with pytest.raises(InputError, match="another format"):
            Familiarity.from_arrays(arrays)


@pytest.mark.skipif("CMAS_JAX_TEST_DATA" not in os.environ, reason="needs real radiographs")
def test_on_real_radiographs():
    data = Path(os.environ["CMAS_JAX_TEST_DATA"])
    with (data / "matched_cxr" / "manifest.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    train, test = (
        [read_image(data / "matched_cxr" / row["images"], 256) for row in rows if row["split"] == split]
        for split in ("train", "test")
    )
    familiarity = Familiarity.fit(train)
    assert warned_share(familiarity, test) < 0.05
    assert warned_share(familiarity, [255 - image for image in test]) > 0.99
    assert warned_share(familiarity, [NOISE, BLANK, read_image(data / "dicom" / "RG3_J2KI.dcm", 256)]) == 1
    assert familiarity.warning(read_image(data / "dicom" / "RG1_J2KI.dcm", 256)) is None
