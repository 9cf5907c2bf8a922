"""A pydicom decoder plug-in over imagecodecs, for JPEG (8-bit, 12-bit and lossless), JPEG-LS and JPEG 2000.

The only plug-in that pydicom knows for 12-bit JPEG is under the GPL.
"""

import struct
import threading
from typing import Any

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import get_decoder, pixel_array

_NAME = "cmas_jax"
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_END_OF_IMAGE = b"\xff\xd9"
_registering = threading.Lock()


def stored_pixels(dataset: Dataset) -> np.ndarray:
    """Names the plug-in, so that the pixels do not depend on which others are installed."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if not is_available(syntax):
        return pixel_array(dataset, index=0)
    with _registering:
        if _NAME not in get_decoder(syntax).available_plugins:
            get_decoder(syntax).add_plugin(_NAME, (__name__, decode_frame.__name__))
    return pixel_array(dataset, index=0, decoding_plugin=_NAME)


def is_available(syntax: str) -> bool:
    return syntax in (*_JPEG, *_JPEG_LS, *_JPEG_2000)


def decode_frame(stream: bytes, runner: Any) -> bytes:
    # The stream states its own size, and must not get more room than the header that passed the limits.
    room: Any = bytearray(runner.rows * runner.columns * runner.samples_per_pixel * 2)
    if runner.transfer_syntax in _JPEG_2000:
        columns, rows, left, top = struct.unpack_from(">4I", stream, stream.index(_JPEG_2000_START) + 8)
        if (rows - top, columns - left) != (runner.rows, runner.columns):
            raise ValueError("the stream's size is not the header's")
        pixels = imagecodecs.jpeg2k_decode(stream)
    elif runner.transfer_syntax in _JPEG_LS:
        pixels = imagecodecs.jpegls_decode(stream, out=room)
    else:
        if _END_OF_IMAGE not in stream:  # libjpeg would fill the rest with grey
            raise ValueError("the stream is cut short")
        pixels = imagecodecs.jpeg8_decode(stream, out=room)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    if pixels.ndim == 3:
        runner.set_option("planar_configuration", 0)
        if runner.transfer_syntax in _JPEG[:2] or runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")  # the codec has converted it
    return pixels.tobytes()
