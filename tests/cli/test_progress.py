"""A terminal gets a bar with the time left, and a log gets plain lines."""

import contextlib
import os
import re
import sys
from pathlib import Path

import pandas as pd
import pytest

from rbf_torch.cli._progress import Progress
from rbf_torch.cli._terminal import note

FIT = "fit train.csv --target price --method hybrid --centers 4"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's terminals")


@contextlib.contextmanager
def terminal():
    """Standard error is a terminal, whose screen can be read from the file that this gives."""
    screen, descriptor = os.openpty()
    os.set_blocking(screen, False)
    with open(screen, "rb", 0) as shown, open(descriptor, "w") as stream, contextlib.redirect_stderr(stream):
        yield shown


def left_on_screen(text):
    """Of each line, what follows its last carriage return."""
    return [line.rstrip("\r").rpartition("\r")[2].rstrip() for line in text.split("\n")]


def test_a_terminal_sees_the_time_left_and_keeps_only_the_lines(monkeypatch):
    clock = iter(range(0, 10**6, 10))
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    with terminal() as screen, contextlib.closing(Progress()) as progress:
        for done in range(100_000, 400_001, 100_000):
            progress.rows("Read", done, 400_000)
            note(f"After {done}.")
        progress.close()
        shown = screen.readall().decode()
    assert re.search(r"Rows read:  50%\|.*\| \d\d:\d\d left", shown)
    assert left_on_screen(shown) == ["After 100000.", "After 200000.", "After 300000.", "After 400000.", ""]


def test_a_log_gets_a_line_for_each_tenth_of_each_pass(capsys):
    progress = Progress()
    for done in [*range(5_000, 200_001, 5_000)] * 2:
        progress.rows("Read", done, 200_000)
    progress.rows("Read", 50, 50)
    assert capsys.readouterr().err == 2 * "".join(
        f"{10 * tenth:6}%  Read {20_000 * tenth:,} of 200,000 rows.\n" for tenth in range(1, 11)
    )


def test_training_has_a_bar_on_a_terminal_and_none_in_a_log(run, monkeypatch):
    monkeypatch.setattr("tqdm.std.time", lambda: 0)  # or a slow machine would draw more than the screen holds
    logged = run(f"{FIT} -o logged").err
    with terminal() as screen:
        run(f"{FIT} -o shown")
        shown = screen.readall().decode()
    assert "\r" not in logged
    assert re.search(r"hybrid, .*%\|", shown)
    assert [line[:20] for line in left_on_screen(shown)] == [line[:20] for line in logged.split("\n")]


def test_a_terminal_that_hangs_up_under_a_bar_stops_no_work(run, monkeypatch):
    show = Progress.show
    with terminal() as screen:
        monkeypatch.setattr(Progress, "show", lambda *arguments: (show(*arguments), screen.close()))
        assert run(f"{FIT} -o model").code == 0
    assert Path("model").exists()


def test_a_summary_does_not_count_copies_as_fitted(run):
    assert "Fitted on all 300 rows in" in run(f"{FIT} -o model --method ridge").out
    pd.concat([pd.read_csv("train.csv")] * 2).to_csv("train.csv", index=False)
    assert "Fitted on 600 rows, less their copies, in" in run(f"{FIT} -o model --method ridge").out
