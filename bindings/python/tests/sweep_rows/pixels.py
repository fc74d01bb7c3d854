"""Operators on images of height x width x channels."""

from sweep_row import DEFINED, REFUSED, row, rows

from .products import doubles

IMAGE, BATCH = doubles((4, 5, 3)), doubles((2, 4, 5, 3))
ADJUSTED = dict(gradient=DEFINED, random=True)

ROWS = [
    row("_cvimresize", IMAGE, w=3, h=7, gradient=REFUSED, empty=REFUSED),
    row("_image_resize", BATCH, size=(3, 7), interp=2, gradient=REFUSED),
    row("_cvcopyMakeBorder", IMAGE, top=1, bot=2, left=0, right=3, gradient=REFUSED),
    row("_image_crop", BATCH, x=1, y=2, width=3, height=2),
    row("_image_to_tensor", BATCH),
    row("_image_normalize", doubles((2, 3, 4, 5)), mean=(0.1, 0.2, 0.3), std=(2, 3, 4)),
    *rows("_image_flip_left_right _image_flip_top_bottom", IMAGE),
    *rows("_image_random_flip_left_right _image_random_flip_top_bottom", IMAGE, random=True),
    *rows(
        "_image_random_brightness _image_random_contrast _image_random_saturation"
        " _image_random_hue",
        IMAGE,
        min_factor=0.5,
        max_factor=1.5,
        **ADJUSTED,
    ),
    row(
        "_image_random_color_jitter",
        IMAGE,
        brightness=0.1,
        contrast=0.2,
        saturation=0.3,
        hue=0.1,
        **ADJUSTED,
    ),
    row("_image_random_lighting", IMAGE, **ADJUSTED),
    row("_image_adjust_lighting", IMAGE, alpha=(0.1, 0.2, 0.3), gradient=DEFINED),
]
