"""`remx quantize`, and bfloat16 arrays, as installed."""

import mxnet as mx
import numpy as np
import pytest
from quantization.models import checkpoint, distance, run, samples

from package.installed import user
from package.test_commands import facts, remx

DATA = samples("convolutional")


@pytest.fixture
def command(tmp_path):
    symbol, arguments, states = checkpoint("convolutional")
    # One large channel that nothing reads leaves few codes for the others of its layer.
    arguments["right_bn_gamma"][0] = 300
    arguments["fc_weight"].reshape(10, 32, 4)[:, 8] = 0
    mx.model.save_checkpoint(str(tmp_path / "net"), 0, symbol, arguments, states)
    np.save(tmp_path / "data.npy", DATA)
    return ["quantize", "net", "--input", "data:data.npy", "--output", "small"]


def measured(folder):
    models = (mx.model.load_checkpoint(str(folder / name), 0) for name in ("small", "net"))
    return distance(*(run(model, DATA) for model in models))


def test_it_reports_the_distance_of_the_saved_model(command, tmp_path):
    report = facts(*command, cwd=tmp_path)
    assert report["distance"] == pytest.approx(measured(tmp_path), rel=1e-3)
    assert report["distance"] > 0.05 and report["kept_in_float32"] == []
    assert "6 of 6 layers are INT8" in remx(*command, cwd=tmp_path).stdout
    again = remx("quantize", "small", *command[2:5], "smaller", cwd=tmp_path, status=2)
    assert "quantized already" in again.stderr


def test_a_tolerance_keeps_the_harmful_layers(command, tmp_path):
    kept = facts(*command, "--tolerance", 0.05, cwd=tmp_path)["kept_in_float32"]
    assert measured(tmp_path) <= 0.05 and "fc" in kept and len(kept) < 4


def test_a_tolerance_that_cannot_be_met_saves_nothing(command, tmp_path):
    assert "Nothing was saved" in remx(*command, "--tolerance", 0, cwd=tmp_path, status=1).stdout
    assert not list(tmp_path.glob("small*"))


@pytest.mark.parametrize(
    "data, output, message",
    [
        (DATA, "net", "would overwrite the model"),
        (DATA[:0], "small", "holds no real numbers"),
        (np.where(DATA == DATA[2].max(), np.nan, DATA), "small", "sample 2 of data holds NaN"),
    ],
)
def test_bad_input_is_named(command, tmp_path, data, output, message):
    np.save(tmp_path / "data.npy", data)
    assert message in remx(*command[:-1], output, cwd=tmp_path, status=2).stderr


BFLOAT16_PROGRAM = """
import mxnet as mx, numpy as np
bfloat16 = np.dtype([("bfloat16", np.uint16)])
x = mx.nd.array([1, 1 + 2**-10, 3]).astype(bfloat16)
for same in (x.copy(), x.as_in_context(mx.cpu(1)), x.copyto(mx.nd.empty(3, dtype=bfloat16))):
    print(same.dtype == bfloat16, *mx.nd.amp_cast(same, dtype="float32").asnumpy())
"""


def test_bfloat16_arrays_can_be_made_and_copied():
    assert user().python(BFLOAT16_PROGRAM).stdout == "True 1.0 1.0 3.0\n" * 3
