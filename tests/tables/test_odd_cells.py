"""A few cells or rows must not ruin a model unseen, and sound tables must be left alone."""

import numpy as np
import pandas as pd
import pytest
from samples import small_model, unscaled, waves

from rbf_torch import InputError, RBFWarning
from rbf_torch.tables import Reading, TableModel, open_table, prepare

REGIONS = ["North", "East", "South", "West"]


def rmse(model):
    new = waves(1000, 1)
    return np.sqrt(((model.predict(new) - new["y"]) ** 2).mean())


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("a", [999999]),
        ("a", [-99]),
        ("a", [1e300]),
        ("a", [700, -1300, 1900, 1e7]),
        ("a", [-999] * 30),
        ("a", [35]),
        ("a", [30, 500, 9000]),
        ("a", [123456 + 7919 * number for number in range(12)]),
        ("a", [-999, 9999, 999999] * 4),
        ("y", [999999]),
        ("y", [40]),
        ("y", [-9999] * 20),
    ],
)
def test_wild_cells_are_named_and_do_not_set_the_scale(column, cells):
    frame = waves()
    frame.loc[7 : 6 + len(cells), column] = cells
    with pytest.warns(RBFWarning, match=f"'{column}' has {cells[0]:.15g}.* at row 8".replace("+", r"\+")):
        table = prepare(frame, "y")
    assert len(table.x) == 400 - len(cells) * (column == "y")
    assert rmse(small_model(table)) < 0.12


def test_as_is_keeps_a_wild_cell():
    frame = waves()
    frame.loc[7, ["a", "y"]] = 999999
    table = prepare(frame, "y", reading=Reading(as_is=True))
    assert (table.features[0].scale, table.target.scale) == pytest.approx(frame[["a", "y"]].std(ddof=0).tolist())


def test_a_target_that_is_often_far_off_stays_with_a_warning():
    frame = waves()
    frame.loc[:99, "y"] = -200
    with pytest.warns(RBFWarning, match="-200 .* 97 more.*fitted as they are.*--missing"):
        assert len(prepare(frame, "y").x) == 400


def test_a_saved_model_limits_a_wild_cell_as_its_fit_did(tmp_path):
    frame = waves()
    frame.loc[:29, "a"] = 999
    with pytest.warns(RBFWarning, match="999"):
        table = prepare(frame, "y")
    small_model(table).save(tmp_path / "m")
    model = TableModel.load(tmp_path / "m")
    with pytest.warns(RBFWarning, match="'a' has 999 at row 1 .* 29 more"):
        predicted = model.predict(frame)
    assert predicted.to_numpy() == pytest.approx(model.target.decode(model.outputs(table.x).numpy()))
    assert (predicted - frame["y"]).abs().max() < 2


def test_a_wild_cell_at_prediction_is_named():
    new = waves(50, 1)
    new.loc[20, "b"] = 999999
    with pytest.warns(RBFWarning, match="'b' has 999999 at row 21"):
        small_model(prepare(waves(), "y")).predict(new)


@pytest.mark.parametrize("column", ["a", "y"])
def test_a_wild_cell_that_the_sample_misses_is_left_out_of_the_stream(tmp_path, column):
    frame = waves(5000)
    frame.loc[4100, column] = 999999
    frame.to_csv(tmp_path / "t.csv", index=False)
    table = open_table(tmp_path / "t.csv", "y", max_rows=200)
    with pytest.warns(RBFWarning, match="999999 at line 4102"):
        ((x, y),) = table.all_rows
    assert len(x) == table.all_rows.n_used == 4999
    assert max(x.abs().max(), y.abs().max()) < 4


def test_long_tails_sparse_columns_and_two_groups_are_not_wild():
    random = np.random.default_rng(0)
    columns = {
        "long tail": random.lognormal(0, 2, 9000),
        "sparse": np.where(random.random(9000) < 0.003, random.lognormal(5, 1, 9000), 0),
        "two groups": random.normal(size=9000) + 1e4 * (random.random(9000) < 0.2),
        "small units": random.uniform(1e-19, 2e-19, 9000),
        "clock": 1.7e9 + random.uniform(0, 60, 9000),
        "doses": random.choice([0, 1, 2, 50, 100], 9000, p=[0.25, 0.25, 0.25, 0.125, 0.125]),
        "julian days": 2460000.5 + random.integers(0, 2, 9000),
        "codes": 10_000_000.0 + random.integers(0, 3, 9000),
    }
    table = prepare(pd.DataFrame(columns | {"y": random.lognormal(0, 1.5, 9000)}), "y")
    assert [feature.scale for feature in table.features] == pytest.approx([np.std(of) for of in columns.values()])


@pytest.mark.parametrize(
    "cells",
    [
        [0.3, 0.1 + 0.2],
        [0.3, float(np.float32(0.3))],
        [1e6, 1e6 + 2e-10],
        [0.0, 0.1 + 0.2 - 0.3, 1 - 0.9 - 0.1],
        [0.333333, 1 / 3],
        [0.0, 2**-39, -3 * 2**-42],
    ],
)
def test_a_column_that_is_constant_up_to_rounding_is_left_out(cells):
    frame = waves().assign(c=np.resize(cells, 400))
    table = prepare(frame, "y")
    assert table.left_out == {"c": "constant"}
    new = waves(50, 1)
    assert small_model(table).predict(new.assign(c=0.3000001)).equals(small_model(prepare(waves(), "y")).predict(new))
    with pytest.raises(InputError, match="single class or value"):
        prepare(frame, "c")


def with_summaries(label, how="sum", columns=("a", "b", "y"), *, above=False, labelled="region", places=None):
    plain, parts = waves().assign(region=np.repeat(REGIONS, 100)), []
    for region, group in plain.groupby("region", sort=False):
        rows = pd.DataFrame([group[list(columns)].agg(name) for name in np.atleast_1d(how)]).round(places or 15)
        parts += [group, rows.assign(**{labelled: label and label.format(region)})][:: -1 if above else 1]
    return plain, pd.concat(parts)[plain.columns]


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("Subtotal", {}),
        ("Subtotal", {"how": "mean"}),
        ("Sub-total", {"how": "median"}),
        ("{} Total", {"columns": ["y"]}),
        ("Average", {"how": "mean", "places": 2}),
        ("Total {}", {"above": True}),
        ("Total", {"how": ["sum", "mean"]}),
        ("Итого", {}),
        ("{} yhteensä", {"how": "mean"}),
        (None, {}),
        ("Sum", {"labelled": "a"}),
    ],
)
def test_summary_rows_are_left_out_and_their_lines_named(tmp_path, label, options):
    plain, frame = with_summaries(label, **options)
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(RBFWarning) as caught:
        table = open_table(tmp_path / "t.csv", "y")
    assert table.x.numpy() == pytest.approx(prepare(plain, "y").x.numpy())
    lines = 2 + np.flatnonzero(~frame["y"].isin(plain["y"]))
    said = " ".join(str(warning.message) for warning in caught)
    assert [line for line in lines[:-1] if f"line {line}" not in said] == []


def test_summary_rows_are_no_part_of_a_frame_a_stream_or_a_score(tmp_path):
    plain, frame = with_summaries("Subtotal", above=True)
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(RBFWarning, match="4 row.* at row 1, row 102, row 203, row 304"):
        model = small_model(prepare(frame, "y"))
    with pytest.warns(RBFWarning, match="4 row"):
        assert model.evaluate(frame) == model.evaluate(plain)
    with pytest.warns(RBFWarning, match="4 row"):
        assert sum(len(x) for x, _ in open_table(tmp_path / "t.csv", "y", max_rows=100).all_rows) == 400
    assert len(open_table(tmp_path / "t.csv", "y", reading=Reading(as_is=True)).x) == 404


@pytest.mark.parametrize("seed", range(5))
def test_categories_that_sound_like_summaries_stay(seed):
    random = np.random.default_rng(seed)
    frame = waves(400, seed).assign(
        grade=random.choice(["Good", "Average", "Poor"], 400),
        surgery=random.choice(["Partial", "Total"], 400, p=[0.97, 0.03]),
        a=lambda frame: frame["a"].mask(random.random(400) < 0.02),
        operation=random.choice(["Subtotal gastrectomy", "subtotal", "Wedge"], 400, p=[0.03, 0.2, 0.77]),
        count=random.integers(0, 3, 400),
    )
    assert len(prepare(frame, "y").x) == len(prepare(frame, "count").x) == 400


@pytest.mark.parametrize(("column", "n_empty"), [("a", 50), ("a", 1), ("day", 50), ("code", 50), ("b", 50)])
def test_gaps_that_training_did_not_see_are_counted(tmp_path, column, n_empty):
    frame = waves().assign(day=pd.date_range("2024-01-01", periods=400), code=[f"c{n % 150}" for n in range(400)])
    frame.loc[::20, "b"] = None
    small_model(prepare(frame, "y")).save(tmp_path / "m")
    model, new = TableModel.load(tmp_path / "m"), frame[::8].reset_index(drop=True)
    model.predict(new)
    new[column] = new[column].mask(new.index < n_empty)
    with pytest.warns(RBFWarning) as caught:
        model.predict(new)
    assert f"'{column}' is empty in {n_empty} of 50 row" in str(caught[0].message)


def test_a_chance_match_makes_no_summary_row():
    for seed in range(25, 45):
        random = np.random.default_rng(seed)
        grades = random.permutation([*random.choice(["Good", "Poor"], 58), "Average", "Average"])
        assert len(prepare(waves(60, seed).assign(y=random.normal(100, 5, 60), grade=grades), "y").x) == 60


def test_a_column_that_was_sparse_and_is_now_empty_is_reported():
    frame = waves().assign(b=lambda frame: frame["b"].where(frame.index % 10 == 0))
    with pytest.warns(RBFWarning, match="'b' is empty in 400 of 400 row.* 90.0%"):
        small_model(prepare(frame, "y")).predict(frame.assign(b=np.nan))


def test_a_wild_target_that_sways_a_score_is_named():
    with pytest.warns(RBFWarning, match="'y' has 999999 at row 2"):
        small_model(prepare(waves(), "y")).evaluate(waves(3).assign(y=[1.0, 999999, 1]))


@pytest.mark.parametrize("n_wild", [1, 250])
def test_a_wild_date_does_not_squash_the_others(n_wild):
    days = pd.Series(pd.date_range("2024-01-01", periods=400)).astype("datetime64[us]")
    with pytest.warns(RBFWarning, match="9999-12-31 at row 1"):
        table = prepare(waves().assign(day=days.mask(days.index < n_wild, np.datetime64("9999-12-31", "us"))), "y")
    assert unscaled(table, "day")[n_wild:] == pytest.approx((days - pd.Timestamp(0)).dt.days[n_wild:])
    assert table.features[2].scale < 120
