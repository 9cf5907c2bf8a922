import io
import os
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from cmas_jax.data import images
from cmas_jax.data.images import read_image
from cmas_jax.data.phantoms import LEFT, Finding, draw_chest
from cmas_jax.errors import InputError
from cmas_jax.images.sources import ImageBytes

# Not square, not symmetric, and short of the full range at both ends.
CHEST = draw_chest({"effusion": Finding(LEFT, True, 1.0)}, 160, np.random.default_rng(0))[:, 8:-8] // 4 * 3 + 20
TWELVE_BIT = CHEST.astype(np.uint16) * 16


def encoded(pixels, format="PNG", mode=None, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, format, **options)
    return buffer.getvalue()


def orientation(value):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = value
    return exif


def reversed_palette():
    image, buffer = Image.fromarray(255 - CHEST), io.BytesIO()
    image.putpalette([level for level in range(255, -1, -1) for _ in range(3)])
    image.save(buffer, "PNG")
    return buffer.getvalue()


FORMS = {
    "12 bits in 16": lambda: encoded(TWELVE_BIT),
    "16-bit PNG": lambda: encoded(CHEST.astype(np.uint16) * 257),
    "12 bits in 16-bit RGB PNG": lambda: imagecodecs.png_encode(np.dstack([TWELVE_BIT] * 3)),
    "12 bits in 16-bit grey and alpha": lambda: imagecodecs.png_encode(np.dstack([TWELVE_BIT, TWELVE_BIT | 65535])),
    "12 bits in 16-bit RGB TIFF": lambda: imagecodecs.tiff_encode(np.dstack([TWELVE_BIT] * 3), photometric="rgb"),
    "16-bit TIFF": lambda: encoded(TWELVE_BIT, "TIFF", compression="tiff_lzw"),
    "big-endian TIFF": lambda: encoded(TWELVE_BIT.astype(">u2"), "TIFF"),
    "float TIFF": lambda: encoded(CHEST.astype(np.float32) / 255, "TIFF"),
    "white-is-zero TIFF": lambda: imagecodecs.tiff_encode(255 - CHEST, photometric="miniswhite"),
    "16-bit white-is-zero TIFF": lambda: imagecodecs.tiff_encode(4095 - TWELVE_BIT, photometric="miniswhite"),
    "TIFF with a preview": lambda: encoded(CHEST, "TIFF", save_all=True, append_images=[Image.new("L", (8, 8))]),
    "RGB": lambda: encoded(CHEST, mode="RGB"),
    "RGBA": lambda: encoded(CHEST, mode="RGBA"),
    "grey and alpha": lambda: encoded(CHEST, mode="LA"),
    "palette": reversed_palette,
    "BMP": lambda: encoded(CHEST, "BMP"),
    "JPEG": lambda: encoded(CHEST, "JPEG", "RGB", quality=98),
    "CMYK JPEG": lambda: encoded(CHEST, "JPEG", "CMYK", quality=98),
    "large JPEG": lambda: encoded(np.kron(CHEST, np.ones((8, 8), np.uint8)), "JPEG", quality=98),
    "turned JPEG": lambda: encoded(np.rot90(CHEST), "JPEG", quality=98, exif=orientation(6)),
    "turned 16-bit PNG": lambda: encoded(np.rot90(TWELVE_BIT, -1), exif=orientation(8)),
    "turned TIFF": lambda: encoded(np.rot90(TWELVE_BIT), "TIFF", exif=orientation(6)),
    "mirrored PNG": lambda: encoded(CHEST[:, ::-1], exif=orientation(2)),
}


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "scan"

    def decode(content, size=64):
        path.write_bytes(content)
        return read_image(path, size)

    return decode


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_radiograph_gives_nearly_the_same_pixels(decode, form):
    difference = np.abs(decode(FORMS[form]()).astype(int) - decode(encoded(CHEST)))
    assert difference.max() <= 3
    assert difference.mean() < 1


def test_an_image_of_the_right_size_and_range_is_unchanged(decode):
    pixels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    result = decode(encoded(pixels), 16)
    assert result.dtype == np.uint8
    np.testing.assert_array_equal(result, pixels)


def test_the_whole_image_is_kept_and_fine_stripes_average_out(decode):
    wide = np.tile(np.array([0, 255], np.uint8), (100, 250))
    wide[:, :50], wide[:, -50:] = 0, 255
    row = decode(encoded(wide), 32)[16]
    assert (row[0], row[-1]) == (0, 255)
    assert np.abs(row[6:-6].astype(int) - 128).max() < 8


@pytest.mark.parametrize("pixels", [CHEST, TWELVE_BIT], ids=["8 bits", "12 bits"])
@pytest.mark.parametrize("widths", [((0, 0), (60, 60)), ((1, 90), (0, 0)), ((5, 5), (5, 5))])
def test_plain_borders_of_any_grey_change_no_pixel(decode, pixels, widths):
    for grey in (0, pixels.max() // 2, pixels.max() + 40):
        framed = np.pad(pixels, widths, constant_values=grey)
        for image in (framed, np.pad(framed, 3, constant_values=200)):
            np.testing.assert_array_equal(decode(encoded(image)), decode(encoded(pixels)))


def test_the_ripples_that_jpeg_leaves_beside_a_border_go_with_it():
    framed = ImageBytes("scan", encoded(np.pad(CHEST, ((0, 0), (27, 29))), "JPEG", quality=85))
    assert images.decode(framed, images.Framing(64), "scan").crop == (27 / 200, 0, 171 / 200, 1)


def test_a_crop_keeps_the_middle_of_what_lies_inside_the_borders():
    cut = images.decode(np.pad(CHEST, ((0, 0), (56, 0))), images.Framing(72, crop=0.5), "scan")
    np.testing.assert_array_equal(cut.pixels, images.decode(CHEST[44:116, 36:108], images.Framing(72), "scan").pixels)
    assert cut.crop == (92 / 200, 44 / 160, 164 / 200, 116 / 160)


def test_transparent_pixels_are_black(decode):
    pixels = np.full((32, 32, 4), 255, np.uint8)
    pixels[:16, :, 3] = 0
    assert decode(encoded(pixels), 32)[[0, -1], 0].tolist() == [0, 255]


@pytest.mark.parametrize("level", [0, 77, 255])
def test_a_blank_image_stays_blank(decode, level):
    assert (decode(encoded(np.full((90, 70), level, np.uint8))) == level).all()


def png_claiming(side):
    content = bytearray(encoded(CHEST))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Sign in</html>", "not an image"),
        (encoded(CHEST)[:3000], "cut short"),
        (encoded(CHEST, "JPEG")[:1500], "cut short"),
        (png_claiming(8_100), "64,000,000 pixels"),
        (png_claiming(100_000), "64,000,000 pixels"),
        (encoded(CHEST, "TIFF", save_all=True, append_images=[Image.fromarray(CHEST)]), "several frames"),
        (encoded(np.full((8, 8), np.nan, np.float32), "TIFF"), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(decode, content, cause):
    with pytest.raises(InputError, match=f"scan: .*{cause}"):
        decode(content)


def test_paths_that_cannot_be_images_are_refused_unopened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(600 << 20)
    for name, cause in [
        ("none", "no such file"),
        ("", "not an ordinary"),
        ("pipe", "not an ordinary"),
        ("huge", "MiB"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path / name, 32)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.sampled_from(["palette", "JPEG", "big-endian TIFF", "BMP"]), st.integers(0, 200), st.binary(max_size=4))
def test_a_damaged_header_gives_pixels_or_our_error(decode, form, at, damage):
    content = FORMS[form]()
    try:
        assert decode(content[:at] + damage + content[at + len(damage) :]).shape == (64, 64)
    except InputError as error:
        assert "scan: " in str(error)


@pytest.mark.parametrize(
    ("anatomy", "marker"),
    [
        (TWELVE_BIT, [65535]),
        (TWELVE_BIT * 4, [65535]),
        (TWELVE_BIT // 4, [4095]),
        (TWELVE_BIT, [20000, 50000, 65535, 65535]),
        (TWELVE_BIT + 30000, [0]),
    ],
    ids=["12 bits", "14 bits", "10 bits", "soft edges", "black"],
)
def test_a_marker_far_outside_the_range_takes_none_of_the_greys(decode, anatomy, marker):
    marked = anatomy.copy()
    marked[:16, :16] = marker * (16 // len(marker))
    difference = np.abs(decode(encoded(marked)).astype(int) - decode(encoded(anatomy)))[8:]
    assert difference.max() <= 1


def test_a_marker_in_an_8_bit_image_is_left_alone(decode):
    faint = np.tile(np.arange(16, dtype=np.uint8), (16, 1))
    faint[0, 0] = 255
    np.testing.assert_array_equal(decode(encoded(faint), 16), faint)
