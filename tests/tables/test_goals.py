"""Metrics, thresholds, weights, losses, intervals and several targets, against scikit-learn and known truths."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics

from rbf_torch import InputError
from rbf_torch.tables import TableModel


def columns(n_rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.uniform(-2, 2, (n_rows, 2)), columns=["a", "b"]), random


def churn(n_rows, seed):
    frame, random = columns(n_rows, seed)
    return frame.assign(y=np.where(random.random(n_rows) < expit(1.5 * frame["a"] - 3.5), "yes", "no"))


def prices(n_rows, seed):
    """log y is normal about a, with a spread of ½."""
    frame, random = columns(n_rows, seed)
    return frame.assign(y=np.exp(frame["a"] + 0.5 * random.normal(size=n_rows)))


def reopened(model, tmp_path):
    model.save(tmp_path / "m.rbf")
    return TableModel.load(tmp_path / "m.rbf")


@pytest.fixture(scope="module")
def classifier():
    return TableModel.fit(churn(2000, 0), "y", method="linear")


def test_scores_of_two_classes(classifier):
    test = churn(1000, 1)
    truth, predicted, shares = test["y"], classifier.predict(test), classifier.predict_proba(test)["yes"]
    scores = classifier.evaluate(test)
    assert scores.pop("confusion_matrix") == {
        "labels": ["no", "yes"],
        "counts": metrics.confusion_matrix(truth, predicted).tolist(),
    }
    assert scores == pytest.approx(
        {
            "rows": 1000,
            "accuracy": (truth == predicted).mean(),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
            "f1": metrics.f1_score(truth, predicted, pos_label="yes"),
            "log_loss": metrics.log_loss(truth, shares),
            "auroc": metrics.roc_auc_score(truth, shares),
            "average_precision": metrics.average_precision_score(truth, shares, pos_label="yes"),
        }
    )
    assert classifier.evaluate_tables([test[:300], test[300:]])["auroc"] == pytest.approx(scores["auroc"])


def test_scores_of_many_classes_and_of_rows_that_lack_some():
    frame = prices(600, 0).assign(y=lambda rows: pd.qcut(rows["y"], 3, labels=[*"pqr"]).astype(str))
    model = TableModel.fit(frame, "y", method="linear")
    expected = metrics.roc_auc_score(frame["y"], model.predict_proba(frame), multi_class="ovr")
    assert model.evaluate(frame)["auroc"] == pytest.approx(expected)
    assert model.evaluate(frame[frame["y"] == "p"])["auroc"] is None


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5, 1])
def test_a_threshold_overrides_the_decision(classifier, threshold):
    test = churn(500, 1)
    is_above = classifier.predict_proba(test)["yes"] > threshold
    assert (classifier.predict(test, threshold=threshold) == "yes").equals(is_above)


@pytest.mark.parametrize("method", [{"method": "linear"}, {"method": "ridge", "centers": 16}], ids=str)
@pytest.mark.parametrize(
    ("options", "score"),
    [
        ({"metric": "balanced_accuracy"}, metrics.balanced_accuracy_score),
        ({"class_weight": "balanced"}, metrics.balanced_accuracy_score),
        ({"metric": "f1"}, metrics.f1_score),
        ({"metric": "f1", "class_weight": "balanced"}, metrics.f1_score),
    ],
)
def test_the_metric_sets_the_threshold(options, score, method, tmp_path):
    model, test = TableModel.fit(churn(3000, 0), "y", **options, **method), churn(8000, 1)
    truth = test["y"] == "yes"
    best = max(score(truth, test["a"] > cut) for cut in np.linspace(0, 2, 11))
    assert score(truth, reopened(model, tmp_path).predict(test) == "yes") > best - 0.03
    assert model.summary["held_out"]["network"] == pytest.approx(best, abs=0.08)


def test_the_positive_class_can_be_named():
    model, test = TableModel.fit(churn(1000, 0), "y", method="linear", positive="no"), churn(500, 1)
    expected = metrics.average_precision_score(test["y"] == "no", model.predict_proba(test)["no"])
    assert model.evaluate(test)["average_precision"] == pytest.approx(expected)


def test_weights_decide_between_two_populations_and_are_no_input():
    frame, _ = columns(400, 0)
    is_heavy = frame.index % 2 == 0
    frame = frame.assign(y=frame["a"] * (2 * is_heavy - 1), w=np.where(is_heavy, 9, 1))
    model = TableModel.fit(frame, "y", weight="w", method="linear")
    assert model.predict(frame[["a", "b"]]).to_numpy() == pytest.approx(0.8 * frame["a"], abs=0.15)


@pytest.mark.parametrize(
    ("options", "factor"),
    [
        ({"loss": "log"}, 1),
        ({"loss": "absolute"}, 1),
        ({"metric": "mae"}, 1),
        ({"loss": "poisson"}, np.exp(0.125)),
        ({"loss": "quantile:0.9"}, np.exp(0.5 * stats.norm.ppf(0.9))),
    ],
    ids=str,
)
def test_each_loss_finds_its_own_statistic(options, factor, tmp_path):
    model, test = TableModel.fit(prices(2000, 0), "y", effort="fast", **options), prices(2000, 1)
    predicted = reopened(model, tmp_path).predict(test)
    assert (predicted / np.exp(test["a"])).median() == pytest.approx(factor, rel=0.07)
    assert model.evaluate(test)["mae"] == pytest.approx(metrics.mean_absolute_error(test["y"], predicted))
    assert model.summary["scores"]["mae"] == pytest.approx((test["y"] - predicted).abs().mean(), rel=0.15)


def test_a_quantile_of_repeated_measurements_is_not_that_of_their_means():
    frame, random = columns(200, 0)
    frame = frame.loc[frame.index.repeat(3)].assign(y=random.normal(size=600))
    assert TableModel.fit(frame, "y", loss="quantile:0.9", effort="fast").predict(frame).mean() == pytest.approx(
        1.28, abs=0.2
    )


def test_a_loss_makes_counts_values():
    frame, random = columns(1000, 0)
    model = TableModel.fit(frame.assign(y=random.poisson(np.exp(frame["a"] / 2))), "y", loss="poisson", method="linear")
    assert model.predict(frame).to_numpy() == pytest.approx(np.exp(frame["a"] / 2), rel=0.2)


@pytest.mark.parametrize("options", [{"method": "linear"}, {"method": "ridge", "centers": 4}], ids=str)
def test_a_positive_target_gets_nothing_negative(options, tmp_path):
    model = reopened(TableModel.fit(prices(500, 0), "y", **options), tmp_path)
    assert model.predict_table(prices(500, 1), interval=0.9)[["prediction", "lower"]].min().min() > 0


@pytest.mark.parametrize("loss", ["squared", "log", "poisson"])
def test_intervals_hold_their_share_of_cheap_and_of_dear_rows(loss, tmp_path):
    model, test = reopened(TableModel.fit(prices(3000, 0), "y", effort="fast", loss=loss), tmp_path), prices(5000, 1)
    table = model.predict_table(test, interval=0.9)
    is_inside = test["y"].between(table["lower"], table["upper"])
    assert is_inside.groupby(pd.qcut(table["prediction"], 5), observed=True).mean().between(0.85, 0.95).all()


def test_intervals_follow_noise_that_the_prediction_does_not_show():
    frame, random = columns(6000, 0)
    frame["y"] = frame["a"] + np.exp(frame["b"] / 2) * random.normal(size=6000)
    table = TableModel.fit(frame[:3000], "y", method="linear").predict_table(test := frame[3000:], interval=0.9)
    is_inside = test["y"].between(table["lower"], table["upper"])
    assert is_inside.groupby(pd.qcut(test["b"], 3), observed=True).mean().between(0.84, 0.96).all()


def test_several_targets_share_a_file_and_are_no_inputs(tmp_path):
    frame, _ = columns(200, 0)
    frame = frame.assign(total=frame["a"] + frame["b"], gap=1000 * (frame["a"] - frame["b"]))
    model = reopened(TableModel.fit(frame.assign(gap=frame["gap"][:150]), ["total", "gap"], method="linear"), tmp_path)
    assert model.predict(frame[["a", "b"]]).to_numpy() == pytest.approx(frame[["total", "gap"]], rel=0.01, abs=0.5)
    assert [*model.predict_table(frame)] == ["prediction_total", "prediction_gap", "novelty"]
    assert model.evaluate(frame)["targets"]["gap"]["r2"] > 0.999
    assert model["total"].predict(frame).to_numpy() == pytest.approx(frame["total"], abs=0.01)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"b": [1, 1, -2, *[1] * 97]}, {"weight": "b"}, "row 3 .*'-2'.*weight of 0 or more"),
        ({"b": 0}, {"weight": "b"}, "Every weight"),
        ({"y": [1, -2.5, *range(98)]}, {"loss": "poisson"}, "row 2 .*-2.5.*--loss squared"),
        ({"y": range(100)}, {"loss": "log"}, "row 1 .*--loss poisson"),
        ({}, {"loss": "quantile:90"}, "quantile:0.9"),
        ({}, {"loss": "huber"}, "loss cannot be"),
        ({}, {"loss": "absolute", "method": "ridge"}, "least squares"),
        ({}, {"metric": "auroc"}, "rmse, mae"),
        ({}, {"metric": "auc"}, "auroc"),
        ({}, {"class_weight": "balanced"}, "--task classification"),
        ({"y": [*"pq"] * 50}, {"positive": "r"}, "no class 'r'"),
    ],
)
def test_bad_input_names_the_fix(change, options, message):
    with pytest.raises(InputError, match=message):
        TableModel.fit(prices(100, 0).assign(**change), "y", **{"method": "linear", **options})
