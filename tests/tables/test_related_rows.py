"""--groups, --time and --validation: the printed score must be the one that new rows get."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

from rbf_torch import InputError, RBFWarning
from rbf_torch.tables import TableModel

METHODS = [{"effort": "fast"}, {"method": "ridge", "centers": 200}, {"method": "neighbors"}]
each_method = pytest.mark.parametrize("options", METHODS, ids=str)


def visits(n_customers, seed):
    """Five similar rows for each customer, whose own level, of spread 1, no column explains."""
    random = np.random.default_rng(seed)
    traits, level = random.normal(size=(n_customers, 3)), random.normal(size=n_customers)
    frame = pd.DataFrame(traits.repeat(5, 0) + 0.03 * random.normal(size=(5 * n_customers, 3)), columns=[*"abc"])
    names = np.repeat([f"{seed}-{number}" for number in range(n_customers)], 5)
    return frame.assign(who=names, y=frame["a"] + level.repeat(5) + 0.1 * random.normal(size=len(frame)))


def sensor_log(n_rows=600):
    """After row 450, the reading is 3 too high."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=n_rows), "a": random.normal(size=n_rows)})
    return frame.assign(y=frame["a"] + 3 * (frame.index >= 0.8 * n_rows) + 0.1 * random.normal(size=n_rows))


def rmse(model, frame):
    return root_mean_squared_error(frame["y"], model.predict(frame))


@each_method
def test_groups_give_the_score_and_the_intervals_of_new_customers(options):
    model, new = TableModel.fit(visits(160, 0), "y", groups="who", **options), visits(400, 1).drop(columns="who")
    assert "who" not in model.summary["columns"]
    assert rmse(model, new) < 1.2
    assert model.summary["held_out"]["network"] == pytest.approx(rmse(model, new), rel=0.25)
    bounds = model.predict_table(new, interval=0.9)
    assert new["y"].between(bounds["lower"], bounds["upper"]).mean() > 0.78


def test_groups_keep_probabilities_modest():
    training, new = (frame.assign(y=frame["y"] > 0) for frame in (visits(160, 0), visits(400, 1)))
    model = TableModel.fit(training, "y", groups="who", effort="fast")
    assert model.evaluate(new)["log_loss"] < 0.58  # the best is 0.5, and a constant gets 0.69
    assert model.summary["scores"]["log_loss"] > 0.4


@each_method
def test_time_scores_the_latest_rows_and_then_fits_them(options):
    log = sensor_log()
    model = TableModel.fit(log.sample(frac=1, random_state=0), "y", time="day", **options)
    assert model.summary["held_out"]["rows"] == 120
    assert model.summary["held_out"]["network"] == pytest.approx(3, abs=0.3)
    assert rmse(model, log[-100:]) < 2


def test_with_groups_and_time_the_latest_groups_are_held_out():
    frame = visits(100, 0).assign(at=np.arange(500) // 5 + np.arange(500) % 5 * 30)
    frame["y"] += 50 * (frame.index >= 400)
    held_out = TableModel.fit(frame, "y", groups="who", time="at", method="linear").summary["held_out"]
    assert (held_out["rows"], held_out["constant"]) == (100, pytest.approx(50, abs=1))


@each_method
@pytest.mark.parametrize("as_file", [False, True])
def test_validation_rows_score_the_model_and_are_not_fitted(options, as_file, tmp_path):
    training, validation = visits(100, 0).drop(columns="who"), visits(100, 1)
    validation.to_csv(tmp_path / "v.csv", index=False)
    model = TableModel.fit(training, "y", validation=tmp_path / "v.csv" if as_file else validation, **options)
    assert (model.summary["rows"], model.summary["held_out"]["rows"]) == (500, 500)
    assert model.summary["held_out"]["network"] == pytest.approx(rmse(model, validation), rel=0.05)
    assert 0.85 < rmse(model, validation) < 1.25


@pytest.mark.parametrize(
    ("frame", "flag"),
    [
        (visits(100, 0), "--groups who"),
        (visits(100, 0).assign(who=np.arange(500) // 5).rename(columns={"who": "patient_id"}), "--groups patient_id"),
        (visits(100, 0).assign(who=np.arange(500) // 5 * 7 % 100), "--groups who"),
        (sensor_log(), "--time day"),
        (sensor_log()[::-1].assign(day=np.arange(600)).rename(columns={"day": "Unix time"}), "--time 'Unix time'"),
    ],
)
def test_a_warning_names_the_flag(frame, flag):
    with pytest.warns(RBFWarning, match=flag):
        TableModel.fit(frame, "y", method="linear")


def test_shuffled_dates_and_plain_categories_get_no_warning():
    frame = sensor_log().sample(frac=1, random_state=0).assign(shop=[f"s{row % 60}" for row in range(600)])
    assert TableModel.fit(frame, "y", method="linear").summary["columns"].keys() == {"day", "a", "shop"}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"who": "x"}, {"groups": "who"}, "'x' in every row.*leave --groups out"),
        ({"who": [None, *"ab" * 49, "c"]}, {"groups": "who"}, "row 1 .*Name each row's group"),
        ({"who": ["x"] * 99 + ["z"]}, {"groups": "who"}, "99 of the 100 rows"),
        ({}, {"groups": " "}, "is empty"),
        ({}, {"groups": "woh"}, "Did you mean 'who'"),
        ({}, {"groups": "y"}, "is the target"),
        ({}, {"groups": np.arange(100)}, "Put the values in a column"),
        ({}, {"time": "who"}, "needs dates or numbers"),
        ({"a": [1.0, np.nan, *range(98)]}, {"time": "a"}, "row 2 .*Fill it"),
        ({}, {"validation": pd.DataFrame({"a": [1.0]})}, "not in the table"),
        ({}, {"validation": "nowhere.csv"}, "no file"),
    ],
)
def test_bad_input_names_the_fix(change, options, message):
    with pytest.raises(InputError, match=message):
        TableModel.fit(visits(20, 0).assign(**change), "y", method="linear", **options)


@pytest.mark.parametrize("loss", ["absolute", "poisson", "quantile:0.8"])
def test_no_shift_is_fitted_to_the_latest_rows(loss):
    log = sensor_log().assign(y=lambda rows: rows["y"] + 10)
    model = TableModel.fit(log, "y", time="day", drop="day", loss=loss, effort="fast")
    assert model.summary["scores"]["mae"] > 2


def test_no_prior_is_fitted_to_the_latest_rows():
    random = np.random.default_rng(0)
    log = sensor_log().assign(y=(random.random(600) < 0.1) ^ (np.arange(600) >= 480))
    assert TableModel.fit(log, "y", time="day", drop="day", effort="fast").summary["held_out"]["network"] < 0.25


def test_no_part_knows_the_mean_of_a_held_out_group():
    frame = sensor_log().drop(columns="day").assign(site=np.arange(600) % 2)
    with pytest.warns(RBFWarning, match="only 2 groups"):
        model = TableModel.fit(frame.assign(y=frame["a"] + 10 * frame["site"]), "y", groups="site", effort="fast")
    assert [model.summary["held_out"][name] for name in ("network", "constant")] == pytest.approx([10, 10], abs=0.5)


def test_weighted_copies_in_other_groups_do_not_vouch_for_each_other():
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.normal(size=(200, 4)), columns=[*"abcy"])
    frame = pd.concat([noise, noise]).assign(who=np.arange(400) // 4, w=random.uniform(1, 2, 400))
    assert (
        TableModel.fit(frame, "y", groups="who", weight="w", loss="absolute", effort="fast").summary["scores"]["mae"]
        > 0.7
    )
