"""`TableModel.fit`, beside the command."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import houses

from rbf_torch import InputError, RBFWarning
from rbf_torch.cli import main
from rbf_torch.cli._arguments import parser
from rbf_torch.tables import FitCallback, FitInterrupted, FitOptions, TableModel

QUICK = {"method": "ridge", "centers": 8, "gamma": 0.5}
FLAGS = "--method ridge --centers 8 --gamma 0.5"


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = houses(300, 0).round(3).assign(zone=np.arange(300) % 3, rooms=np.arange(300) % 4 + 1)
    frame.loc[[3, 9], "area"] = -200
    frame.to_csv("train.csv", index=False)
    return frame


@pytest.fixture
def command(capsys):
    def command(arguments):
        main(f"fit {arguments} {FLAGS} -o command.rbf --json".split())
        return Path("command.rbf").read_bytes(), json.loads(capsys.readouterr().out)

    return command


@pytest.mark.parametrize(
    ("target", "flags", "options"),
    [
        ("price", "", {}),
        ("town", "--alpha 0.5 --seed 3 --basis matern32", {"alpha": 0.5, "seed": np.int64(3), "basis": "matern32"}),
        ("rooms", "--drop age --drop town", {"drop": ["age", "town"], "task": None}),
        ("rooms", "--task regression --drop age", {"task": "regression", "drop": "age"}),
        ("price", "--type zone=text --missing -200", {"type": {"zone": "text"}, "missing": -200}),
        ("price", "--type zone=text --missing -200", {"type": ["zone=text"], "missing": ["-200"]}),
    ],
)
def test_a_frame_and_its_file_give_the_commands_model_in_silence(frame, command, capsys, target, flags, options):
    expected, summary = command(f"train.csv --target {target} {flags}")
    untouched = frame.copy()
    for table in (frame.set_axis(frame.index[::-1]), "train.csv", Path("train.csv")):
        model = TableModel.fit(table, target, **QUICK, **options)
        assert model.to_bytes() == expected
        assert model.summary | {"seconds": 0} == summary | {"seconds": 0, "model": None}
    assert capsys.readouterr() == ("", "")
    pd.testing.assert_frame_equal(frame, untouched)


def test_columns_without_names_are_numbered_from_one(frame, command):
    frame.to_csv("bare.csv", index=False, header=False)
    expected, _ = command("bare.csv --no-header --target 4 --drop 2")
    assert TableModel.fit("bare.csv", 4, no_header=True, drop=2, **QUICK).to_bytes() == expected
    bare = frame.set_axis(range(6), axis=1)
    assert TableModel.fit(bare, 3, **QUICK).predict(bare).mean() == pytest.approx(frame["price"].mean())
    with pytest.raises(InputError, match="no_header is for files"):
        TableModel.fit(frame, 4, no_header=True, **QUICK)
    with pytest.raises(InputError, match="name of a column, not a Series"):
        TableModel.fit(frame, frame.iloc[:, 0], **QUICK)


def test_lists_in_a_frame_are_text_as_in_its_parquet_file(frame, command):
    frame = frame.assign(tags=[["a"] * count for count in frame["rooms"]])
    frame.to_parquet("t.parquet")
    model = TableModel.fit(frame, "price", **QUICK)
    assert model.to_bytes() == command("t.parquet --target price")[0]
    assert model.predict(frame).equals(model.predict(model.read("t.parquet")))
    assert frame["tags"][1] == ["a", "a"]


def test_a_long_frame_and_a_folder_are_streamed_as_by_the_command(frame, command, monkeypatch):
    monkeypatch.setattr("rbf_torch.tables.read._formats.CELLS_IN_A_PART", 1)
    frame = houses(2000, 0)
    frame.loc[1500:1504, "price"] = None
    Path("parts").mkdir()
    frame.to_parquet("all.parquet"), frame[:700].to_parquet("parts/0"), frame[700:].to_parquet("parts/1")
    for table, path in [(frame, "all.parquet"), ("parts", "parts")]:
        model = TableModel.fit(table, "price", max_rows=300, **QUICK)
        assert model.to_bytes() == command(f"{path} --target price --max-rows 300")[0]
        assert (model.summary["rows"], model.summary["sampled_rows"]) == (1995, pytest.approx(300, abs=60))


def test_every_flag_but_json_is_an_option_with_the_same_default():
    flags = vars(parser().parse_args(["fit", "t.csv"]))
    options = {name: flags[name] for name in flags.keys() - {"command", "table", "target", "json"}}
    assert options.keys() == vars(FitOptions()).keys()
    assert FitOptions.of(options) == FitOptions(drop=[], missing=[])


def test_the_model_and_its_report_are_written_where_asked(frame):
    model = TableModel.fit(frame, "price", method="ridge", n_centers=4, output="m.rbf", report=Path("r.html"))
    assert Path("m.rbf").read_bytes() == model.to_bytes()
    assert "with 4 centres" in Path("r.html").read_text("utf-8")
    assert model.summary["model"] == "m.rbf"
    assert pickle.loads(pickle.dumps(model)).summary == model.summary
    assert TableModel.load("m.rbf").summary == {}
    with pytest.warns(RBFWarning, match="whatever its name says"):
        TableModel.fit(frame, "price", output="m.pkl", **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"centres": 8}, "no option 'centres'. Did you mean 'centers'?"),
        ({"centers": 8, "n_centers": 8}, "only one"),
        ({"type": "zone"}, "a column and its kind"),
        ({"type": {"zone": int}}, "The type of column 'zone'"),
        ({"seed": "a"}, "whole number"),
        ({"as_is": "no"}, "True or False"),
        ({"max_rows": 0}, "most rows"),
        ({"output": 3}, "path of a file"),
        ({"output": "train.csv"}, "overwrite"),
        ({"output": "nowhere/m.rbf"}, "no folder"),
        ({"output": "m.rbf", "report": "r.pdf"}, "HTML"),
        ({"distributed": True}, "needs torchrun"),
        ({"frame_or_path": "absent.csv"}, "no file absent.csv"),
        ({"frame_or_path": np.ones((20, 2))}, "not a ndarray"),
        ({"frame_or_path": pd.DataFrame({"x": [], "price": []})}, "no rows"),
        ({"frame_or_path": pd.DataFrame({"x": [*range(99), "oops"], "price": np.arange(100.0)})}, "row 100 of the Da"),
        ({"target": "prize"}, "Did you mean 'price'"),
        ({"target": None}, "its target column"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(frame, options, message):
    with pytest.raises(InputError, match=message):
        TableModel.fit(**{"frame_or_path": "train.csv", "target": "price", **options})
    assert [path.name for path in Path().iterdir()] == ["train.csv"]


def test_ctrl_c_is_raised_with_the_best_model_so_far(frame):
    class Impatient(FitCallback):
        def on_trial(self, trial):
            raise KeyboardInterrupt

    Path("m.rbf").write_text("old")
    with pytest.raises(FitInterrupted) as stop:
        TableModel.fit(frame, "price", centers=8, output="m.rbf", callback=Impatient())
    assert stop.value.best.summary["interrupted"]
    assert (Path("m.rbf").read_text(), Path("m.interrupted.rbf").read_bytes()) == ("old", stop.value.best.to_bytes())
