import numpy as np
import pytest
import torch
from scipy.interpolate import RBFInterpolator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, mean_squared_error
from sklearn.metrics.pairwise import rbf_kernel

from rbf_torch import InputError, calibrate, recipe

OPTIONS = {
    "ridge": {"n_centers": 8},
    "hybrid": {"n_centers": 8},
    "gradient": {"n_centers": 8, "epochs": 60},
    "vote": {},
    "neighbors": {},
    "interpolate": {"alpha": 0.1},
}


def fit(x, y, weights=None, n_classes=None, on_trial=lambda trial: None, **settings):
    return recipe.fit(x, y, recipe.Settings(**settings), n_classes=n_classes, sample_weight=weights, on_trial=on_trial)


def predict(result, x):
    return result.network.predict(x if result.warp is None else result.warp.transform(x)).numpy()


@pytest.fixture
def table():
    x = torch.randn(80, 2, dtype=torch.float64)
    return x, x.sin() + 0.2 * torch.randn(80, 2), 10 * torch.rand(80, dtype=torch.float64) ** 2


def test_ridge_is_weighted_ridge(device, table):
    x, y, weights = table
    result, z = fit(*table, n_centers="all", gamma=0.3, alpha=0.1, device=device), rbf_kernel(x, gamma=0.3)
    assert predict(result, x) == pytest.approx(Ridge(0.1).fit(z, y, weights).predict(z))


def test_hybrid_reports_the_alpha_of_its_weighted_head(device, table):
    x, y, weights = table = [part[:30] for part in table]
    for alpha in ("auto", 0.5):
        result = fit(*table, method="hybrid", n_centers=4, alpha=alpha, device=device)
        z = result.network.layer(result.warp.transform(x.to(device))).detach().cpu()
        expected = Ridge(result.alpha if alpha == "auto" else alpha).fit(z, y, weights).predict(z)
        assert predict(result, x) == pytest.approx(expected, abs=1e-5)


def test_the_logistic_head_is_weighted_logistic_regression(device, table):
    x, y, weights = table
    labels = (y[:, 0] > 0).long()
    result = fit(x, labels, weights, 2, method="logistic", n_centers=6, gamma=0.5, alpha=2.0, device=device)
    z = rbf_kernel(x, result.network.layer.mu.detach().cpu(), gamma=0.5)
    expected = LogisticRegression(C=0.5, tol=1e-9).fit(z, labels, weights.numpy()).decision_function(z)
    assert np.diff(predict(result, x))[:, 0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("options", "k"), [({"method": "vote"}, 80), ({"method": "neighbors", "neighbors": 5}, 5)])
def test_votes_are_weighted_means(device, table, options, k):
    x, y, weights = table
    z = rbf_kernel(x + 0.1, x, gamma=2.0)
    votes = z * (z >= np.sort(z)[:, [-k]]) * weights.numpy()
    result = fit(*table, **options, gamma=2.0, device=device)
    assert predict(result, x + 0.1) == pytest.approx(votes @ y.numpy() / votes.sum(1, keepdims=True))


def test_a_smoothed_interpolant_comes_nearer_to_heavy_rows(device, table):
    x, y, weights = table
    result = fit(*table, method="interpolate", basis="cubic", gamma=1.0, alpha=0.3, device=device)
    expected = RBFInterpolator(x, y, kernel="cubic", smoothing=0.3 / weights.numpy())(x + 0.1)
    assert predict(result, x + 0.1) == pytest.approx(expected)


@pytest.mark.parametrize("method", OPTIONS)
@pytest.mark.slow
def test_light_rows_mislead_neither_the_fit_nor_the_score(device, method):
    x = torch.rand(300, 1, dtype=torch.float64)
    y, is_wrong = torch.cat([x, -x], 1), torch.arange(300) % 3 == 0
    weights = torch.where(is_wrong, 1e-6, 1.0)
    result = fit(x, y + 3 * is_wrong[:, None], weights, method=method, **OPTIONS[method], device=device)
    assert mean_squared_error(y, predict(result, x)) < 0.1**2
    assert max(result.held_out.network, result.held_out.linear) < 0.15
    assert result.held_out.constant == pytest.approx(12**-0.5, rel=0.25)


def test_a_weight_of_zero_drops_the_row(table):
    x, y, _ = table
    kept = torch.arange(80) % 4 > 0
    result, expected = fit(x, y, kept, method="interpolate"), fit(x[kept], y[kept], method="interpolate")
    assert predict(result, x) == pytest.approx(predict(expected, x))
    assert result.held_out.network == pytest.approx(expected.held_out.network)


def test_scores_of_classes_are_weighted(device, table):
    x, _, weights = table
    trials = []
    result = fit(x, torch.randint(3, (80,)), weights, 3, trials.append, method="neighbors", device=device)
    for rows, score in (
        (result.held_out_outputs, result.held_out.network),
        (trials[0].validation, 1 - trials[0].error),
    ):
        labels, winners = rows.y.argmax(1).cpu(), rows.x.argmax(1).cpu()
        assert score == pytest.approx(accuracy_score(labels, winners, sample_weight=rows.weights.cpu()))


def test_calibration_is_weighted():
    outputs, labels = torch.tensor([[0.0, 1.0]]).repeat(1000, 1), torch.arange(1000) % 2
    with torch.no_grad():
        calibration = calibrate(outputs, labels, sample_weight=1e-6 * (1 + 3 * labels))
    assert calibration(outputs[0]).tolist() == pytest.approx([0.2, 0.8], abs=0.01)


@pytest.mark.parametrize("n_rows", [15, 19, 24])
def test_a_polynomial_that_needs_most_rows_is_fitted(n_rows):
    x = torch.randn(n_rows + 5, 2, dtype=torch.float64)
    y = x[:, 0] ** 3 * x[:, 1]
    result = fit(x[5:], y[5:], method="interpolate", basis="cubic", degree=4)
    assert predict(result, x)[:, 0] == pytest.approx(y.numpy(), abs=1e-5)


def test_too_high_a_degree_is_refused_for_the_users_rows(table):
    with pytest.raises(InputError, match="91 terms, and is fitted to 80 distinct rows"):
        fit(*table, method="interpolate", degree=12)


def test_a_class_of_one_row_in_thousands_is_no_single_class(monkeypatch):
    monkeypatch.setattr("rbf_torch.recipe._fit._MOST_ROWS_TO_TUNE_RIDGE", 5)
    x, labels = torch.randn(200, 2), (torch.arange(200) == 0).long()
    assert fit(x, labels, None, 2, method="logistic", n_centers=2, alpha=1.0).held_out.network == 1
