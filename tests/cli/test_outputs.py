"""What the commands write, and what they leave when a write fails or they are stopped."""

import bz2
import contextlib
import errno
import gzip
import io
import lzma
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import tty
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from samples import houses

from rbf_torch import InputError, RBFWarning
from rbf_torch.cli import main
from rbf_torch.errors import suggest, warn
from rbf_torch.reports import Comparison
from rbf_torch.tables import TableModel

SETTINGS = "--target price --method ridge --centers 4 --gamma 1"
FIT = f"fit train.csv {SETTINGS}"
COMPARE = "compare train.csv --target price --centers 2 --seeds 1 --epochs 1 --gamma 1 --alpha 1"
LABELS = ["=1+1", "\x1b[2Ja", "b\u202e\x9b"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full and Linux's terminals")


@pytest.fixture
def run(run):
    assert run(f"{FIT} -o model").code == 0
    return run


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture
def labelled(run):
    classes = np.arange(30) % 3
    pd.DataFrame({"x": classes + np.linspace(0, 0.1, 30), "price": np.array(LABELS)[classes]}).to_parquet("labels")
    assert run(f"fit labels {SETTINGS} -o classifier").code == 0
    return [LABELS[number] for number in classes]


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@contextlib.contextmanager
def stream(kind):
    """A stream that cannot be written. Closing it fails, as Python's exit would, if anything is left in its buffer."""
    if kind == "closed":
        yield None
        return
    if kind == "full":
        descriptor = os.open("/dev/full", os.O_WRONLY)
    else:
        reader, descriptor = os.pipe() if kind == "pipe" else os.openpty()
        os.close(reader)
    with open(descriptor, "w") as file:
        yield file


@contextlib.contextmanager
def file_size_limit(n_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("kind", "code"), [("pipe", 0), ("closed", 0), ("full", 2), ("hung up", 2)])
@pytest.mark.parametrize("flag", ["", "--json"])
def test_fit_saves_whatever_became_of_its_streams(run, kind, code, flag):
    with stream(kind) as out, stream(kind) as err, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        assert run(f"{FIT} -o new {flag}").code == code
        assert run("predict model test.csv -o out.csv --interval 0.9").code == 0
    assert Path("new").read_bytes() == Path("model").read_bytes()
    assert len(pd.read_csv("out.csv")) == 200


def test_compare_saves_without_a_reader(run, no_plots):
    with stream("pipe") as out, contextlib.redirect_stdout(out), contextlib.redirect_stderr(out):
        assert run(f"{COMPARE} -o results").code == 0
    assert sorted(os.listdir("results")) == sorted(Comparison.FILES)


@pytest.mark.parametrize("command", ["predict model test.csv", "centers model", "evaluate model test.csv --json"])
@pytest.mark.parametrize(("kind", "code"), [("pipe", 0), ("closed", 2), ("full", 2), ("hung up", 2)])
def test_a_lost_result_is_an_error_unless_its_reader_had_enough(run, command, kind, code):
    with stream(kind) as out, contextlib.redirect_stdout(out):
        outcome = run(command)
    assert (outcome.code, outcome.err[:22]) == (code, "Error: Standard output" if code else "")


def test_notes_do_not_join_the_results_when_standard_error_is_closed(run):
    with contextlib.redirect_stderr(None):
        assert len(run("predict model test.csv --interval 0.9").out.splitlines()) == 201


def test_a_model_that_no_reader_took_is_an_error(run):
    with stream("pipe") as pipe:
        outcome = run(f"{FIT} -o /dev/fd/{pipe.fileno()}")
    assert outcome.code == 2
    assert "reader has gone" in outcome.err


def test_an_open_file_that_has_no_name_gets_the_model(run):
    with tempfile.TemporaryFile(dir=".") as file:
        run(f"{FIT} -o /dev/fd/{file.fileno()}")
        assert file.read() == Path("model").read_bytes()


def test_a_summary_does_not_join_a_model_on_standard_output(run):
    reader, writer = os.pipe()
    before = os.dup(1)
    os.dup2(writer, 1)
    try:
        outcome = run(f"{FIT} -o /dev/stdout")
    finally:
        os.dup2(before, 1), os.close(before), os.close(writer)
    with open(reader, "rb") as pipe:
        assert (outcome.out, pipe.read()) == ("", Path("model").read_bytes())


@pytest.mark.parametrize(
    ("name", "unpack", "separator"),
    [
        ("out.TSV", bytes, "\t"),
        ("out.csv.gz", gzip.decompress, ","),
        ("out.gz", gzip.decompress, ","),
        ("out.tsv.BZ2", bz2.decompress, "\t"),
        ("out.csv.xz", lzma.decompress, ","),
        ("out.txt", bytes, ","),
        ("parquet", bytes, ","),
    ],
)
def test_text_is_separated_and_compressed_as_its_name_says(run, monkeypatch, name, unpack, separator):
    monkeypatch.setattr("rbf_torch.tables.read._formats.CELLS_IN_A_PART", 1)
    for command in ("predict model train.csv", "centers model"):
        run(f"{command} -o {name}")
        assert unpack(Path(name).read_bytes()).decode() == run(command).out.replace(",", separator)


def test_parquet_is_written_in_parts_with_one_schema(run, monkeypatch):
    monkeypatch.setattr("rbf_torch.tables.read._formats.CELLS_IN_A_PART", 1)
    late, flag = [None] * 299 + ["007"], [True] * 299 + [None]
    frame = houses(300, 0).assign(late=late, flag=flag, day=pd.Timestamp("2024-01-31"))
    frame.to_parquet("in.parquet")
    assert run("predict model in.parquet --keep late --keep flag --keep day -o out.PARQUET").code == 0
    written = pq.read_table("out.PARQUET").to_pydict()
    assert pq.read_metadata("out.PARQUET").num_row_groups == 2
    assert (written["late"], written["flag"], written["day"]) == (late, flag, frame["day"].tolist())
    assert written["prediction"] == pytest.approx(TableModel.load("model").predict(frame).tolist())


def test_formulas_are_inert_in_text_and_unaltered_in_parquet(run, labelled):
    for name in ("out.parquet", "out.tsv"):
        run(f"predict classifier labels -o {name}")
    assert pd.read_parquet("out.parquet")["prediction"].tolist() == labelled
    assert pd.read_csv("out.tsv", sep="\t")["prediction"].tolist()[:3] == ["'=1+1", *LABELS[1:]]


def test_a_carriage_return_in_a_cell_starts_no_row(run):
    houses(2, 0).assign(ref=["a\r=1+1", "b"]).to_parquet("in.parquet")
    run("predict model in.parquet --keep ref -o out.csv")
    assert pd.read_csv("out.csv")["ref"].tolist() == ["a\r=1+1", "b"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        *((f"predict model test.csv -o out.{end}", ".parquet") for end in ["XLSX", "json", "csv.zip", "parquet.gz"]),
        ("centers model -o out.feather", ".parquet"),
        (f"{FIT} -o model.onnx", "rbf-torch export"),
        (f"{FIT} -o test.csv", ".rbf"),
        (f"{FIT} -o new.csv.gz", ".rbf"),
        (f"{FIT} -o new --report page.pdf", ".html"),
        ("export model -o model.pt", ".onnx"),
        (f"{FIT} -o /dev/fd/999", "is closed"),
        ("predict model data -o data/year=1/out.csv", "outside it"),
        ("predict model data -o linked.csv", "overwrite"),
        ("predict model data -o elsewhere/out.csv", "outside it"),
        ("compare data --target price -o data/new/results", "outside it"),
    ],
)
def test_an_output_with_a_wrong_name_is_refused_before_any_work(run, command, message):
    os.makedirs("data/year=1"), os.mkdir("elsewhere"), os.symlink("../elsewhere", "data/year=2")
    os.link(shutil.copy("test.csv", "data/year=1"), "linked.csv")
    before = files()
    outcome = run(command)
    assert (outcome.code, outcome.err.count("\n"), files()) == (2, 1, before)
    assert message in outcome.err


@pytest.mark.parametrize(("name", "is_misleading"), [("m.pt", False), ("m.bin", False), ("m.pkl", True)])
def test_a_model_may_have_any_name_that_models_have(run, name, is_misleading):
    assert ("whatever its name says" in run(f"{FIT} -o {name}").err) == is_misleading
    assert Path(name).read_bytes() == Path("model").read_bytes()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{FIT} --seed 1 -o model", "model"),
        ("predict model test.csv -o train.csv", "train.csv"),
        ("predict model test.csv -o out.parquet", "out.parquet"),
        (f"{COMPARE} -o new/results", "new/results/results.csv"),
    ],
)
def test_a_write_without_room_names_its_file_and_changes_none(run, no_plots, command, name):
    before = files()
    with file_size_limit(200):
        outcome = run(command)
    assert (outcome.code, files()) == (2, before)
    assert f"Error: {name} could not be written: File too large" in outcome.err


@pytest.mark.parametrize(
    "command",
    [f"{FIT} --seed 1 -o model --report /dev/full", f"{FIT} -o /dev/full --report page.html", f"{COMPARE} -o results"],
)
def test_one_output_that_fails_leaves_the_others_as_they_were(run, no_plots, command):
    os.mkdir("results"), os.symlink("/dev/full", "results/summary.md")
    Path("results/results.csv").write_text("old")
    before = files()
    outcome = run(command)
    assert (outcome.code, files()) == (2, before)
    assert "No space left on device" in outcome.err


@pytest.mark.parametrize("had_report", [False, True])
def test_a_rename_that_fails_takes_back_those_before_it(run, no_plots, monkeypatch, had_report):
    def replace(source, target):
        if target.name == "model":
            raise OSError(errno.EBUSY, "Device or resource busy", source)
        os.replace(source, target)

    if had_report:
        Path("page.html").write_text("old")
    before = files()
    monkeypatch.setattr(Path, "replace", replace)
    assert run(f"{FIT} --seed 1 -o model --report page.html").err.endswith("Error: model: Device or resource busy.\n")
    assert files() == before


def test_a_read_only_folder_is_found_before_the_work(run, monkeypatch):
    monkeypatch.setattr("os.access", lambda path, mode: not os.path.isdir(path))  # root may write anywhere
    assert run(f"{FIT} -o model").err.startswith("Error: You may not write model, as its folder is read-only.")


@pytest.fixture
def piped(run, monkeypatch):
    os.mkdir("scratch")
    monkeypatch.setattr("tempfile.tempdir", os.path.abspath("scratch"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path("train.csv").read_bytes())))


def test_a_full_temporary_folder_is_named(run, piped):
    with file_size_limit(200):
        outcome = run("predict model -")
    assert f"temporary folder {os.path.abspath('scratch')} could not be written" in outcome.err
    assert os.listdir("scratch") == []


@pytest.fixture
def default_signals():
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL, signal.SIGHUP: signal.SIG_DFL}
    before = {number: signal.signal(number, handler) for number, handler in usual.items()}
    yield
    assert {number: signal.signal(number, handler) for number, handler in before.items()} == usual


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command", [f"fit - {SETTINGS} --seed 1 -o model", "predict model - -o test.csv"])
def test_a_signal_in_a_write_leaves_nothing_behind(run, piped, default_signals, monkeypatch, command, number):
    before = files()
    monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(number))
    assert run(command).code == 128 + number
    assert files() == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_in_training_saves_nothing(run, default_signals, monkeypatch, number):
    before = files()
    monkeypatch.setattr("rbf_torch.cli._progress.Progress.show", lambda *_: signal.raise_signal(number))
    assert run(f"{FIT} --method gradient -o new").code == 128 + number
    assert files() == before


def test_an_ignored_hangup_stays_ignored(run, default_signals, monkeypatch):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGHUP))
    assert run(f"{FIT} -o new").code == 0
    assert signal.signal(signal.SIGHUP, signal.SIG_DFL) == signal.SIG_IGN


def test_a_command_runs_in_any_thread(run):
    thread = threading.Thread(target=main, args=[f"{FIT} -o new".split()])
    thread.start(), thread.join()
    assert Path("new").read_bytes() == Path("model").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>&1 | head -1", ">&- 2>&- <&-"])
def test_a_process_without_readers_saves_and_exits_0(run, redirection):
    command = f"set -o pipefail; '{sys.executable}' -m rbf_torch {FIT} -o new {redirection}"
    assert subprocess.run(["bash", "-c", command], capture_output=True).returncode == 0
    assert TableModel.load("new").network.layer.n_centers == 4


@pytest.mark.parametrize("command", ["predict classifier labels --probabilities --keep price", "centers classifier"])
@pytest.mark.parametrize("is_named", [False, True])
def test_a_terminal_is_shown_control_characters_and_a_pipe_gets_them(run, labelled, command, is_named):
    assert all(label in run(command).out for label in LABELS)
    screen, descriptor = os.openpty()
    tty.setraw(descriptor)
    with open(descriptor, "w") as terminal, contextlib.redirect_stdout(terminal):
        assert run(f"{command} -o {os.ttyname(descriptor)}" if is_named else command).code == 0
        shown = os.read(screen, 2**16).decode()
    os.close(screen)
    assert all(map(str.isprintable, shown.split("\n")))
    assert r"\x1b[2Ja" in shown
    assert r"b\u202e\x9b" in shown


def test_errors_and_warnings_are_safe_to_print_from_python(run):
    Path("\x1b[2J").write_text("no model")
    with pytest.raises(InputError, match=r"^\\x1b\[2J is not"):
        TableModel.load("\x1b[2J")
    with pytest.warns(RBFWarning, match=r"^é\\u202e$"):
        warn("é\u202e")


def test_a_missing_column_is_told_with_what_the_model_needs(run):
    frame = houses(50, 0).set_axis(["price_1", "price_2", "town", "price"], axis=1)
    frame.to_csv("train.csv", index=False)
    run(f"{FIT} -o model")
    frame.drop(columns="price_2").to_csv("new.csv", index=False)
    expected = (
        "Column 'price_2' is not in the table. The model needs 'price_1', 'price_2', 'town'. "
        "The table has 'price_1', 'town', 'price'. Add what is missing."
    )
    assert run("predict model new.csv").err == run("evaluate model new.csv").err == f"Error: {expected}\n"
    with pytest.raises(InputError, match=expected):
        TableModel.load("model").predict(pd.read_csv("new.csv"))
    with pytest.raises(InputError, match="If 'twon' is 'town', rename it"):
        TableModel.load("model").predict(frame.rename(columns={"town": "twon"}))
    Path("new.csv").write_text("u,v\n1,2\n")
    assert "Nor are 'price_2', 'town'. The table has 'u', 'v'." in run("predict model new.csv").err


def test_a_list_of_choices_shows_what_it_leaves_out():
    assert suggest("?", ["x" * 61, *"abcdefghijklm"]).endswith("'k' and 2 more.")
    assert f"'{'x' * 60}'..." in suggest("?", ["x" * 61])
