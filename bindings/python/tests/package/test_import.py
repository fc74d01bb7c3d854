"""`import remx` and `remx run`, as installed, on the newest NumPy."""

import sys

from package.installed import user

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

WHICH = """
import os, mxnet as mx
print("packed" if "/stock/" in mx.__file__ else "installed", hasattr(mx.base._LIB, "RemxGetInfo"))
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


def test_the_package_does_nothing_until_it_is_imported():
    assert user().python("import sys; print('remx' in sys.modules)").stdout == "False\n"


def test_a_plain_import_gets_the_packed_frontend_and_leaves_the_environment(tmp_path):
    # As in a clone of MXNet, or after `pip uninstall mxnet`.
    (tmp_path / "mxnet").mkdir()
    program = f"import os; before = dict(os.environ)\n{WHICH}\nassert os.environ == before"
    assert user().python(program, cwd=tmp_path).stdout == "packed True\n"


def test_a_plain_import_honours_the_frontends_own_setting():
    original = user().original / "mxnet/libmxnet.so"
    assert user().python(WHICH, MXNET_LIBRARY_PATH=original).stdout == "packed False\n"
    assert user().python(WHICH, REMX_LIBRARY="original").stdout == "packed False\n"
    wrong = user().python(WHICH, MXNET_LIBRARY_PATH="absent.so", status=1)
    assert "LibraryError: MXNET_LIBRARY_PATH is absent.so" in wrong.stderr


def test_an_installed_mxnet_comes_first_wherever_it_is_on_the_path(tmp_path):
    append = "import sys; sys.path.append({!r})\n".format
    assert user().python(f"{append(str(user().original))}import remx{WHICH}").stdout == (
        "installed True\n"
    )
    # The stock frontend alone does not import on a new NumPy.
    (tmp_path / "mxnet.py").write_text("import sys; print('remx' in sys.modules)")
    assert user().python(f"{append(str(tmp_path))}import mxnet").stdout == "False\n"


def test_importing_it_after_the_original_is_an_error():
    # The suite's own Python, since the frontend alone does not import on a newer NumPy.
    process = user().run(
        sys.executable, "-c", "import mxnet, remx", status=1, PYTHONPATH="bindings/python"
    )
    assert "LibraryError: mxnet has already loaded" in process.stderr


def test_a_fall_back_to_the_original_is_an_error():
    code = "import remx, os; os.environ['MXNET_LIBRARY_PATH'] = 'elsewhere.so'; import mxnet"
    fallen = user().python(code, status=1, PYTHONPATH=user().original)
    assert "libmxnet.so, which is not remx" in fallen.stderr
    missing = user().python("import remx, mxnet", status=1, REMX_LIBRARY="absent.so")
    assert "LibraryError: there is no" in missing.stderr


def test_horovod_may_be_the_first_import_and_is_only_there_on_remx():
    program = "import horovod.mxnet as hvd; hvd.init(); print(hvd.rank(), hvd.size())"
    assert user().python(program).stdout == "0 1\n"
    assert (
        "No module named 'horovod'"
        in user().python(program, status=1, REMX_LIBRARY="original").stderr
    )
