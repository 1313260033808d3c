import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from rbf_torch import InputError, RBFWarning
from rbf_torch.tables import predictions_as_csv, prepare


def table(n_rows=40, **columns):
    base = {"x": np.arange(n_rows) ** 2, "y": np.arange(n_rows) / 7}
    return pd.DataFrame(base | {name: (list(cells) * n_rows)[:n_rows] for name, cells in columns.items()})


def test_encoding_matches_scikit_learn():
    frame = table(x=["1", "?", "4.5", "n/a", " 20 ", None, "-3"], kind=["b", "a", None, "NA"])
    numbers = table(x=[1, np.nan, 4.5, np.nan, 20, np.nan, -3])[["x"]]
    scaled = StandardScaler().fit_transform(SimpleImputer(strategy="median").fit_transform(numbers))
    one_hot = OneHotEncoder(sparse_output=False).fit_transform(frame[["kind"]].fillna(""))
    prepared = prepare(frame, "y")
    np.testing.assert_allclose(prepared.x, np.hstack([scaled, one_hot]), atol=1e-12)
    np.testing.assert_allclose(prepared.y, StandardScaler().fit_transform(frame[["y"]])[:, 0], atol=1e-12)
    assert prepared.cells_filled == numbers["x"].isna().sum()


@pytest.mark.parametrize(
    ("cells", "task", "expected"),
    [
        (range(30), None, "classification"),
        (range(31), None, "regression"),
        ([0.5, 1.5], None, "regression"),
        (["1.0", "2.0"], None, "classification"),
        (["a", "b"], None, "classification"),
        ([True, False], None, "classification"),
        ([1, 2], "regression", "regression"),
        ([0.5, 1.5], "classification", "classification"),
        (range(40), "classification", "classification"),
    ],
)
def test_the_task_is_inferred_unless_given(cells, task, expected):
    assert prepare(table(100, y=cells), "y", task=task).target.kind == expected


@pytest.mark.parametrize(
    ("cells", "labels", "skipped"),
    [
        (["10", "2", "NA", "2.0"], ["2", "10"], 10),
        (["NA", "EU", "None", None], ["EU", "NA", "None"], 10),
        (["007", "7", "+", "-"], ["+", "-", "007", "7"], 0),
        (["+", "-"], ["+", "-"], 0),
        (["0", "1", "other", "1"], ["0", "1", "other"], 0),
        (["big cat", "big\xa0cat", " dog "], ["big cat", "dog"], 0),
    ],
)
def test_labels_and_gaps_in_the_target(cells, labels, skipped):
    prepared = prepare(table(y=cells), "y")
    assert (prepared.target.labels, prepared.rows_without_target) == (labels, skipped)


def test_useless_columns_are_left_out_with_a_reason():
    frame = table(same=[3], word=["a"], none=[None], name=[f"n{i}" for i in range(40)], dropped=[1, 2])
    prepared = prepare(frame.assign(**{"Unnamed: 0": range(40)}), "y", drop=["dropped"])
    assert [feature.name for feature in prepared.features] == ["x"]
    assert prepared.left_out == {
        "same": "constant",
        "word": "constant",
        "none": "empty",
        "name": "mostly unique text",
        "Unnamed: 0": "row numbers",
    }


@pytest.mark.parametrize(("cells", "categories"), [(["1", "2", "3+"], ["1", "2", "3+"]), ([1, None], ["", "1"])])
def test_a_few_numbers_beside_a_word_or_a_gap_are_categories(cells, categories):
    assert prepare(table(x=cells), "y").features[0].categories == categories


def test_only_the_commonest_categories_get_an_input():
    cells = [f"common {i}" for i in range(100)] * 3 + [f"rare {i}" for i in range(20)]
    x = prepare(table(320, x=cells), "y").x
    assert x.shape == (320, 100)
    assert x.sum(1).tolist() == [1] * 300 + [0] * 20


def test_whole_amounts_in_a_small_table_warn_of_the_task():
    with pytest.warns(RBFWarning, match="--task regression"):
        prepare(table(20, y=range(100, 120)), "y")


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (table(Price=[1, 2]), {"target": "prize"}, "Did you mean 'Price'"),
        (table(), {"drop": ["xx"]}, "Did you mean 'x'"),
        (table(), {"drop": ["y"]}, "is the target"),
        (table(), {"drop": ["x"]}, "No column is left"),
        (table(y=["a"]), {}, "single class"),
        (table(y=[1.5]), {}, "single class or value"),
        (table(y=[None]), {}, "is empty"),
        (table(y=["a", "b"]), {"task": "regression"}, "holds text"),
        (table(y=[f"n{i}" for i in range(40)]), {}, "40 classes in 40 rows"),
        (table(x=[1, 2, np.inf], y=[None, 0.5, 1.5]), {}, "'x'.*row 3 .*'inf'"),
        (table(x=[*range(20), "<0.1", "n.d.", "error"] + ["error"] * 3), {}, "'x'.*row 21 .*'<0.1'"),
        (table(y=[0.5, -np.inf]), {}, "'y'.*row 2 .*'-inf'"),
        (table(x=[*range(30), "oops", *range(9)]), {}, "'x'.*row 31 .*'oops'"),
    ],
)
def test_bad_tables_name_their_cause(frame, options, message):
    with pytest.raises(InputError, match=message):
        prepare(frame, **({"target": "y"} | options))


def test_labels_that_would_run_as_formulas_stay_text():
    labels = pd.Series(["=1+1", "@cmd", "+A1", "-2+3", "+", "-", "-1", "+1.5", "a=b"], name="prediction")
    expected = ["prediction", "'=1+1", "'@cmd", "'+A1", "'-2+3", "+", "-", "-1", "+1.5", "a=b"]
    assert predictions_as_csv(labels).splitlines() == expected
