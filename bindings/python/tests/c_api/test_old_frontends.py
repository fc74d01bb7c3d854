"""The frontends before 1.9.1, and the calls whose signatures have changed since."""

import ctypes
import subprocess
import sys
import zipfile
from pathlib import Path

import mxnet as mx
import pytest
from conftest import ROOT
from package.installed import user

WHEELS = ROOT / "build/frontends"
ONLY_IN_1_6 = {"_np__random_shuffle", "_np_broadcast_to", "_np_ones_like", "_np_zeros_like"}
PRINT_NAMES = """
import remx, ctypes as c
count, names = c.c_uint(), c.POINTER(c.c_char_p)()
c.CDLL(str(remx.library_path())).MXListAllOpNames(c.byref(count), c.byref(names))
print(*(name.decode() for name in names[: count.value]))
"""


def unpack_frontend(release, folder):
    """Leaves out the wheel's own library, so there is nothing to fall back to."""
    if not any(WHEELS.glob(f"mxnet-{release}-*.whl")):
        download = ["download", "--quiet", "--no-deps", "--dest", WHEELS, f"mxnet=={release}"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    with zipfile.ZipFile(next(WHEELS.glob(f"mxnet-{release}-*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".py")])


@pytest.mark.large_download
@pytest.mark.parametrize("release", ["1.4.1", "1.5.1", "1.6.0", "1.7.0.post2", "1.8.0.post0"])
def test_an_older_frontend_trains(release, tmp_path):
    unpack_frontend(release, tmp_path)
    script = Path(__file__).with_name("old_frontend_script.py")
    user().run("remx", "run", script, release[:5], PYTHONPATH=tmp_path)


def test_the_operators_of_1_6_are_listed_only_on_request():
    listed = user().python(PRINT_NAMES, REMX_FRONTEND_1_6="1").stdout.split()
    assert listed == sorted(listed)
    assert set(listed) - set(mx.operator.get_all_registered_operators()) == ONLY_IN_1_6


@pytest.mark.parametrize("passed", [9, 17])
def test_optimize_for_leaves_alone_what_an_old_caller_never_passed(passed):
    symbol, result = mx.sym.relu(mx.sym.var("x"), name="y"), ctypes.c_void_p()
    known = [symbol.handle, b"MKLDNN", 1, ctypes.byref(result), *[None] * (passed - 4)]
    # What happens to lie on the stack may well be an address.
    bystander = ctypes.create_string_buffer(b"\xff" * 64, 64)
    mx.base.check_call(mx.base._LIB.MXOptimizeForBackend(*known, *[bystander] * (28 - passed)))
    assert bystander.raw == b"\xff" * 64
    assert mx.sym.Symbol(result).list_outputs() == ["y_output"]
