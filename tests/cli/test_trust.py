"""Novelty, intervals and explanations."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from oracles import activations, array
from samples import houses

from rbf_torch.fitting import Intervals
from rbf_torch.tables import TableModel

FIT = "fit train.csv --target price -o m.rbf --method ridge --centers 16"
STORED = Path(__file__).parent.parent / "tables/stored"


def table(outcome):
    assert outcome.code == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


def test_rows_like_the_training_rows_are_not_novel_and_stranger_ones_are_more_so(run):
    run(FIT)
    usual = run("predict m.rbf test.csv")
    assert usual.err == ""
    assert (table(usual)["novelty"] > 1).mean() < 0.05
    pd.DataFrame({"area": [150, 500, 900, 9e3], "age": 0, "town": "A"}).to_csv("new.csv", index=False)
    novelty = table(run("predict m.rbf new.csv"))["novelty"]
    assert novelty.is_monotonic_increasing
    assert (novelty > 1).tolist() == [False, True, True, True]


@pytest.mark.parametrize("method", ["hybrid --centers 8", "neighbors"])
def test_a_change_of_units_warns_and_a_sorted_or_partial_table_does_not(run, method):
    run(f"fit train.csv --target price -o m.rbf --method {method}")
    test = pd.read_csv("test.csv")
    for factor in (0.001, 0.3, 3.3, 1000):
        test.assign(area=test["area"] * factor).to_csv("new.csv", index=False)
        for command in ("predict", "evaluate"):
            message = run(f"{command} m.rbf new.csv").err
            assert "outside the training rows" in message
            assert float(message.partition("'area' is about ")[2].split()[0].replace(",", "")) == pytest.approx(
                factor, rel=0.3
            )
    for part in (test.sort_values("area"), test.query("town == 'A'"), test.assign(area=20), test[:3]):
        part.to_csv("new.csv", index=False)
        assert run("predict m.rbf new.csv").err == ""


def test_intervals_cover_about_their_level(run):
    houses(4000, 0).to_csv("train.csv", index=False)
    (test := houses(4000, 1)).to_csv("test.csv", index=False)
    run(FIT)
    for level in (0.5, 0.9):
        bounds = table(outcome := run(f"predict m.rbf test.csv --interval {level}"))
        assert test["price"].between(bounds["lower"], bounds["upper"]).mean() == pytest.approx(level, abs=0.04)
        assert "approximate" in outcome.err


@pytest.mark.parametrize(("count", "level", "rank"), [(19, 0.9, 18), (20, 0.9, 19), (9, 0.9, 9), (4321, 0.95, 4106)])
def test_the_bound_is_the_conformal_rank(count, level, rank):
    assert Intervals.fit(-1.0 - torch.randperm(count)).half_width(level) == rank


@pytest.mark.parametrize(
    ("model", "level", "message"),
    [
        ("m.rbf", 90, "such as 0.9"),
        ("m.rbf", 0.999, "at most 0.983"),
        ("stored/format-1-regression.rbf", 0.9, "Fit it again"),
        ("stored/format-1-strings.rbf", 0.9, "--probabilities"),
    ],
)
def test_an_interval_that_cannot_be_given_is_refused(run, model, level, message):
    run(FIT)
    shutil.copytree(STORED, "stored")  # the clone's path may hold spaces, at which `run` splits
    houses(5, 0).assign(size=1, colour="red", word="cat").to_csv("new.csv", index=False)
    outcome = run(f"predict {model} new.csv --interval {level}")
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


def test_explanations_are_the_largest_terms_of_the_formula(run):
    run(FIT)
    model, test = TableModel.load("m.rbf"), pd.read_csv("test.csv")
    x = torch.tensor(np.hstack([feature.encode(test[feature.name]) for feature in model.features]))
    terms = array(activations(model.network.layer, x)) * array(model.network.beta)[:, 0] * model.target.scale
    largest = np.argsort(-abs(terms), 1)[:, :3]
    explained = table(run("predict m.rbf test.csv --explain"))
    assert explained.filter(like="center_").to_numpy().tolist() == (largest + 1).tolist()
    assert explained.filter(like="contribution_").to_numpy() == pytest.approx(np.take_along_axis(terms, largest, 1))


def test_the_nearest_neighbour_is_named_in_the_tables_own_units(run):
    (train := houses(40, 0).dropna().reset_index(drop=True)).to_csv("train.csv", index=False)
    run("fit train.csv --target price -o m.rbf --method neighbors --neighbors 1")
    centers = table(run("centers m.rbf")).set_index("center")
    named = centers.loc[table(run("predict m.rbf train.csv --explain"))["center_1"]]
    pd.testing.assert_frame_equal(named.reset_index(drop=True), train, atol=1e-3)


def test_centres_come_back_through_a_warp(run):
    # Knots at 0, 1 and 3 have heights of -1, 1 and 2, and μ = 1.
    shutil.copy(STORED / "format-1-warp.rbf", "warp.rbf")
    assert table(run("centers warp.rbf"))["size"].tolist() == [1]


@pytest.mark.parametrize(
    "command", [f"{FIT} --report train.csv", f"{FIT} --report m.rbf", "export test.csv -o test.csv"]
)
def test_a_report_or_an_export_overwrites_no_input_and_no_model(run, command):
    assert "overwrite" in run(command).err
