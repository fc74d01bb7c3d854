"""Times ImageRecordIter, CSVIter and sparse dot on remx beside the original.

    python bindings/python/benchmarks/data.py --library target/release/libmxnet.so

The libraries take turns, each in a process of its own. A row gives each library's best time, and
the original's divided by remx's, so above 1 remx is faster.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from PIL import Image

IMAGE_COUNT, IMAGE_SIZE = 384, (500, 375)
CSV_SHAPE = (40_000, 100)
SPARSE_SHAPE, STORED_PER_ROW, DENSE_WIDTH = (4096, 100_000), 100, 64
SECONDS_PER_ROW = 1.0


def make_data(folder: Path) -> None:
    random = np.random.RandomState(0)
    files = []
    for _ in range(16):
        # Enlarged noise under fine noise compresses about as a photograph does.
        coarse = Image.fromarray(random.randint(0, 256, (24, 32, 3), "uint8"))
        smooth = np.asarray(coarse.resize(IMAGE_SIZE, Image.Resampling.BICUBIC))
        pixels = (smooth + random.normal(0, 8, smooth.shape)).clip(0, 255).astype("uint8")
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "jpeg", quality=90)
        files.append(file.getvalue())
    writer = mx.recordio.MXRecordIO(str(folder / "images.rec"), "w")
    for i in range(IMAGE_COUNT):
        writer.write(mx.recordio.pack(mx.recordio.IRHeader(0, i, i, 0), files[i % len(files)]))
    writer.close()
    np.savetxt(folder / "table.csv", random.normal(size=CSV_SHAPE), "%.6g", ",")


def best_seconds(work: Callable[[], object]) -> float:
    work()
    times: list[float] = []
    while sum(times) < SECONDS_PER_ROW:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def epoch_seconds(iterator: Any) -> float:
    """An epoch starts with its reset, so that nothing is prefetched outside the timing."""

    def epoch() -> None:
        iterator.reset()
        for batch in iterator:
            batch.data[0].wait_to_read()

    return best_seconds(epoch)


def dot_seconds(transpose: bool) -> float:
    random, (height, width) = np.random.RandomState(0), SPARSE_SHAPE
    gap = width // STORED_PER_ROW
    columns = random.randint(0, gap, (height, STORED_PER_ROW)) + np.arange(0, width, gap)
    parts = (
        random.normal(size=columns.size),
        columns.ravel(),
        np.arange(height + 1) * STORED_PER_ROW,
    )
    csr = mx.nd.sparse.csr_matrix(parts, shape=SPARSE_SHAPE, dtype="float32")
    dense = mx.nd.array(random.normal(size=(height if transpose else width, DENSE_WIDTH)))
    return best_seconds(lambda: mx.nd.sparse.dot(csr, dense, transpose_a=transpose).wait_to_read())


def measure(folder: Path) -> dict[str, float]:
    is_remx = hasattr(mx.base._LIB, "RemxGetInfo")
    assert is_remx == ("MXNET_LIBRARY_PATH" in os.environ), "the frontend loaded the wrong library"
    images = mx.io.ImageRecordIter(
        path_imgrec=str(folder / "images.rec"),
        data_shape=(3, 224, 224),
        batch_size=32,
        resize=256,
        rand_crop=True,
        rand_mirror=True,
        preprocess_threads=4,
        verbose=False,
    )
    seconds = {"ImageRecordIter": epoch_seconds(images)}
    table = mx.io.CSVIter(
        data_csv=str(folder / "table.csv"), data_shape=CSV_SHAPE[1:], batch_size=250
    )
    return seconds | {
        "CSVIter": epoch_seconds(table),
        "sparse dot, csr x dense": dot_seconds(transpose=False),
        "sparse dot, csr.T x dense": dot_seconds(transpose=True),
    }


def measure_apart(folder: str, library: Path | None) -> dict[str, float]:
    env = {key: value for key, value in os.environ.items() if key != "MXNET_LIBRARY_PATH"}
    if library:
        env["MXNET_LIBRARY_PATH"] = str(library.resolve(strict=True))
    output = subprocess.check_output([sys.executable, __file__, "--measure", folder], env=env)
    return dict(json.loads(output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--library", type=Path, default=Path("target/release/libmxnet.so"))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each library takes")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.measure)))
        return
    with tempfile.TemporaryDirectory() as folder:
        make_data(Path(folder))
        libraries = None, args.library
        rounds = [[measure_apart(folder, each) for each in libraries] for _ in range(args.rounds)]
    print(f"{'':26}{'original':>12}{'remx':>12}{'ratio':>8}")
    for row in rounds[0][0]:
        theirs, ours = (min(turns[which][row] for turns in rounds) for which in (0, 1))
        print(f"{row:26}{theirs * 1e3:9.1f} ms{ours * 1e3:9.1f} ms{theirs / ours:7.2f}x")


if __name__ == "__main__":
    main()
