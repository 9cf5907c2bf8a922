import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.images import read_image
from cmas_jax.errors import InputError
from cmas_jax.inference.studies import Studies

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(3, 250, (150, 140), np.uint8)


def studies(images, **options):
    source = Studies(images, DataConfig(stored_size=32), **options)
    return [[source.decoded(image).pixels for image in study.images] for study in source.studies]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_a_pngs_pixels_are_read_as_the_file_is(tmp_path, dtype, channels):
    pixels = RANDOM.integers(0, 250 if dtype is np.uint8 else 4096, (50, 40, *channels), dtype)
    (path := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    with Image.open(path) as image:
        given = [pixels, pixels.astype(np.int64), pixels.astype(np.float32), image]
        given += [pixels / 255, (pixels / 255).astype(np.float32), Image.fromarray(pixels)] if dtype is np.uint8 else []
        np.testing.assert_array_equal(studies(given), [[read_image(path, 32)]] * len(given))


def test_a_pil_image_is_turned_upright_and_left_as_it_was(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for name in ("a.jpg", "a.png"):
        Image.fromarray(GREY).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / "a.jpg") as lazy, Image.open(tmp_path / "a.png") as loaded:
        loaded.load()
        np.testing.assert_array_equal(studies([lazy, loaded]), studies(tmp_path))
        assert np.asarray(lazy).shape == np.asarray(loaded).shape == GREY.shape
    with Image.open(tmp_path / "a.jpg") as closed:
        pass
    with pytest.raises(InputError, match="closed"):
        studies(closed)


def test_an_arrays_range_does_not_matter():
    (plain,), (standardised,) = studies([GREY[..., None], (GREY - GREY.mean()) / GREY.std()])
    assert np.abs(plain.astype(int) - standardised).mean() < 2


def test_a_list_is_one_studys_views_and_a_column_of_paths_is_a_list(tmp_path):
    Image.fromarray(GREY).save(path := tmp_path / "a.png")
    assert list(map(len, studies([GREY, [path, GREY.T], (GREY,), path]))) == [1, 2, 1, 1]
    assert list(map(len, studies([GREY, path], one_study=True))) == [2]
    np.testing.assert_array_equal(studies(np.array([str(path)])), studies(GREY))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (np.zeros((3, 64, 64)), "channels last"),
        (np.zeros((8, 64, 64)), "go in a list"),
        (np.zeros((8, 64, 64, 1)), "go in a list"),
        (np.zeros((0, 0)), "not one image"),
        (np.zeros((64, 64), bool), "no grey levels"),
        ([GREY, [GREY, np.full((64, 64), np.nan)]], r"images\[1\]\[1\]: some pixels are not finite"),
        (np.broadcast_to(np.uint8(0), (9000, 9000)), "over the limit"),
        (GREY.tolist(), "An image is a path"),
        ([GREY, []], "at least one view"),
        ([[GREY, "absent.png"]], "absent.png: no such file"),
    ],
)
def test_what_is_not_one_image_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        studies(given)
