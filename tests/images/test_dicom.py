import logging
import os
import traceback
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from cmas_jax.data.images import Framing, decode, read_image
from cmas_jax.data.phantoms import draw_chest
from cmas_jax.errors import InputError
from cmas_jax.images.dicom import DicomIdentity, is_dicom, read_identity

CHEST = draw_chest({}, 96, np.random.default_rng(0))[:, 4:-4]
TWELVE_BIT = CHEST.astype(np.uint16) * 16
SIGNED = TWELVE_BIT.astype(np.int16) - 2048
COLOUR = np.dstack([CHEST] * 3)
RAMP = np.tile(np.arange(0, 4096, 64, dtype=np.uint16), (64, 1))


def dicom(pixels, bits=12, photometric="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, stream=None, **header):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.ComputedRadiographyImageStorage, "1.2.3"
    dataset.set_pixel_data(pixels, photometric, bits, generate_instance_uid=False)
    dataset.update(header)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom")
    if stream:
        dataset.PixelData = encapsulate([bytes(stream)])
        dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def saved(dataset, folder):
    dataset.save_as(folder / "IM0001", enforce_file_format=True)
    return folder / "IM0001"


def look_up_table(values, first=0):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [len(values), first, 16])
    table.add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return [table]


def jpeg(pixels, bits, **options):
    return imagecodecs.jpeg8_encode(pixels, bitspersample=bits, **(options or {"level": 100}))


def jpeg_2000(pixels, bits):
    return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True, bitspersample=bits)


FORMS = {
    "MONOCHROME2": lambda: dicom(TWELVE_BIT),
    "MONOCHROME1": lambda: dicom(4095 - TWELVE_BIT, photometric="MONOCHROME1", PresentationLUTShape="INVERSE"),
    "MONOCHROME1, windowed": lambda: dicom(4095 - TWELVE_BIT, 12, "MONOCHROME1", WindowCenter=2048, WindowWidth=4096),
    "8 bits": lambda: dicom(CHEST, 8),
    "10 bits": lambda: dicom(TWELVE_BIT // 4, 10),
    "14 bits": lambda: dicom(TWELVE_BIT * 4, 14),
    "16 bits": lambda: dicom(TWELVE_BIT * 16, 16),
    "signed": lambda: dicom(SIGNED),
    "an overlay in unused bits": lambda: dicom(TWELVE_BIT | (CHEST % 2).astype(np.uint16) << 15, 16, BitsStored=12),
    "negative slope": lambda: dicom(4095 - TWELVE_BIT, RescaleSlope=-2, RescaleIntercept=100),
    "modality LUT": lambda: dicom(4095 - TWELVE_BIT, ModalityLUTSequence=look_up_table(range(4095, -1, -1))),
    "VOI LUT": lambda: dicom(
        4095 - TWELVE_BIT, RescaleSlope=1, RescaleIntercept=9, VOILUTSequence=look_up_table(range(4095, -1, -1), 9)
    ),
    "window of no width": lambda: dicom(TWELVE_BIT, WindowCenter=0, WindowWidth=0),
    "window left empty": lambda: dicom(TWELVE_BIT, WindowCenter=None, WindowWidth=None),
    "rescale left empty": lambda: dicom(TWELVE_BIT, RescaleSlope=None, RescaleIntercept=None),
    "window beside the pixels": lambda: dicom(TWELVE_BIT, WindowCenter=30000, WindowWidth=100),
    "RGB": lambda: dicom(COLOUR, 8, "RGB"),
    "implicit VR": lambda: dicom(TWELVE_BIT, syntax=uid.ImplicitVRLittleEndian),
    "deflated": lambda: dicom(TWELVE_BIT, syntax=uid.DeflatedExplicitVRLittleEndian),
    "RLE": lambda: dicom(TWELVE_BIT, syntax=uid.RLELossless),
    "JPEG": lambda: dicom(CHEST, 8, syntax=uid.JPEGBaseline8Bit, stream=jpeg(CHEST, 8)),
    "colour JPEG": lambda: dicom(COLOUR, 8, "YBR_FULL", uid.JPEGBaseline8Bit, jpeg(COLOUR, 8)),
    "12-bit JPEG": lambda: dicom(TWELVE_BIT, syntax=uid.JPEGExtended12Bit, stream=jpeg(TWELVE_BIT, 12)),
    "lossless JPEG": lambda: dicom(
        TWELVE_BIT * 4, 14, syntax=uid.JPEGLosslessSV1, stream=jpeg(TWELVE_BIT * 4, 14, lossless=True, predictor=1)
    ),
    "JPEG-LS": lambda: dicom(TWELVE_BIT, syntax=uid.JPEGLSLossless, stream=imagecodecs.jpegls_encode(TWELVE_BIT)),
    "JPEG 2000": lambda: dicom(TWELVE_BIT, syntax=uid.JPEG2000Lossless, stream=jpeg_2000(TWELVE_BIT, 12)),
    "signed JPEG 2000": lambda: dicom(SIGNED, syntax=uid.JPEG2000Lossless, stream=jpeg_2000(SIGNED, 12)),
}


def assert_is_the_chest(path):
    Image.fromarray(CHEST).save(path.with_name("chest.png"))
    assert np.abs(read_image(path, 64).astype(int) - read_image(path.with_name("chest.png"), 64)).max() <= 2


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_nearly_the_pixels_of_an_8_bit_png(tmp_path, form):
    assert_is_the_chest(saved(FORMS[form](), tmp_path))


def test_a_file_with_no_preamble_or_file_header_is_read(tmp_path):
    dataset = dicom(TWELVE_BIT, PatientID="007")
    del dataset.file_meta
    dataset.save_as(tmp_path / "old", implicit_vr=True)
    assert_is_the_chest(tmp_path / "old")
    assert read_identity(tmp_path / "old").patient == "007"


def test_the_first_window_applies_after_the_rescale(tmp_path):
    dataset = dicom(RAMP, RescaleSlope=2, RescaleIntercept=-1000, WindowCenter=[3096, 5], WindowWidth=[2048, 5])
    expected = 255 * np.clip((2.0 * RAMP[0] - 1000 - 3096) / 2048 + 0.5, 0, 1)
    np.testing.assert_allclose(read_image(saved(dataset, tmp_path), 64)[0], expected, atol=1)


def test_padding_is_black_and_takes_none_of_the_range(tmp_path):
    padded = RAMP.copy()
    padded[:8] = 65535
    dataset = dicom(padded, 16)
    dataset.add_new("PixelPaddingValue", "US", 65535)
    pixels = read_image(saved(dataset, tmp_path), 64)
    assert pixels[:8].max() == 0
    np.testing.assert_allclose(pixels[-1], np.linspace(0, 255, 64), atol=1)


def test_identity_holds_the_ids_and_the_view(tmp_path):
    header = {"PatientID": "007", "StudyInstanceUID": "1.2.9", "AccessionNumber": "A1 ", "ViewPosition": "PA"}
    dataset = dicom(TWELVE_BIT, PatientName="Made^Up", **header)
    assert read_identity(saved(dataset, tmp_path)) == DicomIdentity("007", "1.2.9", "A1", "PA")
    assert read_identity(saved(dicom(TWELVE_BIT), tmp_path)) == DicomIdentity("", "", "", "")


def test_dicom_is_known_by_content(tmp_path):
    path = saved(dicom(TWELVE_BIT), tmp_path)
    (tmp_path / "DICOMDIR").write_bytes(path.read_bytes())
    Image.fromarray(CHEST).save(tmp_path / "picture.dcm", "PNG")
    assert is_dicom(path)
    assert not any(is_dicom(tmp_path / name) for name in ("DICOMDIR", "picture.dcm", "missing", ""))


def test_a_file_without_an_image_says_so(tmp_path):
    dataset = dicom(TWELVE_BIT)
    del dataset.PixelData, dataset.Rows
    path = saved(dataset, tmp_path)
    assert not read_identity(path).is_image
    with pytest.raises(InputError, match="holds no image"):
        read_image(path, 32)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: dicom(TWELVE_BIT, Rows=60000, Columns=60000), "64,000,000 pixels"),
        (lambda: dicom(np.stack([TWELVE_BIT] * 2)), "several frames"),
        (lambda: dicom(CHEST, 8, syntax=uid.JPEGBaseline8Bit, stream=jpeg(CHEST, 8)[:900]), "cut short"),
        (lambda: dicom(CHEST[:8], 8, syntax=uid.JPEGBaseline8Bit, stream=jpeg(CHEST, 8)), "damaged"),
        (lambda: dicom(CHEST[:8], 8, syntax=uid.JPEG2000, stream=jpeg_2000(CHEST, 8)), "damaged"),
        (lambda: dicom(CHEST, 8, syntax=uid.MPEG2MPML, stream=b"film"), r"1\.2\.840\.10008\.1\.2\.4\.100 \(MPEG2"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, make, cause):
    with pytest.raises(InputError, match=f"IM0001: .*{cause}"):
        read_image(saved(make(), tmp_path), 32)


def test_a_private_transfer_syntax_is_named(tmp_path):
    path = saved(dicom(TWELVE_BIT), tmp_path)
    path.write_bytes(path.read_bytes().replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.113619.5.2\0\0"))
    with pytest.raises(InputError, match=r"IM0001: its transfer syntax, 1\.2\.840\.113619\.5\.2 \(a private"):
        read_image(path, 32)


@pytest.mark.parametrize(
    ("header", "child"),
    [
        *(({"PatientAge": age}, True) for age in ("002M", "010D", "017Y", "200M")),
        *(({"PatientAge": age}, False) for age in ("018Y", "000Y", "")),
        ({"PatientBirthDate": "20020102", "StudyDate": "20200101"}, True),
        ({"PatientBirthDate": "20020101", "StudyDate": "20200101"}, False),
    ],
)
def test_a_childs_age_is_warned_of(tmp_path, header, child):
    assert ("child's age" in str(read_identity(saved(dicom(RAMP, **header), tmp_path)).caveats)) == child


@pytest.mark.parametrize("form", ["MONOCHROME2", "JPEG-LS", "JPEG 2000"])
@pytest.mark.parametrize("kept", [140, 400, -500])
def test_a_file_cut_short_is_refused(tmp_path, form, kept):
    path = saved(FORMS[form](), tmp_path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="cut short"):
        read_image(path, 32)


@pytest.mark.parametrize(
    "field", ["PhotometricInterpretation", "SpecificCharacterSet", "NumberOfFrames", "WindowWidth"]
)
def test_header_values_reach_no_error_warning_or_log(tmp_path, caplog, capfd, field):
    secret = b"Made^Up!"
    stand_in = "ISO_IR 6" if field == "SpecificCharacterSet" else "00000001"
    path = saved(dicom(TWELVE_BIT, WindowCenter=9, **{field: stand_in}), tmp_path)
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), secret))
    assert secret in path.read_bytes()
    said = []
    with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.DEBUG):
        warnings.resetwarnings()
        for read in (read_identity, lambda path: read_image(path, 32)):
            try:
                said.append(repr(read(path)))
            except InputError as error:
                said += traceback.format_exception(error)
    assert secret.decode() not in "".join([*said, *map(str, caught), caplog.text, *capfd.readouterr()])


@pytest.mark.skipif("CMAS_JAX_TEST_DATA" not in os.environ, reason="needs the DICOM committee's samples")
def test_a_real_monochrome1_chest_has_dark_lungs_beside_a_bright_spine():
    pixels = read_image(Path(os.environ["CMAS_JAX_TEST_DATA"]) / "dicom" / "RG1_J2KI.dcm", 64)
    assert pixels[12:24, 16:24].mean() + 50 < pixels[24:48, 29:34].mean()


def raw_table(descriptor, data, kind="OW"):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", descriptor)
    table.add_new("LUTData", kind, data)
    return [table]


def coded(value, meaning=""):
    code = pydicom.Dataset()
    code.CodeValue, code.CodeMeaning = value, meaning
    return [code]


FALLING = np.arange(4095, -1, -1)
PACKED = (FALLING // 16).astype(np.uint8)
REVERSING = {
    "negative slope and a window": {
        "RescaleSlope": -1,
        "RescaleIntercept": 4095,
        "WindowCenter": 2048,
        "WindowWidth": 4096,
    },
    "8-bit VOI LUT": {"VOILUTSequence": raw_table([4096, 0, 8], PACKED.astype("<u2").tobytes())},
    "packed VOI LUT": {"VOILUTSequence": raw_table([4096, 0, 8], PACKED.tobytes())},
    "packed, as numbers": {"VOILUTSequence": raw_table([4096, 0, 8], PACKED.view("<u2").tolist(), "US")},
    "12-bit modality LUT": {"ModalityLUTSequence": raw_table([4096, 0, 12], FALLING.tolist(), "US")},
    "VOI LUT from below zero": {
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "VOILUTSequence": raw_table([4096, 65536 - 1024, 16], FALLING.tolist(), "US"),
    },
}


@pytest.mark.parametrize("form", REVERSING)
def test_a_pipeline_that_reverses_the_values_reverses_a_ramp(tmp_path, form):
    row = read_image(saved(dicom(RAMP, **REVERSING[form]), tmp_path), 64)[0]
    np.testing.assert_allclose(row, np.linspace(255, 0, 64), atol=1)


@pytest.mark.parametrize("sequence", ["VOILUTSequence", "ModalityLUTSequence"])
@pytest.mark.parametrize("table", [raw_table([4096, 0, 12], [9] * 2048, "US"), [pydicom.Dataset()]])
def test_an_unusable_table_gives_way_to_the_window_with_a_warning(tmp_path, sequence, table):
    window = {"WindowCenter": 1024, "WindowWidth": 2048}
    expected = read_image(saved(dicom(RAMP, **window), tmp_path), 64)
    path = saved(dicom(RAMP, **window, **{sequence: table}), tmp_path)
    np.testing.assert_array_equal(read_image(path, 64), expected)
    assert read_identity(path).caveats == ("has an unusable look-up table (LUT), which is ignored",)


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        ("L\\F", TWELVE_BIT),
        ("R\\F", TWELVE_BIT[:, ::-1]),
        ("RP\\F", TWELVE_BIT[:, ::-1]),
        ("L\\H", TWELVE_BIT[::-1]),
        ("R\\H", np.rot90(TWELVE_BIT, 2)),
        ("F\\L", TWELVE_BIT.T),
        ("F\\R", np.rot90(TWELVE_BIT)),
        ("H\\L", np.rot90(TWELVE_BIT, -1)),
        ("A\\H", TWELVE_BIT[::-1]),
        ("P\\F", TWELVE_BIT),
        ("R", TWELVE_BIT),
        ("R\\R", TWELVE_BIT),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_is_turned_the_usual_way(tmp_path, orientation, stored):
    path = saved(dicom(np.ascontiguousarray(stored), PatientOrientation=orientation), tmp_path)
    assert_is_the_chest(path)
    assert bool(read_identity(path).caveats) == (stored is not TWELVE_BIT)


EDGES = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
RECTANGLE = {f"Shutter{edge}Edge": place for edge, place in zip(EDGES, (9, 40, 5, 64), strict=True)}
CIRCLE = {"CenterOfCircularShutter": [21, 41], "RadiusOfCircularShutter": 10}


@pytest.mark.parametrize(
    ("shutter", "box"),
    [
        ({"ShutterShape": "RECTANGULAR", **RECTANGLE}, (4, 63, 8, 39)),
        ({"ShutterShape": "RECTANGULAR", "PatientOrientation": "R\\F", **RECTANGLE}, (4, 63, 24, 55)),
        ({"ShutterShape": "CIRCULAR", **CIRCLE}, (10, 30, 30, 50)),
        ({"ShutterShape": ["RECTANGULAR", "CIRCULAR"], **RECTANGLE, **CIRCLE}, (11, 29, 30, 39)),
        ({"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [3, 11, 3, 61, 33, 11]}, (2, 32, 10, 60)),
        ({"ShutterShape": "RECTANGULAR", **dict.fromkeys(RECTANGLE, 0)}, (0, 63, 0, 63)),
        ({"ShutterShape": "RECTANGULAR"}, (0, 63, 0, 63)),
    ],
)
def test_what_a_shutter_hides_is_black(tmp_path, shutter, box):
    stored = np.full((64, 64), 100, np.uint16)
    stored[15, 35] = 4000  # the one dark pixel, as MONOCHROME1 is inverted
    path = saved(dicom(stored, photometric="MONOCHROME1", **shutter), tmp_path)
    rows, columns = decode(path, Framing(64, kept_border=1), "").pixels.nonzero()
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == box


@pytest.mark.parametrize(
    ("header", "view"),
    [
        ({"ViewPosition": "AP", "ViewCodeSequence": coded("272479007")}, "AP"),
        ({"ViewCodeSequence": coded("272479007", "p.-a. Strahlengang")}, "PA"),
        ({"ViewPosition": "", "ViewCodeSequence": coded("R-10236")}, "LL"),
        ({"ViewCodeSequence": coded("7", "lateral")}, "lateral"),
        ({"ViewCodeSequence": [], "PatientOrientation": "A\\F"}, "lateral"),
    ],
)
def test_the_view_is_found_wherever_the_header_has_it(tmp_path, header, view):
    assert read_identity(saved(dicom(RAMP, **header), tmp_path)).view == view


@pytest.mark.parametrize(
    ("header", "reason"),
    [
        ({"Modality": "DX", "BodyPartExamined": "PECHO", "PresentationIntentType": "FOR PRESENTATION"}, ""),
        ({"Modality": "CR", "BodyPartExamined": "CHESTABDOMEN"}, ""),
        ({"Modality": "CR", "SOPClassUID": uid.SecondaryCaptureImageStorage, "ConversionType": "WSD"}, ""),
        ({"Modality": "OT", "ViewPosition": "PA"}, ""),
        ({"Modality": "OT"}, "is no radiograph"),
        ({"Modality": "CT", "BodyPartExamined": "CHEST"}, "is no radiograph"),
        ({"SOPClassUID": uid.MRImageStorage}, "is no radiograph"),
        ({"Modality": "CR", "ConversionType": "SD"}, "is no radiograph"),
        ({"Modality": "DX", "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "is no radiograph"),
        ({"Modality": "DX", "BodyPartExamined": "LSPINE"}, "is not of the chest"),
        ({"AnatomicRegionSequence": coded("72696002", "Knee")}, "is not of the chest"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "is not for presentation"),
        ({"SOPClassUID": uid.DigitalXRayImageStorageForProcessing}, "is not for presentation"),
    ],
)
def test_only_a_chest_radiograph_for_presentation_is_fit(tmp_path, header, reason):
    assert read_identity(saved(dicom(RAMP, **header), tmp_path)).unfit == reason
