# Sourced by the scripts here, which then call `set_up .` or `set_up '.[dev]'`. macOS has only bash 3.2.
# PYTHON picks the interpreter. TORCH picks the torch requirement, for instance TORCH=torch==2.11.0.
CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Python compiles only the modules that are imported, and keeps them. pip would take minutes to compile all.
unset PYTHONDONTWRITEBYTECODE

fail() {
    echo "Error: $*" >&2
    exit 1
}

is_supported() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

# pip does not start in a .venv that is half made, was moved, or has lost its Python.
venv_works() {
    .venv/bin/pip --version >/dev/null 2>&1 && is_supported .venv/bin/python &&
        [ "$(.venv/bin/python --version)" = "$("${PYTHON:-.venv/bin/python}" --version 2>&1)" ]
}

make_venv() {
    local python=${PYTHON:-python3}
    is_supported "$python" ||
        fail "rbf-torch needs Python 3.11 or later, and $python is missing or older. Name one, as in: PYTHON=python3.13 $0"
    [ ! -e .venv/installed ] || rm -rf .venv  # without the stamp, it may be someone's own
    "$python" -m venv .venv >&2 && venv_works ||
        fail "$python could not make .venv. Delete that folder and try again. Debian and Ubuntu need python3-venv."
}

# Installs the project in .venv unless it is there and up to date, and puts .venv on the PATH.
set_up() {
    local project=$1 torch=${TORCH:-torch==2.13.0}
    local stamp="$PWD $torch $(cksum < pyproject.toml) $project"
    venv_works || make_venv
    # The stamp of "." is the start of that of ".[dev]", which so serves both.
    if [[ "$(cat .venv/installed 2>/dev/null)" != "$stamp"* ]]; then
        echo "Installing $torch and $project in .venv. The first time, this takes a few minutes." >&2
        : > .venv/installed  # so that an install that is cut short is done again
        .venv/bin/python -m pip install --quiet --no-compile "$torch" --editable "$project" >&2 ||
            fail "pip failed, for the reason above. If there is no $torch for $(.venv/bin/python --version)" \
                "on this machine, set TORCH or PYTHON, as in: TORCH=torch $0"
        echo "$stamp" > .venv/installed
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}

# Runs the quick tests under the given Python. They are small, so two processes of one thread beat one of many.
run_tests() {
    OMP_NUM_THREADS=1 "$1" -m pytest --numprocesses 2 --dist loadfile -m "not slow" "${@:2}"
}
