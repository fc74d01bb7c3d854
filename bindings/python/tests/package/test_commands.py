"""`remx doctor`, `inspect` and `verify`, as installed."""

import json
import re
import shutil

import mxnet as mx
import numpy as np
import pytest
from conftest import LIBRARY, ROOT
from networks import array_for, small_symbol

from package.installed import toolkit_lines, user, write_files


def remx(*arguments, **options):
    return user().run("remx", *arguments, **options)


def facts(*arguments, **options):
    return json.loads(remx(*arguments, "--json", **options).stdout)


def save(symbol, prefix, epoch=0, shape=(2, 3, 8, 8)):
    arguments, _, states = symbol.infer_shape(data=shape)
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    shapes = zip(names, arguments + states, strict=True)
    weights = {f"arg:{n}": array_for(n, s) for n, s in shapes if n not in ("data", "softmax_label")}
    symbol.save(f"{prefix}-symbol.json")
    mx.nd.save(f"{prefix}-{epoch:04}.params", weights)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for folder in ("epochs", "renamed", "two_symbols", "no_weights", "no_symbol"):
        (root / folder).mkdir()
    save(small_symbol(), root / "epochs/net", 2)
    save(small_symbol(), root / "epochs/net", 10)
    symbol, weights = root / "epochs/net-symbol.json", root / "epochs/net-0010.params"
    for name in ("renamed/graph.txt", "two_symbols/a.json", "two_symbols/b", "no_weights/a.json"):
        shutil.copy(symbol, root / name)
    for folder in ("renamed", "two_symbols", "no_symbol"):
        shutil.copy(weights, root / folder / "weights.params")
        (root / folder / "labels-symbol.jsonl").write_text('{"nodes": ["cat", "dog"]}')
    (root / "cut.params").write_bytes(weights.read_bytes()[:100])
    return root


def test_doctor_reports_the_settings_in_use():
    report = facts("doctor", REMX_ISA="portable", REMX_NUM_THREADS=1)
    assert report["ok"] and report["frontend"]["value"].startswith("mxnet 1.9.1")
    assert (report["instruction_set"]["value"], report["threads"]["value"]) == ("portable", 1)
    assert "unset it" in report["instruction_set"]["advice"]
    assert report["children"]["advice"] is None


def test_doctor_says_what_to_do_about_a_missing_library():
    assert "correct REMX_LIBRARY" in remx("doctor", status=1, REMX_LIBRARY="absent.so").stdout


def test_doctor_says_what_to_do_about_each_toolkit(tmp_path):
    sources = {
        "gluonnlp/__init__.py": "from distutils.version import LooseVersion",
        "gluonts/__init__.py": "",
        "gluonts/mx.py": "import cv2.gapi",
        "insightface/__init__.py": "raise ImportError('libGL.so.1: cannot open shared object')",
        "d2l/__init__.py": "import os; os.abort()",
        # This one is built on PyTorch.
        "sockeye/__init__.py": "import torch",
        "sockeye-3.1.0.dist-info/METADATA": "Name: sockeye\nVersion: 3.1.0",
    }
    write_files(tmp_path, sources)
    report = facts("doctor", status=1, PYTHONPATH=tmp_path)
    assert report["gluonnlp"]["problem"] is None and not {"gluoncv", "sockeye"} & set(report)
    assert report["gluonts"]["problem"].endswith("run `pip install opencv-python-headless`")
    assert "pip uninstall --yes opencv-python" in report["insightface"]["problem"]
    assert "pip install --no-deps d2l==0.17.6" in report["d2l"]["problem"]


def test_doctor_and_the_guide_give_the_same_install_lines():
    listing = "from remx.toolkits import TOOLKITS\nfor one in TOOLKITS: print(one.install)"
    assert set(user().python(listing).stdout.splitlines()) < set(toolkit_lines().values())


def test_the_version_is_the_librarys():
    version = re.search(r'version = "(.*)"', (ROOT / "Cargo.toml").read_text())[1]
    assert remx("--version").stdout == f"remx {version}\n"


def test_a_missing_original_is_one_line_with_the_command_that_gets_it(models, tmp_path):
    advice = f"pip install --no-deps --upgrade --target {tmp_path}/original mxnet==1.9.1"
    for arguments in ([models / "renamed"], ["--script", "bindings/python/demo/train.py"]):
        [line] = remx("verify", *arguments, status=2, REMX_CACHE_DIR=tmp_path).stderr.splitlines()
        assert advice in line


def test_a_missing_frontend_is_one_line(models, tmp_path):
    [packages] = user().home.glob("venv/lib/*/site-packages")
    for package in packages.glob("*"):
        if package.name.startswith(("remx_", "numpy")):
            (tmp_path / package.name).symlink_to(package)
    shutil.copytree(packages / "remx", tmp_path / "remx", ignore=shutil.ignore_patterns("stock"))
    (tmp_path / "program.py").write_text("import mxnet")
    command, advice = ["python", "-S", "-m", "remx"], "run `pip install --no-deps mxnet==1.9.1`"
    assert advice in user().run(*command, "doctor", cwd=tmp_path, status=1).stdout
    model = models / "renamed"
    for arguments in (["inspect", model], ["verify", model], ["run", "program.py"]):
        [line] = user().run(*command, *arguments, cwd=tmp_path, status=2).stderr.splitlines()
        assert advice in line


def test_inspect_lists_arrays(tmp_path):
    sparse = mx.nd.ones((2, 3)).tostype("csr")
    mx.nd.save(str(tmp_path / "a"), {"dense": mx.nd.ones(5, dtype="int8"), "sparse": sparse})
    report = facts("inspect", tmp_path / "a")
    assert report["size"] == {"arrays": 2, "numbers": 11, "bytes": (tmp_path / "a").stat().st_size}
    assert report["arrays"] == [
        {"name": "dense", "shape": [5], "dtype": "int8", "storage": "default"},
        {"name": "sparse", "shape": [2, 3], "dtype": "float32", "storage": "csr"},
    ]


def test_inspect_describes_the_latest_epoch(models):
    report = facts("inspect", models / "epochs/net", "--input", "data:5,3,9,9")
    assert report["params"].endswith("net-0010.params")
    assert report["inputs"] == [
        {"name": "data", "shape": [5, 3, 9, 9]},
        {"name": "softmax_label", "shape": [5]},
    ]
    assert report["outputs"] == [{"name": "softmax_output", "shape": [5, 3]}]
    assert (report["operators"]["Convolution"], report["missing_operators"]) == (1, [])


def test_inspect_prints_the_plan_with_its_times(models):
    arguments = ["inspect", models / "epochs/net", "--plan", "--input", "data:5,3,9,9"]
    report = facts(*arguments)
    [convolution] = [line for line in report["plan"] if "= conv[" in line]
    assert re.match(r" *[0-9.]+ ms  %\d+: float32 \[5,", convolution) and "Relu" in convolution
    assert report["milliseconds"] > 0
    assert remx(*arguments).stdout.endswith(" ms in all\n")
    assert "--input data:" in remx(*arguments[:3], status=2).stderr


def test_inspect_names_unknown_operators(tmp_path):
    text = small_symbol().tojson().replace('"Activation"', '"Invented"')
    (tmp_path / "graph").write_text(text.replace('"Pooling"', '"_contrib_quantized_pooling"'))
    report = facts("inspect", tmp_path / "graph", status=1)
    assert report["missing_operators"] == ["Invented"]


def test_verify_agrees_on_a_folder_with_real_values(models, tmp_path):
    np.save(tmp_path / "sample.npy", np.linspace(-1, 1, 192).reshape(1, 3, 8, 8))
    report = facts("verify", models / "renamed", "--input", f"data:{tmp_path}/sample.npy")
    assert report["symbol"].endswith("graph.txt") and report["first_difference"] is None
    assert report["largest_difference"]["absolute"] < 1e-5
    assert min(report["milliseconds"][name] for name in ("remx", "original")) > 0


def test_verify_names_the_first_node_that_differs(tmp_path):
    # Each library has a random stream of its own.
    x = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=40, name="same")
    x = mx.sym.Dropout(x, mode="always", name="culprit")
    save(mx.sym.FullyConnected(x, num_hidden=3, name="later"), tmp_path / "net")
    report = facts("verify", tmp_path / "net", "--input", "data:2,3,8,8", status=1)
    assert report["first_difference"]["name"] == "culprit_output"
    assert report["largest_difference"]["name"] == "later_output"
    assert report["largest_difference"]["relative"] > 0.01


def test_verify_compares_gradients_on_request(tmp_path):
    x = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=40, name="first")
    x = mx.sym.Dropout(mx.sym.BatchNorm(x, fix_gamma=False))
    save(mx.sym.softmax(mx.sym.FullyConnected(x, num_hidden=3)), tmp_path / "net")
    report = facts("verify", tmp_path / "net", "--input", "data:6,3,8,8", "--train")
    assert 0 < report["largest_gradient_difference"]["absolute"] < 1e-3


def test_verify_names_a_gradient_that_differs_where_the_outputs_agree(tmp_path):
    # In a bound graph, the original overwrites the gradient from which it computes this one.
    x = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=40)
    x = mx.sym.LeakyReLU(x, act_type="prelu", name="culprit")
    save(mx.sym.FullyConnected(x, num_hidden=3), tmp_path / "net")
    report = facts("verify", tmp_path / "net", "--input", "data:6,3,8,8", "--train", status=1)
    assert report["first_gradient_difference"]["name"] == "the gradient of culprit_gamma"
    assert report["largest_difference"]["relative"] < 1e-5


def test_verify_refuses_to_compare_remx_with_itself(models):
    options = ["--input", "data:1,3,8,8", "--original", LIBRARY.resolve()]
    assert "which is remx" in remx("verify", models / "renamed", *options, status=2).stderr


def test_verify_compares_values_strictly_and_shows_progress():
    process = user().python("""
import subprocess, numpy as np
from remx import verify
def relative(got, reference):
    return verify.difference("", np.array(got), np.array(reference)).relative
print(relative([1, np.nan, -np.inf], [2, np.nan, -np.inf]), relative([2**62 + 1], [2**62]) > 0)
print(relative([np.nan], [1.]), relative([1.], [np.nan]), relative([1., 1.], [1.]))
verify._PROGRESS_SECONDS = 0.05
verify._wait_with_progress(subprocess.Popen(["sleep", "0.5"]), "slowly")
""")
    assert process.stdout == "0.5 True\ninf inf inf\n"
    assert "Running slowly: " in process.stderr


@pytest.mark.parametrize(
    "command, advice",
    [
        ("verify absent", "give a checkpoint prefix"),
        ("verify epochs/nett", "try epochs/net"),
        ("verify epochs", "give a prefix, such as epochs/net"),
        ("verify epochs/net --epoch 3", "choose from 2, 10"),
        ("verify two_symbols", "2 symbol files (a.json, b): keep only one"),
        ("verify no_weights", "no valid .params file"),
        ("verify no_symbol", "no valid symbol file"),
        ("verify renamed", "--input data:"),
        ("verify renamed --input image:1,3,8,8", "no input image: use data"),
        ("verify renamed --input data:1,4,8,8", "does not fit data:1,4,8,8"),
        ("verify renamed --input data:1,,8", "write it as data:1,3,224,224"),
        ("verify renamed --input data:0,3", "write it as data:1,3,224,224"),
        ("verify renamed --input 1,3,8,8", "write it as data:1,3,224,224"),
        ("verify renamed --input data:absent.npy", "write it with np.save"),
        ("verify renamed --tolerance nan", "must be finite"),
        ("verify", "give either a model or --script"),
        ("verify renamed --script cut.params", "give either a model or --script"),
        ("verify renamed --steps 2", "give --script"),
        ("verify --script", "name a program"),
        ("verify --script absent.py", "check the path"),
        ("verify --steps 0 --script cut.params", "must be above 0"),
        ("verify --train --script cut.params", "are for a model"),
        ("inspect cut.params", "give a whole .params file"),
        ("run absent.py", "check the path"),
        ("run -m absent.module", "install it"),
        ("mend", "see `remx --help`"),
    ],
)
def test_bad_input_is_one_line_that_says_what_to_do(models, command, advice):
    process = remx(*command.split(), cwd=models, status=2)
    [line] = process.stderr.splitlines()
    assert advice in line and not process.stdout


def test_bad_input_is_json_on_request():
    report = facts("inspect", "absent.params", status=2)
    assert not report["ok"] and "there is no absent.params" in report["error"]
