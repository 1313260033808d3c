"""The report's parts as functions, beside scikit-learn and plain formulas on what the model predicts."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from samples import houses
from sklearn import calibration, inspection, metrics
from sklearn.base import BaseEstimator

from rbf_torch import reports
from rbf_torch.errors import InputError, RBFWarning, collected_warnings
from rbf_torch.tables import MultiTargetModel, TableModel

QUICK = {"method": "ridge", "centers": 16}


def sales(n_rows, seed):
    frame, random = houses(n_rows, seed), np.random.default_rng(seed + 1)
    is_sold = frame.pop("price") + 8e3 * random.normal(size=n_rows) > 1.2e5
    return frame.assign(sold=np.where(is_sold, "yes", "no"))


def weighed(frame):
    return frame.assign(w=np.where(frame["town"] == "A", 1.0, 4.0))


def fitted(frame, target, **options):
    with collected_warnings():
        return TableModel.fit(frame, target, **options)


def predicted(model, frame):
    """Altered rows are no cause for a warning of drift."""
    with collected_warnings():
        return model.predict(frame).to_numpy()


@pytest.fixture(scope="module")
def regressor():
    return fitted(houses(300, 0), "price", **QUICK)


@pytest.fixture(scope="module")
def classifier():
    return fitted(sales(400, 0), "sold", metric="balanced_accuracy", **QUICK)


class Unfitted(BaseEstimator):
    def fit(self, x, y):
        return self


@pytest.mark.parametrize(("metric", "weight"), [(None, None), ("r2", "w")])
def test_importance_matches_scikit_learn(regressor, metric, weight):
    frame = weighed(houses(400, 1))
    weights = frame[weight] if weight else None

    def score(_, x, y):
        found = metrics.r2_score if metric else metrics.root_mean_squared_error
        return (1 if metric else -1) * found(y, predicted(regressor, x), sample_weight=weights)

    columns = ["area", "town", "age"]
    expected = inspection.permutation_importance(
        Unfitted(), frame[columns], frame["price"], scoring=score, n_repeats=10, random_state=0
    ).importances_mean
    table = reports.permutation_importance(regressor, frame, metric=metric, weight=weight, repeats=10)
    assert table.index.tolist() == columns
    assert table["importance"].to_numpy() == pytest.approx(expected, abs=0.04 * expected.max())
    bars = reports.plot_importance(regressor, frame, metric=metric, weight=weight, repeats=10).axes[0].patches
    assert [bar.get_width() for bar in bars] == table["importance"].tolist()


@pytest.mark.parametrize(
    ("loss", "score"),
    [
        ("log", lambda y, p: metrics.root_mean_squared_error(np.log(y), np.log(p))),
        ("poisson", metrics.mean_poisson_deviance),
        ("quantile:0.8", partial(metrics.mean_pinball_loss, alpha=0.8)),
        ("absolute", metrics.mean_absolute_error),
    ],
)
def test_importance_is_by_the_loss_of_the_fit(loss, score):
    model = fitted(houses(100, 0)[["area", "price"]], "price", loss=loss, method="linear")
    pair = pd.DataFrame({"area": [80.0, 240.0], "price": [1.2e5, 0.8e5]})
    y, p = pair["price"], predicted(model, pair)
    rise = score(y, p[::-1]) - score(y, p)
    # A shuffle of two rows swaps them or not, so a share q of the repeats has that rise, and the others none.
    mean, std = reports.permutation_importance(model, pair, repeats=12).loc["area"]
    assert mean + std**2 / mean == pytest.approx(rise, rel=1e-5)


def test_an_effect_is_the_mean_prediction_at_each_value(regressor):
    frame = weighed(houses(100, 1))

    def mean(**cell):
        return np.average(predicted(regressor, frame.assign(**cell)), weights=frame["w"])

    area, town, age = reports.plot_effects(regressor, frame, weight="w").axes
    for value, shown in area.lines[0].get_xydata()[::6]:
        assert shown == pytest.approx(mean(area=value))
    names = [label.get_text() for label in town.get_yticklabels()]
    assert town.lines[0].get_xdata() == pytest.approx([mean(town=name) for name in names])
    assert age.lines[-1].get_ydata()[0] == pytest.approx(mean(age=np.nan))
    assert age.get_ylim() == area.get_ylim() == town.get_xlim()


def test_a_date_shows_its_trend_apart_from_its_short_cycles():
    days = pd.date_range("2023-01-02", periods=600)
    frame = pd.DataFrame({"day": days, "y": np.arange(600) / 600 + 2.0 * (days.day_name() == "Saturday")})
    trend, week = reports.plot_effects(fitted(frame, "y", method="ridge", centers=64), frame, "day").axes
    x, y = trend.lines[0].get_xydata().T
    assert y == pytest.approx((x - date2num(days[0])) / 600 + 2 / 7, abs=0.15)
    assert week.get_yticklabels()[week.lines[0].get_xdata().argmax()].get_text() == "Sat"


def test_curves_match_scikit_learn_and_mark_the_threshold(classifier):
    frame = weighed(sales(300, 5))
    y, shares, weights = frame["sold"] == "yes", classifier.predict_proba(frame)["yes"], {"sample_weight": frame["w"]}
    decided = classifier.predict(frame) == "yes"
    assert (decided != (shares > 0.5)).any()
    recall, precision = metrics.recall_score(y, decided, **weights), metrics.precision_score(y, decided, **weights)

    *_, curve, dot = reports.plot_roc(classifier, frame, weight="w").axes[0].lines
    assert metrics.auc(*curve.get_data()) == pytest.approx(metrics.roc_auc_score(y, shares, **weights))
    assert dot.get_xydata()[0] == pytest.approx([1 - metrics.recall_score(~y, ~decided, **weights), recall])

    *_, curve, dot = reports.plot_precision_recall(classifier, frame, weight="w").axes[0].lines
    assert curve.get_ydata() == pytest.approx(metrics.precision_recall_curve(y, shares, **weights)[0])
    assert dot.get_xydata()[0] == pytest.approx([recall, precision])

    curve = reports.plot_calibration(classifier, frame).axes[0].lines[0]
    assert pytest.approx(np.array(calibration.calibration_curve(y, shares, n_bins=10))) == curve.get_xydata()[:, ::-1].T


def test_residuals_of_a_loaded_model_on_a_file(regressor, tmp_path):
    frame = houses(50, 1)
    frame.to_csv(tmp_path / "t.csv", index=False)
    regressor.save(tmp_path / "m.rbf")
    figure = reports.plot_residuals(TableModel.load(tmp_path / "m.rbf"), tmp_path / "t.csv")
    p = predicted(regressor, frame)
    assert figure.axes[1].collections[0].get_offsets().data == pytest.approx(np.c_[p, frame["price"] - p], abs=0.1)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_prototypes_are_the_centres_where_the_target_has_its_bumps():
    x = np.linspace(0, 10, 300)
    frame = pd.DataFrame({"x": x, "y": 3 * np.exp(-4 * (x - 2) ** 2) - 2 * np.exp(-4 * (x - 7) ** 2)})
    model = fitted(frame, "y", method="ridge", centers=30, gamma=40)
    table = reports.prototypes(model, frame, 2)
    assert table["x"].tolist() == pytest.approx([2, 7], abs=0.25)
    pd.testing.assert_frame_equal(table, model.centers().loc[table.index], check_index_type=False)


def test_text_in_plots_is_no_formula():
    name, town, labels = "$x^{$", "$\\nosuch$", ["$a^{$", "_b", "c"]
    frame = houses(150, 0).rename(columns={"area": name}).replace({"town": {"A": town}})
    frame["price"] = pd.qcut(frame["price"], 3, labels).astype(str)
    model = fitted(frame, "price", **QUICK)
    for plot in (reports.plot_importance, reports.plot_roc, reports.plot_effects):
        (figure := plot(model, frame)).savefig(io.BytesIO(), format="svg")  # which fails on such formulas
    assert figure.axes[0].get_xlabel() == name
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == labels


def test_rows_without_a_known_target_are_skipped(classifier):
    frame = sales(60, 1)
    expected = reports.permutation_importance(classifier, frame[2:])
    frame.loc[:1, "sold"] = [None, "perhaps"]
    with pytest.warns(RBFWarning, match="Skipped 2 row"):
        pd.testing.assert_frame_equal(reports.permutation_importance(classifier, frame), expected)


def test_mistakes_are_told_with_their_fix(regressor, classifier):
    values, classes = houses(30, 1), sales(30, 1)
    for call, message in [
        (lambda: reports.plot_roc(regressor, values), "Use plot_residuals"),
        (lambda: reports.plot_residuals(classifier, classes), "Use plot_calibration"),
        (lambda: reports.plot_roc(classifier, classes.assign(sold="no")), "same class"),
        (lambda: reports.plot_effects(regressor, values, "aera"), "Did you mean 'area'"),
        (lambda: reports.plot_importance(regressor, values.drop(columns="price")), "'price'"),
        (lambda: reports.plot_importance(regressor, values, metric="f1"), "rmse, mae, r2"),
        (lambda: reports.plot_importance(regressor, values, repeats=0), "repeats"),
        (lambda: reports.plot_importance(regressor, values, weight=values["area"]), "weight is a name"),
        (lambda: reports.plot_importance(regressor, values[:1]), "Add rows"),
        (lambda: reports.plot_importance(regressor.network, values), "TableModel"),
        (lambda: reports.plot_importance(MultiTargetModel({"price": regressor}), values), r"model\['price'\]"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
