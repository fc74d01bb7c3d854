"""Makes the images and RecordIO files that tests read."""

import io

import mxnet as mx
import numpy as np
from PIL import Image


def picture(height=37, width=50, channels=3, seed=0):
    """Smooth waves with some noise, as bytes."""
    random = np.random.RandomState(seed)
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(y * a + x * b + c) for a, b, c in random.uniform(0, 0.3, (channels, 3))]
    noise = random.uniform(-25, 25, (height, width, channels))
    return (128 + 100 * np.stack(waves, -1) + noise).astype("uint8")


def encode(pixels, kind="png", mode=None, **options):
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    file = io.BytesIO()
    (image.convert(mode) if mode else image).save(file, kind, **options)
    return file.getvalue()


def write_images(stem, files, labels=None):
    """Writes `stem.rec` and `stem.idx`, with ids from 100. Returns the offsets of the records."""
    writer = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
    for i, file in enumerate(files):
        header = mx.recordio.IRHeader(0, i if labels is None else labels[i], 100 + i, 0)
        writer.write_idx(i, mx.recordio.pack(header, file))
    offsets = list(writer.idx.values())
    writer.close()
    return offsets
