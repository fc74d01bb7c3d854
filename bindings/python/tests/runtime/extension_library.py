"""Builds the tests' extension library, as its authors would for the original."""

import subprocess
from pathlib import Path

import mxnet as mx

WHEEL = Path(mx.__file__).parent


def build(folder):
    sources = [Path(__file__).with_suffix(".cc"), WHEEL / "src/lib_api.cc"]
    library = folder / "libextension.so"
    options = ["-shared", "-fPIC", "-std=c++11", "-I", WHEEL / "include"]
    subprocess.run(["g++", *options, *sources, "-o", library], check=True)
    return str(library)
