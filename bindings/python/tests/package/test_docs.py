"""Runs the commands of the README and the guides, in a new environment."""

import os
import re
from pathlib import Path
from runpy import run_path
from zipfile import ZipFile

import mxnet as mx
import pytest
from conftest import ROOT

from package.installed import blocks, user

EXAMPLES_OUTPUT = "7 10 15 22, from remx\ny = 3.000 x + 1.000\n"


def test_the_readme_installs_verifies_trains_and_serves():
    for line in ("[1. 1. 1.]", "No problem found.", "network on remx", "classified rightly"):
        assert line in user().readme_output
    [serve] = blocks("README.md", "python")
    assert user().python(serve).stdout == "(1, 3)\n"
    assert user().run("pip", "check").stdout == "No broken requirements found.\n"
    (user().original / "mxnet").unlink()
    verify, make = blocks("README.md", "sh")[1:]
    assert user().shell(verify).stdout.count("remx agrees") == 2
    user().shell(make)
    assert (user().home / ".local/lib/libmxnet.so").is_file()


def test_the_python_half_of_the_switching_guide():
    if not os.environ.get("USER_NUMPY", "").startswith("1."):
        assert user().python("import numpy; print(numpy.__version__)").stdout.startswith("2.")
    install = blocks("docs/switching.md", "sh")[0]
    if os.environ.get("USER_NUMPY", "").startswith("1."):
        install = install.replace('"numpy>=2"', "")
    # Otherwise pip would keep the copy that the README installed.
    user().shell(f"pip uninstall --yes remx\n{install}")
    [select] = blocks("docs/switching.md", "python")
    library, headers = map(Path, user().python(select).stdout.split())
    assert library.is_relative_to(user().home / "venv")
    for header in (ROOT / "include").rglob("*.h"):
        assert (headers / header.relative_to(ROOT / "include")).read_text() == header.read_text()


def test_the_package_holds_the_stock_frontend_unchanged_and_every_licence():
    def sources(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.py")}

    [package] = user().home.glob("venv/lib/*/site-packages/remx")
    assert sources(package / "stock/mxnet") == sources(Path(mx.__file__).parent)
    assert {file.name for file in package.rglob("*.so*")} == {"libmxnet.so", "libremx_frontend.so"}
    assert "Apache License" in (package / "stock/LICENSE").read_text()
    assert "Apache Software Foundation" in (package / "stock/NOTICE").read_text()
    [crates] = package.parent.glob("remx-*.dist-info/licenses/crates")
    assert "\nfaer-0" in (crates / "README.txt").read_text()
    assert list(crates.glob("zune-core-*/LICENSE*"))
    assert not list(crates.glob("cbindgen*")) and not list(crates.glob("proptest*"))


def test_the_c_half_of_the_switching_guide():
    install, pkg_config, cmake, mxnet_cpp = blocks("docs/switching.md", "sh")[1:]
    user().shell(install + mxnet_cpp)
    assert user().shell(pkg_config).stdout == EXAMPLES_OUTPUT
    assert user().shell(cmake).stdout.endswith(EXAMPLES_OUTPUT)


def test_a_program_built_for_the_original_runs_with_no_rebuild(tmp_path):
    original, program = Path(mx.__file__).parent, tmp_path / "product"
    user().run("make", "install", f"DESTDIR={tmp_path}/with space", "PREFIX=/usr")
    ours = tmp_path / "with space/usr/lib"
    (tmp_path / "remx.so").symlink_to(ours / "libmxnet.so")
    build = ["cc", "c_tests/examples/product.c", f"-I{original}/include", f"-L{original}"]
    build += ["-lmxnet", "-ldl", f"-Wl,-rpath,{original}", "-o", program]

    user().run(*build, "-Wl,--enable-new-dtags")
    assert user().run(program).stdout == "7 10 15 22, from the original\n"
    assert user().run(program, LD_LIBRARY_PATH=ours).stdout == "7 10 15 22, from remx\n"
    user().run(*build, "-Wl,--disable-new-dtags")
    assert user().run(program, LD_PRELOAD=tmp_path / "remx.so").stdout.endswith("from remx\n")


@pytest.mark.parametrize("page", ["commands", "contributing", "adding-an-operator"])
def test_the_commands_of_a_guide_succeed(page):
    commands = blocks(f"docs/{page}.md", "sh")
    # The README's test installs the original.
    script = re.sub(r"^pip install .*--target .*", "", "".join(commands), flags=re.M)
    assert commands and user().shell(script).stdout


def test_the_quantization_guide_leads_to_a_model_that_serves():
    [commands], [serve] = (blocks("docs/quantization.md", kind) for kind in ("sh", "python"))
    assert "layers are INT8" in user().shell(commands).stdout
    assert user().python(serve).stdout == "(1, 3)\n"


def test_the_operator_guide_quotes_the_source():
    def squeezed(text):
        return re.sub(r"\s+", " ", text).strip()

    files = [ROOT / "src/ops/layers/contrib.rs", *ROOT.glob("bindings/python/tests/**/*layers.py")]
    source = squeezed("".join(file.read_text() for file in files))
    quotes = blocks("docs/adding-an-operator.md", "(?:rust|text)")
    assert quotes and [quote for quote in quotes if squeezed(quote) not in source] == []


def test_a_build_refuses_a_library_that_is_not_remx():
    original = Path(mx.__file__).with_name("libmxnet.so")
    build = ["hatchling", "build", "-t", "wheel"]
    process = user().run(*build, status=1, REMX_PREBUILT_LIBRARY=original)
    assert "must name remx's libmxnet.so" in process.stderr


def test_a_build_refuses_a_frontend_that_is_not_the_published_one(tmp_path):
    build, index = ["hatchling", "build", "-t", "wheel"], {"PIP_FIND_LINKS": tmp_path}
    absent = user().run(*build, status=1, PIP_NO_INDEX=1, **index)
    assert "which pip could not download" in absent.stderr
    with ZipFile(tmp_path / "mxnet-1.9.1-py3-none-manylinux2014_x86_64.whl", "w") as wheel:
        about = "Metadata-Version: 2.1\nName: mxnet\nVersion: 1.9.1\n"
        wheel.writestr("mxnet-1.9.1.dist-info/METADATA", about)
        wheel.writestr("mxnet-1.9.1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    forged = user().run(*build, status=1, PIP_NO_INDEX=1, **index)
    assert "is not the published file" in forged.stderr


@pytest.mark.parametrize(
    "newest, tag", [("2.3.4", "manylinux_2_17"), ("2.17", "manylinux_2_17"), ("2.18", "linux")]
)
@pytest.mark.parametrize("code, machine", [(62, "x86_64"), (183, "aarch64")])
def test_the_wheel_promises_only_what_the_library_needs(newest, tag, code, machine, tmp_path):
    versions = f"\0GLIBC_2.2.5\0GLIBC_{newest}\0GLIBC_2.9\0".encode()
    (tmp_path / "library").write_bytes(bytes([0] * 18 + [code, 0]) + versions)
    platform_tag = run_path(ROOT / "bindings/python/wheel_parts/library.py")["platform_tag"]
    assert platform_tag([tmp_path / "library"]) == f"{tag}_{machine}"
