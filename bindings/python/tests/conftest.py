"""Makes the stock frontend load remx, and proves that it did."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
LIBRARY = Path(os.environ.get("MXNET_LIBRARY_PATH", ROOT / "target/release/libmxnet.so"))
os.environ["MXNET_LIBRARY_PATH"] = str(LIBRARY.resolve(strict=True))

import mxnet  # noqa: E402
import pytest  # noqa: E402

pytest.register_assert_rewrite("oracle", "operator_check", "numpy_check")

# The frontend falls back to the original library without an error.
assert hasattr(mxnet.base._LIB, "RemxGetInfo"), "the frontend did not load remx"
