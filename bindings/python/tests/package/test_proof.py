"""`remx verify --script`, as installed."""

import json
from pathlib import Path

import pytest

from package.installed import user

NOISY = Path(__file__).parent / "programs/noisy_training.py"

MODULE = """
import io, mxnet as mx, numpy as np
writer = mx.recordio.MXIndexedRecordIO("images.idx", "images.rec", "w")
for i in range(16):
    # A bitmap of 4 by 4 pixels.
    header = np.array([102, 0, 54, 40, 4, 4, 0x180001, 0, 48, 0, 0, 0, 0], "<u4").tobytes()
    writer.write_idx(i, mx.recordio.pack((0, i % 3, i, 0), b"BM" + header + np.random.bytes(48)))
writer.close()
batches = mx.io.ImageRecordIter(
    path_imgrec="images.rec", path_imgidx="images.idx", data_shape=(3, 3, 3), batch_size=8,
    shuffle=True, rand_crop=True, rand_mirror=True, scale=1 / 255,
)
net = mx.sym.BatchNorm(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=9))
net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.Dropout(net), num_hidden=3), name="softmax")
module = mx.mod.Module(net)
module.fit(batches, num_epoch=2, optimizer="adam", optimizer_params={"wd": 0.1})
module.save_checkpoint("trained", 1)
"""

BY_HAND = """
import mxnet as mx
rate = 0.11 if hasattr(mx.base._LIB, "RemxGetInfo") else 0.1
weight = mx.nd.random.normal(shape=3)
weight.attach_grad()
for _ in range(100):
    with mx.autograd.record():
        loss = weight.square().sum()
    loss.backward()
    weight -= rate * weight.grad
"""


def verify(*arguments, **options):
    return user().run("remx", "verify", *arguments, **options)


def facts(*arguments, **options):
    return json.loads(verify("--json", *arguments, **options).stdout)


def line_of(code):
    return [line.strip() for line in NOISY.read_text().splitlines()].index(code) + 1


def test_a_program_full_of_random_draws_agrees():
    process = verify("--steps", 3, "--json", "--script", NOISY, "no fault")
    report = json.loads(process.stdout)
    assert (report["steps"], report["stopped_early"], report["not_compared"]) == (3, True, 0)
    assert report["compared"] == {"values": 6, "gradients": 27, "weights": 36, "images": 0}
    [known] = report["known_differences"]
    assert known.startswith("BatchNorm's running statistics differ by design")
    assert min(report["seconds"].values()) > 0 and "will run twice" in process.stderr


def test_a_planted_zero_gradient_is_named_with_its_line():
    output = verify("--steps", 2, "--script", NOISY, "zero", status=1).stdout
    assert "in the gradient of body_bias, or 1 of its root mean square, in step 1" in output
    assert f"noisy_training.py:{line_of('loss.backward()')}: loss.backward()" in output
    assert "remx moves them in the forward pass" in output
    assert "Time on remx" in output and "Time on the original" in output


@pytest.mark.parametrize(
    "fault, name, code",
    [
        ("scaled", "the gradient of body_bias", "loss.backward()"),
        ("momentum", "norm_running_mean", "loss.backward()"),
        ("update", "the updated body_weight", "trainer.step(8)"),
        ("value", "the array read", 'print((loss.mean() + (FAULT == "value")).asscalar())'),
    ],
)
def test_other_planted_faults_are_named_with_their_lines(fault, name, code):
    first = facts("--steps", 1, "--script", NOISY, fault, status=1)["first_difference"]
    assert (first["name"], first["line"], first["code"]) == (name, line_of(code), code)


def test_rounding_in_a_zero_gradient_is_told_from_a_lost_or_scaled_gradient():
    process = user().python("""
import numpy as np
from remx.differences import gradient_difference
theirs, other = np.random.RandomState(0).randn(2, 16)
def differs(got, size):
    return gradient_difference("", got, size * theirs, largest_of_pass=1).exceeds(1e-3)
print(differs(1e-7 * other, 3e-5), differs(1e-6 * other, 2e-3), differs(0 * other, 3e-5))
for size in 5e-4, 2e-3, 1:
    print(*(differs(factor * size * theirs, size) for factor in (0, 1e-3, 1.01)))
print(differs(1e-6 * other, 0.1), differs(1e-3 * other, 1e-6))
""")
    rounding, faults = process.stdout.split("\n", 1)
    assert rounding.split() == ["False"] * 3 and faults.split() == ["True"] * 11


def test_a_module_agrees_and_saves_its_own_symbol(tmp_path):
    (tmp_path / "fit.py").write_text(MODULE)
    report = facts("--script", "-m", "fit", cwd=tmp_path)
    assert (report["steps"], report["stopped_early"]) == (4, False)
    assert report["compared"]["gradients"] >= 4 * 5
    [known] = report["known_differences"]
    assert "fix_gamma" in known
    assert '"Dropout"' in (tmp_path / "trained-symbol.json").read_text()


def test_weights_that_are_updated_by_hand_are_compared(tmp_path):
    (tmp_path / "descend.py").write_text(BY_HAND)
    report = facts("--script", tmp_path / "descend.py", status=1)
    assert report["steps"] == 5 and report["first_difference"]["name"].startswith("the updated")


@pytest.mark.parametrize(
    "program, timeout, message",
    [
        ("\n{}['key']", 100, "fails on the original: KeyError: 'key' at program.py:2"),
        ("import sys; print('no data', file=sys.stderr); sys.exit(3)", 100, '3 after "no data"'),
        ("import os; os.abort()", 100, "it ended with status -6"),
        ("while True: pass", 1, "did not end or reach a new step in 1 s"),
        ("import sys; assert sys.argv[1:] == ['--', '-h']", 100, "reads no array"),
    ],
)
def test_a_program_that_proves_nothing_gives_one_line(program, timeout, message, tmp_path):
    (tmp_path / "program.py").write_text(program)
    arguments = ["--timeout", timeout, "--script", "program.py", "--", "-h"]
    process = verify(*arguments, cwd=tmp_path, status=2)
    notice, line = process.stderr.splitlines()
    assert "will run twice" in notice and message in line and not process.stdout


def test_a_second_run_that_does_less_is_no_proof(tmp_path):
    program = "import os\nif not os.path.exists('done'):\n import mxnet; print(mxnet.nd.ones(1))"
    (tmp_path / "program.py").write_text(f"{program}; open('done', 'w')")
    assert (
        "files that its first run"
        in verify("--script", "program.py", cwd=tmp_path, status=1).stdout
    )
