"""Decoding, resizing and the other operators on images."""

import ctypes
import struct

import mxnet as mx
import numpy as np
import pytest
from data_files import encode, picture
from mxnet.base import _LIB, check_call
from operator_check import check, run
from oracle import agree, assert_same, both_refuse, original, outcome
from PIL import Image

from formats import image_variants as variants
from formats.image_variants import tiff

RGB, RGBA, GREY = picture(), picture(channels=4), picture(channels=1)
WIDE = RGBA.astype("uint16") * 256 + RGBA[::-1]
COLOUR_MAP = np.random.RandomState(0).randint(2**16, size=3 * 256)

FILES = {
    "jpeg": encode(RGB, "jpeg"),
    "jpeg 4:4:4": encode(RGB, "jpeg", subsampling=0),
    "jpeg 4:2:2": encode(RGB, "jpeg", subsampling=1),
    "jpeg progressive": encode(RGB, "jpeg", progressive=True),
    "jpeg grey": encode(GREY, "jpeg"),
    "jpeg cmyk": encode(RGB, "jpeg", "CMYK"),
    "jpeg with stray bytes": encode(RGB, "jpeg").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "png": encode(RGB),
    "png alpha": encode(RGBA),
    "png grey": encode(GREY),
    "png grey alpha": encode(RGBA, "png", "LA"),
    "png palette": encode(RGB, "png", "P"),
    "png 1 bit": encode(GREY, "png", "1"),
    "png 16 bits": encode(GREY.astype("uint16") * 256 + 200),
    "bmp": encode(RGB, "bmp"),
    "bmp palette": encode(RGB, "bmp", "P"),
    "tiff": encode(RGB, "tiff"),
    "tiff lzw": encode(RGB, "tiff", compression="tiff_lzw"),
    "tiff grey": encode(GREY, "tiff"),
    **{f"tiff {mode}": encode(RGBA, "tiff", mode) for mode in ["1", "LA", "RGBA", "CMYK"]},
    "tiff palette": encode(RGB, "tiff", "P", compression="tiff_lzw"),
    "tiff fax": encode(GREY, "tiff", "1", compression="group4"),
    "tiff 4-bit palette": tiff(
        GREY >> 4, variants.PALETTE, 4, {variants.COLOUR_MAP: COLOUR_MAP[:48]}
    ),
    "tiff old palette": tiff(
        GREY, variants.PALETTE, 8, {variants.COLOUR_MAP: COLOUR_MAP >> 8}, ">"
    ),
    "tiff 2 bits": tiff(GREY >> 6, variants.WHITE_IS_ZERO, 2),
    "tiff lowest bit first": tiff(GREY >> 7, variants.GREY, 1, {variants.FILL_ORDER: [2]}),
    "tiff 16-bit grey": tiff(WIDE[..., :1], variants.GREY, 16),
    "tiff 16-bit alpha": tiff(WIDE, variants.RGB, 16, {variants.EXTRA_SAMPLES: [2]}, ">"),
    "tiff planes of grey and alpha": tiff(
        RGBA[..., :2], variants.GREY, 8, {variants.EXTRA_SAMPLES: [2]}, planar=True
    ),
    "tiff planes": tiff(RGBA, variants.CMYK, planar=True),
    **{
        f"tiff orientation {n}": tiff(RGB, variants.RGB, tags={variants.ORIENTATION: [n]})
        for n in range(1, 9)
    },
    "png 16-bit colour": variants.rgb_png(WIDE[..., :3], 16),
    "png gamma": variants.rgb_png(RGB, gAMA=struct.pack(">I", 55555)),
    "png srgb": variants.rgb_png(RGB, sRGB=b"\0"),
    "bmp 555": variants.bmp_of_16_bits(WIDE[..., :1]),
    "bmp 565": variants.bmp_of_16_bits(WIDE[..., :1], (0xF800, 0x7E0, 0x1F)),
}


def decode(file, **params):
    return mx.image.imdecode(file, **params)


def assert_within(got, want, levels):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert np.abs(got.astype("int32") - want).max() <= levels


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("params", [{}, {"flag": 0}, {"to_rgb": False}], ids=str)
def test_decoding(name, params):
    agree(decode, FILES[name], **params)


def test_webp_which_the_original_lacks():
    assert_same(outcome(decode, encode(RGB, "webp", lossless=True)), RGB)


def with_orientation(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return encode(RGB, "jpeg", exif=exif)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_counts_only_without_a_jfif_segment(orientation):
    file = with_orientation(orientation)
    assert agree(decode, file).shape == RGB.shape
    from_camera = file[:2] + file[4 + struct.unpack(">H", file[4:6])[0] :]
    assert agree(decode, from_camera).shape[:2] == RGB.shape[:2][:: -1 if orientation > 4 else 1]


def test_a_file_may_go_once_imread_has_returned(tmp_path):
    path, large = tmp_path / "картинка.png", picture(400, 500)
    path.write_bytes(encode(large))
    agree(mx.image.imread, str(path), flag=0)
    image = mx.image.imread(str(path))
    path.unlink()
    assert_same(image.asnumpy(), large)
    assert "картинка.png" in both_refuse(mx.image.imread, str(path))


@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("share", [0.3, 0.5, 0.75, 0.95])
@pytest.mark.parametrize(
    "options",
    [{}, {"subsampling": 0}, {"subsampling": 1}, {"mode": "L"}, {"mode": "CMYK"}],
    ids=str,
)
def test_a_jpeg_that_is_cut_short_repeats_its_last_row(options, share, flag):
    file = encode(picture(150, 120), "jpeg", **options)
    pixels = agree(decode, file[: int(len(file) * share)], flag=flag)
    assert (pixels[-1] == pixels[-5]).all()


def test_a_440_jpeg_is_within_two_levels():
    file = variants.jpeg_440(picture(64, 64))
    assert_within(outcome(decode, file), original(decode, file), 2)


def test_a_ycbcr_tiff_is_within_one_level():
    file = encode(RGB, "tiff", "YCbCr")
    assert_within(outcome(decode, file), original(decode, file), 1)


@pytest.mark.parametrize("name", ["jpeg progressive", "png", "bmp", "tiff"])
def test_any_other_file_that_is_cut_short_is_an_error(name):
    file = FILES[name]
    for end in 10, len(file) * 3 // 4:
        with pytest.raises(mx.MXNetError, match="Invalid image file"):
            decode(file[:end]).asnumpy()


def test_a_jpeg_needs_no_end_marker():
    for end in -1, -2:
        assert_same(outcome(decode, FILES["jpeg"][:end]), outcome(decode, FILES["jpeg"]))


def legacy_decode(file, region, channels, mean=None, batch=None):
    def array(value):
        if value is None:
            return mx.nd.NDArray(mx.nd.ndarray._new_empty_handle())
        return mx.nd.array(value)

    function, mean, target = ctypes.c_void_p(), array(mean), array(batch)
    check_call(_LIB.MXGetFunction(b"_imdecode", ctypes.byref(function)))
    scalars = (ctypes.c_float * 7)(1, *region, channels, len(file))
    keys, values = ((ctypes.c_char_p * 1)(text) for text in (b"str_img", file))
    used, changed = ctypes.byref(mean.handle), ctypes.byref(target.handle)
    check_call(_LIB.MXFuncInvokeEx(function, used, scalars, changed, 1, keys, values))
    return target


def test_the_legacy_decoder():
    agree(legacy_decode, FILES["png"], (0, 0, 0, 0), 3)
    agree(legacy_decode, FILES["png"], (2, 3, 9, 7), 1)
    agree(legacy_decode, FILES["png"], (2, 3, 9, 7), 3, np.ones((3, 4, 7)), np.ones((2, 3, 4, 7)))
    both_refuse(legacy_decode, FILES["png"], (2, 3, 99, 7), 3)


def resize(image, size, interp):
    return mx.image.imresize(mx.nd.array(image, dtype=image.dtype), *size, interp)


@pytest.mark.parametrize("interp", range(5))
@pytest.mark.parametrize(
    "size", [(24, 18), (16, 12), (31, 17), (96, 72), (77, 150), (20, 50), (1, 1), (48, 36)], ids=str
)
def test_resizing(size, interp):
    for channels in 1, 3, 4:
        image = picture(36, 48, channels)
        # OpenCV's vector code rounds the bicubic and area modes in floating point.
        levels = 1 if interp in (2, 3) else 0
        got, want = (run_on(resize, image, size, interp) for run_on in (outcome, original))
        assert_within(got, want, levels)
        for dtype in "float32", "float64":
            agree(resize, image.astype(dtype), size, interp, tolerance=1e-5)


@pytest.mark.parametrize("size, keep_ratio", [(20, False), (20, True), ((9, 14), True)])
def test_sizes_of_images_and_batches(size, keep_ratio):
    for images in RGB, np.stack([RGB, RGB[::-1]]).transpose(0, 2, 1, 3):
        check("_image_resize", [images], size=size, keep_ratio=keep_ratio)


def frame(image, **params):
    return mx.image.copyMakeBorder(mx.nd.array(image, dtype=image.dtype), 1, 9, 12, 0, **params)


@pytest.mark.parametrize(
    "params",
    [*({"type": kind} for kind in range(5)), {"value": 7.6}, {"values": (1, 300, -3, 4)}],
    ids=str,
)
def test_borders(params):
    for image in RGB[:4, :5], RGBA[:1, :2], GREY.astype("float32"), RGB.astype("int32"):
        agree(frame, image, **params)


def test_tensors_and_crops():
    batch = np.stack([RGB, RGB[::-1]])
    for images in RGB, batch, batch.astype("float64"):
        (tensor,) = check("_image_to_tensor", [images])
        check("_image_normalize", [tensor], mean=(0.1, 0.2, 0.3), std=(2, 3, 4), gradients=True)
        check("_image_normalize", [tensor], mean=0.5, std=2)
        check("_image_crop", [images], x=3, y=4, width=9, height=20)
    check("_image_crop", [batch.astype("float32")], x=3, y=4, width=9, height=20, gradients=True)
    for x in -1, 42:
        with pytest.raises(mx.MXNetError, match="outside"):
            mx.nd.image.crop(mx.nd.array(RGB), x=x, y=0, width=9, height=1)


@pytest.mark.parametrize("name, axis", [("left_right", 1), ("top_bottom", 0)])
def test_flips(name, axis):
    # The original leaves the middle of an odd side unwritten.
    check(f"_image_flip_{name}", [RGB[:36]])
    assert_same(run(f"_image_flip_{name}", [RGB[:, :49]])[0], np.flip(RGB[:, :49], axis))
    drawn = [run(f"_image_random_flip_{name}", [RGB])[0].tobytes() for _ in range(40)]
    assert set(drawn) == {RGB.tobytes(), np.flip(RGB, axis).tobytes()}


def adjust(name, image, **params):
    return getattr(mx.nd.image, name)(mx.nd.array(image, dtype=image.dtype), **params)


@pytest.mark.parametrize(
    "name, params",
    [
        ("random_brightness", dict(min_factor=1.3, max_factor=1.3)),
        ("random_contrast", dict(min_factor=1.6, max_factor=1.6)),
        ("random_hue", dict(min_factor=0.3, max_factor=0.3)),
        ("random_hue", dict(min_factor=1.9, max_factor=1.9)),
        ("adjust_lighting", dict(alpha=(0.5, -2, 3))),
    ],
)
def test_colours(name, params):
    agree(adjust, name, RGB.astype("float32"), **params)
    got, want = (run_on(adjust, name, RGB, **params) for run_on in (outcome, original))
    assert_within(got, want, 1)


def test_no_saturation_leaves_the_grey_of_all_three_channels():
    grey = outcome(adjust, "random_saturation", RGB.astype("float32"), min_factor=0, max_factor=0)
    np.testing.assert_allclose(grey, np.dstack([RGB @ [0.299, 0.587, 0.114]] * 3), rtol=1e-5)


def test_jitter_stays_within_its_reach():
    params = dict(brightness=0.25, contrast=0, saturation=0, hue=0)
    image = np.ones((1, 1, 3), "float32")
    factors = [outcome(adjust, "random_color_jitter", image, **params).max() for _ in range(200)]
    assert 0.75 <= min(factors) < 0.8 and 1.2 < max(factors) <= 1.25
