"""A user's machine: the source distribution, and a new environment made by the README's lines.

USER_PYTHON and USER_NUMPY choose its versions. The default is this Python with the newest NumPy.
"""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import mxnet as mx
from conftest import LIBRARY, ROOT
from networks import small_block

# The suite's own targets cannot run inside the suite, so they are only dry-run.
MAKE = 'make() { if [[ $1 == install ]]; then command make "$@"; else command make -n "$@"; fi; }'


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def toolkit_lines():
    """The guide's install line for each toolkit."""
    row = r"^\| ([\w ]+) \| [\d.]+ \| `(pip .*?)` \|"
    return dict(re.findall(row, (ROOT / "docs/switching.md").read_text(), re.M))


def write_files(folder, sources):
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)


class User:
    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="remx-user-"))
        atexit.register(shutil.rmtree, self.home)
        self.folder, self.env = self.home, self._environment()
        build = [sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", self.home]
        self.run(*build, cwd=ROOT)
        [archive] = self.home.glob("*.tar.gz")
        self.run("tar", "xf", archive)
        self.folder = self.home / archive.name.removesuffix(".tar.gz")
        self.run(os.environ.get("USER_PYTHON") or sys.executable, "-m", "venv", self.home / "venv")
        # Python 3.12 brings none, and before that it would supply distutils.
        self.run("pip", "uninstall", "--quiet", "--yes", "setuptools")

        network = small_block()
        network.hybridize()
        network(mx.nd.ones((1, 3, 8, 8)))
        network.export(str(self.folder / "model"))
        self.readme_output = self.shell(blocks("README.md", "sh")[0]).stdout
        # The suite has the original already, so most tests need not wait for the README's copy.
        self.original = self.home / ".cache/remx/original"
        self.original.mkdir()
        (self.original / "mxnet").symlink_to(Path(mx.__file__).parent)

    def _environment(self):
        ours = ("MXNET_", "REMX_", "PYTHON", "MAKE", "LD_LIBRARY_PATH")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        # The suite's environment comes second, for its cmake.
        path = [self.home / "venv/bin", Path(sys.executable).parent, env["PATH"]]
        env |= {"PATH": os.pathsep.join(map(str, path)), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        env["REMX_PREBUILT_LIBRARY"] = str(LIBRARY.resolve())
        env["REMX_CACHE_DIR"] = str(self.home / ".cache/remx")
        if numpy := os.environ.get("USER_NUMPY"):
            (self.home / "constraints.txt").write_text(f"numpy=={numpy}\n")
            env["PIP_CONSTRAINT"] = str(self.home / "constraints.txt")
        return env

    def run(self, *command, status=0, cwd=None, **env):
        process = subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.folder,
            env=self.env | {name: str(value) for name, value in env.items()},
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert process.returncode == status, process.stdout + process.stderr
        return process

    def shell(self, script):
        # HOME stays for pip, whose settings are there, and moves for what the guides install.
        script = script.replace("$HOME", str(self.home)).replace("~/", f"{self.home}/")
        return self.run("bash", "-euo", "pipefail", "-c", f"{MAKE}\n{script}")

    def python(self, code, **options):
        return self.run("python", "-c", code, **options)


user = cache(User)
