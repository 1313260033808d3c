import pytest
import torch
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVR

from rbf_torch import recipe


def fit(x, y, n_classes=None, **settings):
    trials = []
    result = recipe.fit(x, y, recipe.Settings(method="auto", **settings), n_classes=n_classes, on_trial=trials.append)
    return result, trials


def predict(result, x):
    return result.network.predict(x if result.warp is None else result.warp.transform(x))


@pytest.mark.slow
def test_learned_widths_win_where_most_columns_are_noise(device):
    x = torch.randn(2300, 12)
    y = (2 * x[:, 0]).sin() * x[:, 1].tanh() + 0.05 * torch.randn(2300)
    result, trials = fit(x[:300], y[:300], n_centers=32, device=str(device))
    assert {trial.plan.method for trial in trials} == {"ridge", "hybrid", "gradient"}
    assert result.method != "ridge"
    tuned_svm = GridSearchCV(SVR(), {"C": [1, 10], "gamma": [0.01, 0.03, 0.1]}).fit(x[:300], y[:300])
    assert root_mean_squared_error(y[300:], predict(result, x[300:])) < (
        root_mean_squared_error(y[300:], tuned_svm.predict(x[300:])) / 2
    )


def test_pure_noise_is_not_learned(device):
    x, y = torch.randn(2200, 5), torch.randn(2200)
    result, _ = fit(x[:200], y[:200], n_centers=32, device=str(device))
    assert predict(result, x[200:]).std() < 0.35


@pytest.mark.slow
def test_many_rows_are_validated_on_one_split_and_the_winner_is_no_worse_than_ridge(device):
    x = torch.randn(6500, 2)
    labels = ((3 * x[:, 0]).sin() > x[:, 1]).long()
    result, trials = fit(x, labels, 2, n_centers=16, epochs=10, device=str(device))
    assert min(trial.error for trial in trials if trial.plan.method == result.method) <= trials[0].error
    assert trials[0].plan.method == "ridge"
    assert result.held_out.network > 0.95 > result.held_out.linear


@pytest.mark.parametrize(
    ("method", "n_rows"), [("auto", 2), ("auto", 60), ("gradient", 2), ("hybrid", 2), ("hybrid", 10)]
)
@pytest.mark.slow
def test_tiny_tables_of_repeated_rows_fit(method, n_rows):
    x, labels = (torch.arange(n_rows) % 2).double()[:, None], torch.arange(n_rows) % 2
    result = recipe.fit(x, labels, recipe.Settings(method=method), n_classes=2)
    assert torch.equal(predict(result, x).argmax(1), labels)
