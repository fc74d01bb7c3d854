"""Each toolkit, installed by its line in the guide. `make test-toolkits` runs these."""

import json
from pathlib import Path

import pytest

from package.installed import toolkit_lines, user

PROGRAM = Path(__file__).parent / "programs/use_toolkit.py"


@pytest.mark.large_download
@pytest.mark.timeout(900)
@pytest.mark.parametrize("title", toolkit_lines())
def test_a_toolkit_installs_and_learns(title, tmp_path):
    package = title.split()[0].lower()
    user().shell(toolkit_lines()[title])
    user().run("python", PROGRAM, package, cwd=tmp_path, MPLBACKEND="agg")
    assert json.loads(user().run("remx", "doctor", "--json").stdout)[package]["problem"] is None
