#!/usr/bin/env bash
# Makes the virtual environment $1 if it is absent, and installs what it lacks of requirements.txt.
# $PYTHON names the interpreter; without it, one is looked for.
set -euo pipefail
venv=$1

# NumPy 1.23.5 has no wheel after 3.11, and the tests and their tools need 3.10.
suits() {
    "$1" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 11))' 2>/dev/null
}

choose_python() {
    for candidate in ${PYTHON:-python3.11 python3.10 python3 python}; do
        if suits "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    echo "MXNet's frontend needs NumPy 1.23, so the tests and the demo need Python 3.10 or 3.11." >&2
    echo "${PYTHON:-Each Python on the PATH} is another version, or does not run." >&2
    echo "Install one (uv python install 3.11), and name it: make PYTHON=/path/to/python3.11" >&2
    return 1
}

# pip comes last, so an environment that has it is whole.
if [[ ! -x $venv/bin/pip ]]; then
    python=$(choose_python)
    echo "Making $venv with $python"
    "$python" -m venv "$venv"
fi
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
    --requirement "$(dirname "$0")/requirements.txt"
