# Sourced by scripts/demo and scripts/test. Creates .venv if it is missing or out of date, and activates it.
# PYTHON picks the interpreter. TORCH picks the torch requirement, for instance TORCH=torch==2.11.0.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Python compiles only the modules that are imported, and keeps them. pip would take minutes to compile all.
unset PYTHONDONTWRITEBYTECODE

torch=${TORCH:-torch==2.13.0}
# The stamp is written last, so an install that was cut short is done again.
stamp="$PWD $torch $(cksum < pyproject.toml)"
if [ "$(cat .venv/installed 2>/dev/null)" != "$stamp" ]; then
    echo "Setting up .venv. The first time, this takes a few minutes." >&2
    "${PYTHON:-python3}" -m venv .venv
    .venv/bin/python -m pip install --quiet --no-compile "$torch" --editable ".[dev]" >&2
    echo "$stamp" > .venv/installed
fi
export PATH="$PWD/.venv/bin:$PATH"
