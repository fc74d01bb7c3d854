"""Files that remx 0.1.0 wrote, one of each format version. Every later release must open them."""

from pathlib import Path

import mxnet as mx
import numpy as np
from numpy.testing import assert_array_equal

FOLDER = Path(__file__).with_name("stored_files")
MATRIX = np.array([[0, 1.5, 0], [0, 0, 0], [-2, 0, 3]], "float32")
DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"]
# The second holds the format's own marker, so it is stored in parts.
RECORDS = [b"first", b"1234\x0a\x23\xd7\xce5"]


def test_params_version_2():
    arrays = mx.nd.load(str(FOLDER / "version2.params"))
    for storage in ("row_sparse", "csr"):
        assert arrays[storage].stype == storage
        assert_array_equal(arrays[storage].asnumpy(), MATRIX)
    for dtype in DTYPES:
        assert arrays[dtype].dtype == np.dtype(dtype)
        assert_array_equal(arrays[dtype].asnumpy(), abs(MATRIX).astype(dtype))


def test_params_version_3():
    with mx.np_shape(True):
        scalar, empty, matrix = mx.nd.load(str(FOLDER / "version3.params"))
        assert (scalar.shape, scalar.asscalar(), empty.shape) == ((), 1, (0, 2))
        assert_array_equal(matrix.asnumpy(), MATRIX)


def test_symbol_json():
    symbol = mx.sym.load(str(FOLDER / "symbol.json"))
    (result,) = symbol.eval(x=mx.nd.array(MATRIX))
    assert_array_equal(result.asnumpy(), np.maximum(2 * MATRIX, 0).sum(axis=1))


def test_record_io():
    reader = mx.recordio.MXIndexedRecordIO(
        *(str(FOLDER / f"data.{e}") for e in ("idx", "rec")), "r"
    )
    assert [reader.read_idx(key) for key in (1, 0)] == RECORDS[::-1]
