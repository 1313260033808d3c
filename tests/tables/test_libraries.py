import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rbf_torch import InputError
from rbf_torch.tables import TableModel, prepare

QUICK = {"method": "ridge", "centers": 8, "gamma": 0.1}


def cells():
    rng, rows = np.random.default_rng(0), range(60)
    picks = rng.integers(3, size=(5, 60)).tolist()
    days = rng.integers(900, size=60).tolist()
    full = {
        "size": rng.normal(size=60).tolist(),
        "count": rng.integers(9, size=60).tolist(),
        "town": [["Ely", "Rye", "Wells"][pick] for pick in picks[0]],
        "kind": [["flat", "barn", "house"][pick] for pick in picks[1]],
        "sold": [pick == 1 for pick in picks[2]],
        "code": [2**60 + pick for pick in picks[3]],
        "tags": [[1, 2, 3][: pick + 1] for pick in picks[4]],
        "cost": [Decimal(1_000 + 7 * day) / 1_000 for day in days],
        "day": [dt.date(2020, 1, 1) + dt.timedelta(day) for day in days],
        "seen": [dt.datetime(2020, 1, 1, tzinfo=dt.UTC) + dt.timedelta(hours=7 * day) for day in days],
        "opens": [dt.time(day % 24, day % 60) for day in days],
        "wait": [dt.timedelta(minutes=day) for day in days],
        "blank": [None] * 60,
    }
    gapped = {name: [None if (row + len(name)) % 11 == 0 else full[name][row] for row in rows] for name in full}
    return gapped | {"y": [size + pick for size, pick in zip(full["size"], picks[0], strict=True)]}


def in_pandas():
    frame = pd.DataFrame(cells()).assign(code=pd.array(cells()["code"], "Int64"))
    return frame.astype({"kind": "category"})


def in_arrow():
    table = pa.table(cells())
    table = table.set_column(3, "kind", table["kind"].dictionary_encode())
    return pa.concat_tables([table[:20], table[20:]])


def in_polars():
    pl = pytest.importorskip("polars")
    return pl.DataFrame(cells(), schema_overrides={"kind": pl.Categorical, "town": pl.Enum(["Wells", "Rye", "Ely"])})


class OnlyTheInterface:
    def __arrow_c_stream__(self, requested_schema=None):
        return in_arrow().__arrow_c_stream__(requested_schema)


FORMS = {
    "arrow": in_arrow,
    "reader": lambda: in_arrow().to_reader(),
    "interface": OnlyTheInterface,
    "polars": in_polars,
    "lazy": lambda: in_polars().lazy(),
    "pandas on arrow": lambda: in_arrow().to_pandas(types_mapper=pd.ArrowDtype),
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def fit(form):
    return TableModel.fit(form(), "y", validation=form(), type={"code": "text"}, **QUICK)


@pytest.fixture(scope="module")
def expected():
    return fit(in_pandas)


@each_form
def test_a_fit_and_its_scores_are_those_of_the_pandas_frame(form, expected):
    model = fit(form)
    assert [feature.kind for feature in model.features] == [
        *["number"] * 2, *["text"] * 5, "number", *["date"] * 3, "number"
    ]  # fmt: skip
    assert model.features[5].categories == ["", *(str(2**60 + pick) for pick in range(3))]
    assert model.features == expected.features
    assert model.summary["held_out"] == expected.summary["held_out"]
    assert model.evaluate(form()) == expected.evaluate(in_pandas())


@each_form
def test_predictions_are_those_of_the_pandas_frame(form, expected):
    pd.testing.assert_frame_equal(expected.predict_table(form()), expected.predict_table(in_pandas()))


def test_the_index_that_pandas_left_in_a_table_is_no_column():
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "y": [1.5, 2.5, 4.5]}, index=[0.1, 0.7, 0.2])
    assert [feature.name for feature in prepare(pa.table(frame), "y").features] == ["x"]


@pytest.mark.parametrize("table", [pa.chunked_array([[1, 2]]), pd.Series([1, 2]), np.eye(2)], ids=type)
def test_what_is_no_table_is_refused(table):
    with pytest.raises(InputError, match="pandas, polars or Arrow"):
        TableModel.fit(table, "y")


def test_columns_of_one_name_are_refused():
    with pytest.raises(InputError, match="Several columns are named 'x'"):
        TableModel.fit(pa.table([[1, 2], [3, 4], [5, 6]], ["x", "x", "y"]), "y")
