"""`import remx` and `remx run`, as installed, on the newest NumPy."""

import sys

from installed_package import user

PROGRAM = """
import multiprocessing, subprocess, sys
import mxnet as mx
import sibling

def is_remx():
    return hasattr(mx.base._LIB, "RemxGetInfo")

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(is_remx(), pool.apply(is_remx), sys.argv[1:], flush=True)
    subprocess.run([sys.executable, "-c", "import mxnet; mxnet.base._LIB.RemxGetInfo"], check=True)
    sys.exit(7)
"""

SHIMS = """
import builtins, sys
import numpy as np
before = set(vars(np)), np.get_printoptions(), builtins.__import__
import remx, mxnet as mx

added = [name for name in set(vars(np)) - before[0] if not isinstance(vars(np)[name], type(np))]
assert (added, np.get_printoptions(), builtins.__import__) == ([], *before[1:])
assert sys.modules["numpy"] is np and "distutils" not in sys.modules

x = mx.np.array([[3, 1], [2, 4]])
assert mx.np.in1d(x, mx.np.array([1, 4])).tolist() == [False, True, False, True]
assert mx.np.msort(x).tolist() == [[2, 1], [3, 4]]
assert mx.np.trapz(x).tolist() == [2, 3]
assert mx.np.alltrue(x) and str(mx.np.NZERO) == "-0.0"
assert isinstance(np.prod(x), mx.np.ndarray) and np.prod(x) == 24
assert mx.np.pad(x, ((0, 0), (1, 0)), "constant").tolist() == [[0, 3, 1], [0, 2, 4]]
assert x[x > 2].tolist() == [3, 4]
assert mx.nd.tile(mx.nd.ones(1), reps=(np.int64(2),)).shape == (2,)
assert mx.sym.tile(mx.sym.var("x"), reps=(np.int64(2), np.int32(3))).attr("reps") == "(2, 3)"
header, body = mx.recordio.unpack(mx.recordio.pack((0, [1, 2], 3, 0), b"body"))
assert (header.label.tolist(), body) == ([1, 2], b"body")
"""


def test_run_gives_a_script_and_its_children_the_library(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "sibling.py").touch()
    process = user().run("remx", "run", tmp_path / "program.py", "-m", "--json", "-h", status=7)
    assert process.stdout == "True True ['-m', '--json', '-h']\n"


def test_run_finds_a_module_in_the_current_folder(tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/__main__.py").write_text("import sys; print(__name__, sys.argv[1:]); 1 / 0")
    process = user().run("remx", "run", "-m", "tool", "--", "x", cwd=tmp_path, status=1)
    assert process.stdout == "__main__ ['--', 'x']\n" and "ZeroDivisionError" in process.stderr


def test_the_shims_serve_the_frontend_and_nothing_else():
    user().python(SHIMS)


def test_the_package_does_nothing_until_it_is_imported():
    assert user().python("import sys; print('remx' in sys.modules)").stdout == "False\n"


def test_importing_it_after_the_original_is_an_error():
    # The suite's own Python, since the frontend alone does not import on a newer NumPy.
    process = user().run(
        sys.executable, "-c", "import mxnet, remx", status=1, PYTHONPATH="bindings/python"
    )
    assert "LibraryError: mxnet has already loaded" in process.stderr


def test_a_fall_back_to_the_original_is_an_error():
    code = "import remx, os; os.environ['MXNET_LIBRARY_PATH'] = 'elsewhere.so'; import mxnet"
    assert "libmxnet.so, which is not remx" in user().python(code, status=1).stderr
    missing = user().python("import remx, mxnet", status=1, REMX_LIBRARY="absent.so")
    assert "LibraryError: there is no" in missing.stderr
