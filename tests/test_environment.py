"""scripts/environment.sh, with a stand-in for Python that records what it is asked to make and install."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PYTHON = """#!/bin/sh
case "$*" in
    --version) echo "Python {version}" ;;
    -c*) exit {is_old:d} ;;
    "-m venv .venv") echo venv >> log; mkdir -p .venv/bin; cp "$0" .venv/bin/python; cp "$0" .venv/bin/pip ;;
    "-m pip install"*) shift 5; echo "$1 $3" >> log; test ! -e offline ;;
esac
"""
USER, DEV = "torch==2.13.0 .", "torch==2.13.0 .[dev]"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the scripts need bash")


@pytest.fixture
def clone(tmp_path):
    clone = tmp_path / "my clone"
    (clone / "scripts").mkdir(parents=True)
    for name in ("pyproject.toml", "scripts/environment.sh"):
        shutil.copy(ROOT / name, clone / name)
    for name, minor in {"python3": 11, "python3.9": 9, "python3.13": 13}.items():
        (tmp_path / name).write_text(PYTHON.format(version=f"3.{minor}", is_old=minor < 11))
        (tmp_path / name).chmod(0o755)
    return clone


def set_up(clone, project, **variables):
    """What Python was asked to do, and the error if there was one."""
    (clone / "log").write_text("")
    command = ["bash", "-euc", 'source "$1"; set_up "$2"', "demo", clone / "scripts/environment.sh", project]
    path = f"{clone.parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run(command, env={"PATH": path} | variables, capture_output=True, text=True)
    return (clone / "log").read_text().splitlines(), run.stderr if run.returncode else None


def test_the_tests_add_to_the_demos_install_and_nothing_is_installed_twice(clone):
    runs = [set_up(clone, project) for project in (".", ".", ".[dev]", ".", ".[dev]")]
    assert runs == [(["venv", USER], None), ([], None), ([DEV], None), ([], None), ([], None)]


def test_other_requirements_are_installed(clone):
    set_up(clone, ".[dev]")
    (clone / "pyproject.toml").write_text("changed")
    assert set_up(clone, ".") == ([USER], None)
    assert set_up(clone, ".", TORCH="torch==2.11.0") == (["torch==2.11.0 ."], None)


def test_a_failed_install_is_not_taken_for_the_one_before(clone):
    set_up(clone, ".")
    (clone / "offline").touch()
    assert "pip failed" in set_up(clone, ".", TORCH="torch==2.11.0")[1]
    (clone / "offline").unlink()
    assert set_up(clone, ".") == ([USER], None)


@pytest.mark.parametrize("python", ["python3.9", "no-such-python"])
def test_an_old_or_missing_python_is_named_and_nothing_is_deleted(clone, python):
    set_up(clone, ".")
    assert f"needs Python 3.11 or later, and {python} is" in set_up(clone, ".", PYTHON=python)[1]
    assert set_up(clone, ".") == ([], None)


def test_another_python_gets_a_new_environment_which_then_stays(clone):
    set_up(clone, ".")
    assert set_up(clone, ".", PYTHON="python3.13") == (["venv", USER], None)
    assert set_up(clone, ".") == ([], None)


def test_a_half_made_environment_is_finished_and_not_emptied(clone):
    (clone / ".venv/mine").mkdir(parents=True)
    assert set_up(clone, ".") == (["venv", USER], None)
    assert (clone / ".venv/mine").exists()
