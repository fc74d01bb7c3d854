"""The toolkits that are built on MXNet, and whether each that is installed can be imported."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import re
import subprocess
import sys
from typing import NamedTuple

from remx_startup import is_package_with_code

_IMPORT_SECONDS = 180
# An import may print anything, so the verdict goes on a marked line.
_PROBE = """
import importlib, os, sys, remx
try:
    for name in sys.argv[1:]:
        importlib.import_module(name)
except BaseException as error:
    missing = error.name if isinstance(error, ModuleNotFoundError) else ""
    print(f"\\nremx: {missing}: {type(error).__name__}: {error}", flush=True)
    os._exit(1)
os._exit(0)
"""
_PIP_NAMES = {
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
    "IPython": "ipython",
    "pkg_resources": '"setuptools<81"',
}


class Toolkit(NamedTuple):
    package: str
    # Its parts that use MXNet. GluonCV hides a failure in them if only the package is imported.
    modules: str
    install: str
    # From this version on, it is built on another framework.
    leaves_mxnet: tuple[int, ...] = (sys.maxsize,)


# The install lines are those of docs/switching.md.
TOOLKITS = [
    Toolkit(
        "gluoncv",
        "gluoncv.utils gluoncv.data gluoncv.model_zoo",
        "pip install gluoncv==0.10.5.post0",
    ),
    Toolkit("gluonnlp", "gluonnlp", "pip install gluonnlp==0.10.0"),
    Toolkit("gluonts", "gluonts.mx", 'pip install "gluonts>=0.16,<0.18"'),
    Toolkit(
        "sockeye",
        "sockeye.train sockeye.translate",
        "pip install --no-deps sockeye==2.3.24 && pip install pyyaml sacrebleu==1.4.14",
        leaves_mxnet=(3,),
    ),
    Toolkit("insightface", "insightface", "pip install insightface==0.1.5", leaves_mxnet=(0, 2)),
    Toolkit(
        "d2l",
        "d2l.mxnet",
        "pip install --no-deps d2l==0.17.6 && pip install ipython matplotlib pandas",
    ),
]


def installed_version(toolkit: Toolkit) -> str | None:
    """None if it is absent, or is a version that does not use MXNet."""
    if not is_package_with_code(importlib.util.find_spec(toolkit.package)):
        return None
    try:
        version = importlib.metadata.version(toolkit.package)
    except importlib.metadata.PackageNotFoundError:
        return "unknown version"
    numbers = tuple(map(int, re.findall(r"\d+", version)))
    return version if numbers < toolkit.leaves_mxnet else None


def import_problem(toolkit: Toolkit) -> str | None:
    """Why it does not import, and what to do. In a new process, since an import may crash."""
    command = [sys.executable, "-c", _PROBE, *toolkit.modules.split()]
    try:
        probe = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_IMPORT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"importing {toolkit.package} takes over {_IMPORT_SECONDS} s: reinstall it"
    if probe.returncode == 0:
        return None
    verdict = re.search(r"^remx: (\w*)[\w.]*: (.*)", probe.stdout.decode(errors="replace"), re.M)
    missing, error = verdict.groups() if verdict else ("", f"status {probe.returncode}")
    return f"{toolkit.package} does not import ({error}): {_remedy(toolkit, missing, error)}"


def _remedy(toolkit: Toolkit, missing: str, error: str) -> str:
    if re.search(r"libGL|libglib|libgthread|libxcb", error):
        return (
            "run `pip uninstall --yes opencv-python && "
            "pip install --force-reinstall --no-deps opencv-python-headless`"
        )
    if missing and missing not in (toolkit.package, "distutils", "imp"):
        return f"run `pip install {_PIP_NAMES.get(missing, missing)}`"
    return f"get the tested version: `pip uninstall --yes {toolkit.package} && {toolkit.install}`"
