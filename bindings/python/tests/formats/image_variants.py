"""Writes the forms of TIFF, PNG, BMP and JPEG that Pillow does not."""

import struct
import zlib

import numpy as np
from data_files import encode

WHITE_IS_ZERO, GREY, RGB, PALETTE, CMYK = 0, 1, 2, 3, 5
FILL_ORDER, ORIENTATION, COLOUR_MAP, EXTRA_SAMPLES = 266, 274, 320, 338


def packed_rows(samples, bits, order):
    samples = samples.reshape(len(samples), -1)
    if bits >= 8:
        return [row.astype(f"{order}u{bits // 8}").tobytes() for row in samples]
    each_bit = np.unpackbits(samples[..., None].astype("uint8"), axis=2)[..., 8 - bits :]
    return [np.packbits(row).tobytes() for row in each_bit]


def tiff(samples, colours, bits=8, tags=None, order="<", planar=False):
    height, width, count = samples.shape
    planes = np.split(samples, count, axis=2) if planar else [samples]
    strips = [b"".join(packed_rows(plane, bits, order)) for plane in planes]
    size, data, entries = len(strips[0]), b"".join(strips) + bytes(len(strips[0]) % 2), b""
    tags = (tags or {}) | {256: [width], 257: [height], 258: [bits] * count, 262: [colours]}
    tags |= {273: range(8, 8 + size * len(strips), size), 279: [size] * len(strips)}
    tags |= {277: [count], 278: [height], 284: [1 + planar]}
    for tag, values in sorted(tags.items()):
        field = struct.pack(f"{order}{len(values)}H", *values)
        if len(field) > 4:
            field, data = struct.pack(f"{order}I", 8 + len(data)), data + field
        entries += struct.pack(f"{order}HHI4s", tag, 3, len(values), field)
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def rgb_png(samples, bits=8, **chunks):
    height, width, _ = samples.shape
    rows = b"".join(b"\0" + row for row in packed_rows(samples, bits, ">"))
    header = {"IHDR": struct.pack(">IIBB3x", width, height, bits, 2)}
    file = b"\x89PNG\r\n\x1a\n"
    for name, data in (header | chunks | {"IDAT": zlib.compress(rows), "IEND": b""}).items():
        chunk = name.encode() + data
        file += struct.pack(">I", len(data)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return file


def bmp_of_16_bits(words, masks=()):
    """The width must be even."""
    height, width, _ = words.shape
    header = struct.pack("<IiiHHI20x", 40, width, height, 1, 16, 3 if masks else 0)
    header += struct.pack(f"<{len(masks)}I", *masks)
    start = 14 + len(header)
    return b"BM" + struct.pack("<I4xI", start + words.nbytes, start) + header + words.tobytes()


def jpeg_440(square):
    """A square 4:2:2 file has just as many blocks, so only its header need change."""
    file = bytearray(encode(square, "jpeg", subsampling=1))
    file[file.index(b"\xff\xc0") + 11] = 0x12
    return bytes(file)
