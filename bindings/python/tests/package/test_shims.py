"""Old code on the newest NumPy: who gets the shims, and what they give."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from package.installed import user, write_files

needs_numpy_2 = pytest.mark.skipif(
    os.environ.get("USER_NUMPY", "").startswith("1."), reason="NumPy 1 needs no such shim"
)

# Prints whether this module is shimmed.
PROBE = """
import numpy as np
try:
    print(__name__, np.Inf > 0, flush=True)
except AttributeError:
    print(__name__, False, flush=True)
"""

UNTOUCHED = """
import builtins, sys
import numpy as np
before = set(vars(np)), np.get_printoptions(), builtins.__import__
import mxnet as mx

added = [name for name in set(vars(np)) - before[0] if not isinstance(vars(np)[name], type(np))]
assert (added, np.get_printoptions(), builtins.__import__) == ([], *before[1:])
assert sys.modules["numpy"] is np is mx.metric.numpy and "distutils" not in sys.modules
"""

LIKE_PYTHON = '''"""The docstring."""
from __future__ import annotations
import atexit, builtins, os, pickle, sys, traceback
print("numpy" in sys.modules, __doc__, __file__ == os.path.abspath(sys.argv[0]), __spec__)
class Own: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))).__name__))
builtins.added = lambda: 0
try:
    1 / added()
except ZeroDivisionError as error:
    print([frame.lineno for frame in traceback.extract_tb(error.__traceback__)])
from numpy import *
print(max(1, 2), round(2.5), sum([[1], [2]], 0))
'''

COVARIANCE = """
import mxnet as mx, numpy as np
mx.npx.set_np()
mean, cov = np.array([5, -1]), np.array([[[0.3, 0.5], [0.5, 12]], [[4, -1], [-1, 1]]])
for dtype in ("float16", "float32", "float64"):
    given = (mx.np.array(values, dtype=dtype) for values in (mean, cov))
    draws = mx.np.random.multivariate_normal(*given, size=40000).asnumpy()
    assert draws.dtype == dtype and np.allclose(draws.astype(float).mean(0), mean, atol=0.1)
    for i in range(2):
        assert np.allclose(np.cov(draws[:, i].astype(float).T), cov[i], rtol=0.1, atol=0.03)
"""


def shimmed(output):
    return {name: answer == "True" for name, answer in map(str.split, output.splitlines())}


def test_old_idioms_give_what_they_gave_on_numpy_1_23():
    program = Path(__file__).parent / "programs/old_idioms.py"
    before = subprocess.run([sys.executable, program], capture_output=True, text=True, check=True)
    assert user().run("remx", "run", program).stdout.splitlines() == before.stdout.splitlines()
    assert before.stdout.count("Error") == 4


def test_numpy_and_python_themselves_are_not_changed():
    user().python(UNTOUCHED)


def test_a_shimmed_script_runs_as_it_did_under_python(tmp_path):
    (tmp_path / "script.py").write_text(LIKE_PYTHON)
    process = user().run("remx", "run", "script.py", cwd=tmp_path)
    assert process.stdout == "False The docstring. True None\n[9]\n2 2 [3]\nOwn\n"


@needs_numpy_2
def test_run_shims_the_program_and_the_named_packages_alone(tmp_path):
    expected = {
        "beside": True,
        "folder.below": True,
        "vendored": False,
        "in_own_venv": False,
        "elsewhere": False,
        "named.part": True,
        "named.other": False,
    }
    script = f"""{PROBE}
import multiprocessing, sys
if __name__ == "__main__":
    sys.path += ["app/venv/site-packages", "library"]
    import {", ".join(expected)}
    child = multiprocessing.get_context("spawn").Process()
    child.start()
    child.join()
"""
    files = "beside folder/below vendored venv/site-packages/in_own_venv".split()
    write_files(tmp_path / "app", {f"{name}.py": PROBE for name in files} | {"script.py": script})
    write_files(tmp_path / "app", {"vendored-1.dist-info/RECORD": "vendored.py,,"})
    files = "elsewhere named/part named/other".split()
    write_files(tmp_path / "library", {f"{name}.py": PROBE for name in files})
    settings = {"cwd": tmp_path, "REMX_SHIM_PACKAGES": "absent, numpy, named.part"}
    process = user().run("remx", "run", "app/script.py", **settings)
    assert shimmed(process.stdout) == expected | {"__main__": True, "__mp_main__": True}


@needs_numpy_2
def test_a_toolkit_is_shimmed_with_no_mention_of_remx(tmp_path):
    write_files(tmp_path, {"sockeye/__init__.py": PROBE, "sockeye/train.py": PROBE})
    process = user().run("python", "-m", "sockeye.train", cwd=tmp_path)
    assert shimmed(process.stdout) == {"sockeye": True, "__main__": True}


def test_the_tracker_of_mxnets_launcher_can_ask_about_its_threads(tmp_path):
    source = "import threading; print(threading.current_thread().isAlive())"
    write_files(tmp_path, {"dmlc_tracker.py": source})
    assert user().python("import remx, dmlc_tracker", cwd=tmp_path).stdout == "True\n"


@needs_numpy_2
def test_run_shims_the_programs_tests_and_keeps_their_asserts(tmp_path):
    source = """
import mxnet as mx, numpy as np
def test_old():
    assert "__remx__" in vars(mx.test_utils)
    assert np.int(2.5) + 1 == 4
"""
    write_files(tmp_path, {"test_old.py": source})
    # The suite's own pytest, behind the user's packages.
    [own] = user().home.glob("venv/lib/*/site-packages")
    if own.parent.name != Path(pytest.__file__).parents[2].name:
        pytest.skip("the suite's pytest is for another Python")
    path = os.pathsep.join(map(str, [own, Path(pytest.__file__).parents[1]]))
    process = user().run("remx", "run", "-m", "pytest", cwd=tmp_path, status=1, PYTHONPATH=path)
    assert "assert (2 + 1) == 4" in process.stdout


def test_the_cache_follows_edits_and_moves_and_survives_damage(tmp_path):
    def run(name, text, cache=tmp_path / "cache"):
        code = f"print({text!r}, (lambda: 0).__code__.co_filename)"
        write_files(tmp_path, {name: code})
        output = user().run("remx", "run", tmp_path / name, REMX_CACHE_DIR=cache).stdout
        assert output == f"{text} {tmp_path / name}\n"

    run("here/script.py", "first")
    run("there/script.py", "first")
    [entry] = tmp_path.glob("cache/python/*")
    entry.write_bytes(entry.read_bytes().replace(b"first", b"wrong"))
    run("here/script.py", "first")
    run("here/script.py", "later")
    run("here/script.py", "later", cache=tmp_path / "here/script.py/not_a_folder")


def test_multivariate_normal_has_its_mean_and_covariance():
    user().python(COVARIANCE)
