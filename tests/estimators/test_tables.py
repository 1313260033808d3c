import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from sklearn.inspection import permutation_importance
from sklearn.metrics import r2_score, recall_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

from rbf_torch import InputError, RBFWarning
from rbf_torch.estimators import RBFClassifier, RBFRegressor, TableClassifier, TableRegressor
from rbf_torch.tables import TableModel

QUICK = {"method": "ridge", "n_centers": 16, "random_state": 0}


def houses(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "noise": rng.normal(size=n_rows),
            "area": rng.uniform(2e5, 9e5, n_rows),
            "town": rng.choice(["Ely", "Rye", "Wells"], n_rows),
            "built": pd.Timestamp("2001-01-01") + pd.to_timedelta(rng.integers(500, size=n_rows), "D"),
            "country": "UK",
        },
        index=rng.permutation(n_rows),
    )
    y = x["area"] / 1e5 + 2 * (x["town"] == "Rye") + (x["built"] > "2001-09-01") + rng.normal(0, 0.3, n_rows)
    return x.assign(noise=x["noise"].mask(x["noise"] > 1)), y.rename("price")


X, Y = houses(150)
NEW, NEW_Y = houses(300, 1)
LABELS = (Y > 7).map({True: "dear", False: "cheap"})


@pytest.fixture(scope="module")
def blend():
    return TableRegressor(effort="fast", random_state=3).fit(X, Y)


def test_it_is_the_commands_fit(blend, capfd):
    command = TableModel.fit(X.assign(price=Y), "price", effort="fast", seed=3)
    assert blend.model_.summary["method"] == "blend"
    assert blend.predict(NEW) == pytest.approx(command.predict(NEW).to_numpy(), abs=1e-4)
    assert blend.score(NEW, NEW_Y) > 0.9
    assert capfd.readouterr() == ("", "")


def test_a_rows_prediction_is_its_own_and_survives_a_pickle_and_a_file(blend, tmp_path):
    expected = blend.predict(NEW)
    assert blend.predict(NEW[5:6]) == pytest.approx(expected[5:6], abs=1e-9)
    assert np.array_equal(pickle.loads(pickle.dumps(blend)).predict(NEW), expected)
    blend.model_.save(tmp_path / "houses.rbf")
    scores = TableModel.load(tmp_path / "houses.rbf").evaluate(NEW.assign(price=NEW_Y))
    assert scores["r2"] == pytest.approx(r2_score(NEW_Y, expected), abs=1e-4)


def test_importances_agree_with_permutation_on_new_rows(blend):
    found = permutation_importance(blend, NEW, NEW_Y, n_repeats=2, random_state=0).importances_mean
    assert blend.feature_importances_ == pytest.approx(found / found.sum(), abs=0.05)
    assert blend.feature_importances_.argsort().tolist() == [4, 0, 3, 2, 1]
    assert blend.feature_importances_[4] == 0
    assert not hasattr(TableRegressor(), "feature_importances_")


@pytest.mark.parametrize("kind", [TableClassifier, TableRegressor])
def test_names_of_columns_are_checked_as_scikit_learn_does(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind(**QUICK))


@pytest.mark.parametrize(
    "names", [[False, True], [-1, 1], [2, 10], ["a", "A"], ["?", "n/a"], ["", "x"], ["1", "1.0"], ["007", "7"]], ids=str
)
def test_labels_come_back_as_they_were_given(names):
    y = np.array(names)[(X["town"] == "Rye").astype(int)]
    model = TableClassifier(**QUICK).fit(X[["town", "area"]], y)
    assert model.classes_.tolist() == sorted(names)
    assert model.predict(X[["town", "area"]]).tolist() == y.tolist()
    assert model.classes_[model.predict_proba(X[["town", "area"]]).argmax(1)].tolist() == y.tolist()


def test_classes_keep_their_order_whichever_is_positive():
    y = X["town"].map({"Ely": 10, "Rye": 2, "Wells": -1})
    model = TableClassifier(**QUICK, positive=-1).fit(X[["town", "area"]], y)
    assert model.model_.target.labels[-1] == "-1"
    assert model.predict(X[["town", "area"]]).tolist() == y.tolist()
    assert model.classes_[model.predict_proba(X[["town", "area"]]).argmax(1)].tolist() == y.tolist()


def test_tables_of_other_libraries_and_arrays_of_objects():
    pl = pytest.importorskip("polars")
    arrow = pa.Table.from_pandas(X, preserve_index=False)
    expected = TableClassifier(**QUICK).fit(X, LABELS).predict_proba(X)
    for form in (arrow, pl.DataFrame(arrow), pl.DataFrame(arrow).lazy(), X.to_numpy()):
        model = TableClassifier(**QUICK).fit(form, pl.Series(LABELS.tolist()))
        assert model.predict_proba(form) == pytest.approx(expected)


def test_a_weight_is_so_many_copies_in_any_order():
    counts = np.arange(len(X)) % 4
    weighted = TableRegressor(effort="fast", random_state=0).fit(X, Y, sample_weight=counts)
    rows = np.arange(len(X)).repeat(counts)[::-1]
    repeated = TableRegressor(effort="fast", random_state=0).fit(X.iloc[rows], Y.iloc[rows])
    assert np.array_equal(weighted.predict(NEW), repeated.predict(NEW))


@pytest.mark.parametrize("scale", [1, 0.01, 10**6])
def test_weights_set_the_mean(scale):
    x, y = pd.DataFrame({"side": ["left", "right"] * 40}), np.tile([0.0, 10, 4, 14], 20)
    model = TableRegressor(method="ridge", random_state=0).fit(x, y, sample_weight=scale * np.tile([3, 3, 1, 1], 20))
    assert model.predict(x[:2]) == pytest.approx([1, 11], abs=0.2)


@pytest.mark.parametrize("options", [{"class_weight": "balanced"}, {"class_weight": {True: 12}}, {"metric": "auroc"}])
def test_a_rare_class_can_be_favoured(options):
    rng = np.random.default_rng(0)
    y = rng.random(600) < 0.1
    x = rng.normal(y, 1)[:, None]
    plain, favoured = (TableClassifier(**QUICK, **given).fit(x, y).predict(x) for given in ({}, options))
    assert recall_score(y, plain) < 0.3 < 0.55 < recall_score(y, favoured)


def test_groups_are_routed_through_a_search_or_named():
    rng = np.random.default_rng(0)
    owner = np.arange(30).repeat(5)
    x = pd.DataFrame(rng.normal(size=(30, 4))[owner] + rng.normal(0, 0.01, (150, 4))).add_prefix("v")
    y = rng.normal(size=30)[owner]  # so only an owner's other rows can tell it
    options = {"method": "ridge", "random_state": 0}
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(TableRegressor(**options).set_fit_request(groups=True))
        search = GridSearchCV(pipeline, {"tableregressor__n_centers": np.array([30])}, cv=GroupKFold(2))
        routed = search.fit(x, y, groups=owner).best_estimator_[-1]
    named = TableRegressor(**options, n_centers=30, groups="owner").fit(x.assign(owner=owner), y)
    unaware = TableRegressor(**options, n_centers=30).fit(x, y)
    assert routed.model_.summary["held_out"]["network"] > 0.5 > unaware.model_.summary["held_out"]["network"]
    assert named.predict(x.assign(owner=-1)) == pytest.approx(routed.predict(x))
    assert named.feature_importances_[-1] == 0


def test_several_outputs_each_have_a_model():
    y = pd.DataFrame({"area": X["area"] * 2, "price": Y})
    model = pickle.loads(pickle.dumps(TableRegressor(**QUICK, drop=["noise", "built"]).fit(X, y)))
    truth = np.column_stack([NEW["area"] * 2, NEW_Y])
    assert (r2_score(truth, model.predict(NEW), multioutput="raw_values") > 0.85).all()
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("weights", [None, 1 + np.arange(150) % 2])
def test_a_running_time_is_noticed_in_the_given_order(weights):
    x = X.assign(**{"sold on": pd.date_range("2020-01-01", periods=len(X))})
    with pytest.warns(RBFWarning, match=r"use time='sold on'\.$") as caught:
        TableRegressor(**QUICK).fit(x, Y, sample_weight=weights)
    assert [warning.filename for warning in caught] == [__file__]
    TableRegressor(**QUICK, time="sold on").fit(x, Y, sample_weight=weights)


STRAY = X.assign(area=[*X["area"][:7], "not known", *X["area"][8:]])


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (TableRegressor(), (STRAY, Y), r"row 8 of X .* missing=\['not known'\], .* type={'area': 'text'}\.$"),
        (TableRegressor(), (STRAY, Y, np.arange(150) % 3), "row 8 of X"),
        (TableRegressor(), (X.assign(built=["1/2/2020", "3/4/2020"] * 75), Y), "date_order='dmy' or date_order='mdy'"),
        (TableRegressor(loss="log"), (X, Y - 5), "loss='poisson', which allows 0, or loss='squared'.$"),
        (TableRegressor(metric="f1"), (X, Y), "^metric='f1' does not suit .* or use TableClassifier.$"),
        (TableRegressor(method="ridge", effort="fast"), (X, Y), "method='blend'"),
        (TableRegressor(time="town"), (X, Y), "^time= needs dates"),
        (TableRegressor(groups="twon"), (X, Y), "Did you mean 'town'"),
        (TableRegressor(groups="town"), (X, Y, None, X["town"]), "only one"),
        (TableRegressor(groups=X["town"]), (X, Y), r"Give an array to fit\(X, y, groups=\)"),
        (TableRegressor(), (X, Y, None, "town"), "name of a column"),
        (TableRegressor(), (X, Y, None, X["noise"]), "groups has a gap"),
        (TableRegressor(), (X, Y, Y - 5), "negative"),
        (TableClassifier(positive="deer"), (X, LABELS), "Did you mean 'dear'"),
        (TableClassifier(class_weight="even"), (X, LABELS), "or 'balanced'"),
        (TableClassifier(), (X, np.c_[LABELS, LABELS]), r"MultiOutputClassifier\(TableClassifier"),
        (RBFClassifier(), (X, LABELS), "text in 'town', 'country' and dates in 'built' and gaps .* 'noise'.*TableCl"),
        (RBFRegressor(), (X[["area", "built"]], Y), "dates in 'built'. Use rbf_torch.estimators.TableRegressor"),
    ],
)
def test_an_error_names_the_row_and_the_estimators_own_argument(model, arguments, message):
    with pytest.raises(InputError, match=message) as caught:
        model.fit(*arguments)
    assert "--" not in str(caught.value)
