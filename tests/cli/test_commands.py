import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import houses
from sklearn.metrics import r2_score, root_mean_squared_error

from rbf_torch.tables import TableModel

FIT = "fit train.csv --target price -o model"
QUICK = "--method ridge --centers 24"


def test_regression_from_end_to_end(run, device):
    fitted = run(f"{FIT} --method ridge --device {device}")
    assert fitted.code == 0
    assert all(word in fitted.out for word in ["regression", "centres", "gamma", "alpha", "linear", "constant"])
    assert "validation RMSE" in fitted.err

    assert run("predict model test.csv -o out.csv").out == ""
    assert run("predict model test.csv").out == Path("out.csv").read_text()
    truth, predicted = pd.read_csv("test.csv")["price"], pd.read_csv("out.csv")["prediction"]
    assert root_mean_squared_error(truth, predicted) < 1500
    expected = {"rows": 200, "rmse": root_mean_squared_error(truth, predicted), "r2": r2_score(truth, predicted)}
    expected["mae"] = (truth - predicted).abs().mean()
    assert json.loads(run("evaluate model test.csv --json").out) == pytest.approx(expected)


@pytest.mark.parametrize(
    "labels",
    [["007", "NA", "é, b"], ["-1", "0", "1"], ["True", "False"], ["TRUE", "FALSE"], ["1.0", "2.0"], ["+", "-"]],
)
def test_labels_come_back_as_typed(run, labels):
    classes = np.arange(60) % len(labels)
    frame = pd.DataFrame({"x": classes + np.linspace(0, 0.1, 60), "label": np.array(labels)[classes]})
    frame.to_csv("labels.csv", index=False)
    assert "classification" in run("fit labels.csv --target label -o model --method ridge --centers 8").out
    printed = run("predict model labels.csv --no-novelty").out
    assert printed.splitlines()[1:] == frame["label"].to_csv(index=False).splitlines()[1:]
    assert json.loads(run("evaluate model labels.csv --json").out).items() >= {"rows": 60, "accuracy": 1.0}.items()


def test_flags_are_obeyed_and_scores_are_in_the_targets_units(run):
    summary = json.loads(run(f"{FIT} --centers all --gamma 0.5 --alpha 0.01 --drop age --json").out)
    model = TableModel.load("model")
    assert (summary["n_centers"], summary["gamma"], summary["alpha"]) == (300, 0.5, 0.01)
    assert model.network.layer.mu.shape == (300, 3)
    assert model.network.layer.gamma.item() == pytest.approx(0.5)
    assert summary["held_out"]["constant"] == pytest.approx(houses(300, 0)["price"].std(), rel=0.15)


def test_a_seed_gives_the_same_file(run):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        run(f"fit train.csv --target price -o {name} --seed {seed} {QUICK}")
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()


def test_columns_are_matched_by_name_in_files_and_frames(run):
    run(f"{FIT} {QUICK}")
    frame = houses(200, 1)[["town", "age", "area"]].assign(extra="x")
    frame.to_csv("moved.csv", index=False, sep=";")
    printed = run("predict model moved.csv").out
    assert printed == run("predict model test.csv").out
    predictions = TableModel.load("model").predict(frame[::-1])
    assert predictions.sort_index().tolist() == pytest.approx(
        [float(line.split(",")[0]) for line in printed.split()[1:]]
    )


def test_an_unseen_category_is_a_counted_warning(run):
    run(f"{FIT} {QUICK}")
    Path("new.csv").write_text("area,age,town\n1,1,Z\n1,,A\n1,1,Y\n")
    outcome = run("predict model new.csv")
    assert np.isfinite([float(line.split(",")[0]) for line in outcome.out.split()[1:]]).tolist() == [True] * 3
    assert outcome.err.startswith("Warning: Column 'town'")
    assert "2 row(s)" in outcome.err


def test_the_model_remembers_that_there_was_no_header(run):
    houses(300, 0)[["price", "area", "town"]].to_csv("bare.csv", index=False, header=False)
    assert "--no-header" in run("fit bare.csv --target 1 -o model").err
    run(f"fit bare.csv --target 1 -o model --no-header {QUICK}")
    scores = json.loads(run("evaluate model bare.csv --json").out)
    assert scores["rows"] == 300
    assert scores["rmse"] < 1500
    assert "same 3 columns" in run("predict model train.csv").err


def test_names_that_are_numbers_in_any_order_fit_and_predict(run):
    houses(50, 0).set_axis(["900", "700", "800", "y"], axis=1).to_csv("spectra.csv", index=False)
    run(f"fit spectra.csv --target y -o model {QUICK}")
    pd.read_csv("spectra.csv").drop(columns="y").to_csv("new.csv", index=False)
    assert len(run("predict model new.csv").out.split()) == 51


def test_a_name_that_the_terminal_cannot_show_is_escaped(run, monkeypatch):
    houses(50, 0).rename(columns={"price": "цена"}).to_csv("train.csv", index=False)
    with open("printed", "w", encoding="cp1252") as terminal, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", terminal)
        assert run(f"fit train.csv --target цена -o model {QUICK}").code == 0
    assert "\\u0446" in Path("printed").read_text()


@pytest.mark.slow
def test_a_bundled_data_set(run):
    held_out = json.loads(run("fit --dataset iris --json").out)["held_out"]
    assert held_out["network"] >= 0.9
    assert held_out["constant"] == pytest.approx(1 / 3)


def test_control_characters_in_names_are_shown_and_not_obeyed(run):
    houses(50, 0).rename(columns={"town": "\x1b[2J[red]"}).to_csv("train.csv", index=False)
    assert "\\x1b[2J[red] (2 categories)" in run(f"{FIT} {QUICK}").err


def test_an_interrupted_fit_leaves_the_old_model(run, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    Path("model").write_text("old")
    monkeypatch.setattr("torch.linalg.eigh", interrupt)
    assert run(FIT).code == 130
    assert Path("model").read_text() == "old"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit train.csv --target prize -o model", "Did you mean 'price'?"),
        ("fit train.csv -o model", "--target"),
        ("fit train.csv --target price", "-o MODEL"),
        ("fit gone.csv --target price -o model", "no file gone.csv"),
        ("fit empty.csv --target price -o model", "is empty"),
        ("fit single.csv --target price -o model", "single class"),
        ("fit train.csv --target price -o train.csv", "overwrite"),
        ("fit train.csv --target price -o gone/model", "no folder gone"),
        ("fit --dataset irs", "Did you mean 'iris'?"),
        (f"{FIT} --gamma 0", "gamma must be positive"),
        (f"{FIT} --gamma nan", "gamma must be positive"),
        (f"{FIT} --alpha -1", "0 or more"),
        (f"{FIT} --alpha -1e-3", "0 or more"),
        (f"{FIT} --centers 0", "at least 1"),
        (f"{FIT} --centers many", "whole number or 'all'"),
        (f"{FIT} --device cuda:99", "not available"),
        (f"{FIT} --bogus", "--help"),
        (f"{FIT} --method adam", "gradient"),
        (f"{FIT} --learning-rate 0", "positive"),
        (f"{FIT} --method ridge --epochs 5", "--method gradient"),
        ("compare train.csv --target price -o test.csv", "not a folder"),
        ("compare train.csv --target price -o results --seeds 0", "at least 1"),
        ("compare train.csv --target price -o results --centers 8 0", "at least 1"),
        ("predict train.csv test.csv", "not an rbf-torch model"),
        ("predict model single.csv", "Column 'age' is not in the table"),
        ("predict model test.csv -o model", "overwrite"),
        ("evaluate model unlabelled.csv", "Column 'price' is not in the table"),
    ],
)
def test_a_mistake_exits_2_with_one_line_and_changes_no_file(run, command, message):
    run(f"{FIT} --centers 2 --gamma 1")
    Path("empty.csv").touch()
    Path("single.csv").write_text("area,price\n1,a\n2,a\n")
    Path("unlabelled.csv").write_text("area,age,town\n1,1,A\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = run(command)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_full_rbf_too_large_for_memory_is_refused_before_any_progress(run, monkeypatch):
    monkeypatch.setattr("rbf_torch.memory.free_memory", lambda device: 10**6)
    outcome = run(f"{FIT} --centers all")
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert "Use at most 128 centres" in outcome.err
