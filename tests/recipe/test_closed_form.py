import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from rbf_torch import RBFWarning, recipe
from rbf_torch.task import Regression


def test_baselines_and_network_reach_their_known_errors(device):
    x = torch.randn(4000, 2, dtype=torch.float64)
    y = 2 * x[:, 0] + 2**0.5 * (3 * x[:, 1]).cos() + 0.2 * torch.randn(4000)
    scores = recipe.fit(x, y, recipe.Settings(n_centers=128, device=str(device))).held_out
    assert (scores.rows, scores.metric) == (800, "rmse")
    assert scores.constant == pytest.approx(5.04**0.5, rel=0.08)
    assert scores.linear == pytest.approx(1.04**0.5, rel=0.08)
    assert scores.network == pytest.approx(0.2, rel=0.25)


def test_held_out_rows_play_no_part_in_the_fit(device):
    x, labels = torch.randn(500, 20), torch.randint(2, (500,))
    settings = recipe.Settings(n_centers="all", gamma=0.5, alpha=1e-6, device=str(device))
    result = recipe.fit(x, labels, settings, n_classes=2)
    assert torch.equal(result.network.predict(x).argmax(1), labels)
    assert result.held_out.network < 0.65


def test_the_network_is_ridge_on_all_rows(device):
    x, y = torch.randn(100, 3, dtype=torch.float64), torch.randn(100, dtype=torch.float64)
    result = recipe.fit(x, y, recipe.Settings(n_centers="all", gamma=0.3, alpha=0.1, device=str(device)))
    z = rbf_kernel(x, gamma=0.3)
    assert result.network.predict(x)[:, 0].numpy() == pytest.approx(Ridge(0.1).fit(z, y).predict(z))


@pytest.mark.slow
def test_a_table_wider_than_long_gets_its_linear_baseline(device):
    y = torch.randn(50)
    x = y[:, None] + torch.randn(50, 60_000)
    scores = recipe.fit(x, y, recipe.Settings(n_centers=4, device=str(device))).held_out
    assert scores.linear < 0.2 * scores.constant


@pytest.mark.parametrize("n_rows", [2, 3, 9, 10])
def test_tiny_tables_fit(device, n_rows):
    x, labels = torch.arange(float(n_rows))[:, None], (torch.arange(n_rows) >= n_rows / 2).long()
    result = recipe.fit(x, labels, recipe.Settings(device=str(device)), n_classes=2)
    assert (result.held_out is None) == (n_rows < 10)
    assert result.network.predict(x).isfinite().all()


def test_centres_are_capped_by_all_rows_and_not_by_the_split(device):
    x = torch.randn(50, 2)
    assert recipe.fit(x, x[:, 0], recipe.Settings(n_centers=48, device=str(device))).network.layer.n_centers == 48
    with pytest.warns(RBFWarning, match="Using 50 centres, not 500"):
        recipe.fit(x, x[:, 0], recipe.Settings(n_centers=500, device=str(device)))


def test_the_model_of_values_has_intervals_that_cover_new_rows():
    x = torch.randn(4000, 1)
    y = x.sin() + 0.1 * torch.randn(4000, 1)
    model = recipe.fit(x[:2000], y[:2000], recipe.Settings(n_centers=8)).model
    is_covered = (model.predict(x[2000:]) - y[2000:]).abs() < model.half_width(0.8)
    assert is_covered.double().mean() == pytest.approx(0.8, abs=0.06)


def test_the_model_of_classes_gives_calibrated_probabilities():
    x = torch.randn(2000, 1)
    truth = (2 * x[:, 0]).sigmoid()
    model = recipe.fit(x, truth.bernoulli(), recipe.Settings(n_centers=8), n_classes=2).model
    assert (model.probabilities(x)[:, 1] - truth).abs().mean() < 0.05
    assert torch.equal(model.classes(x), model.probabilities(x).argmax(1))


def test_a_task_with_another_loss_is_what_training_minimises():
    class Median(Regression):
        def loss(self, outputs, y, weights=None):
            return (outputs - y.reshape(outputs.shape)).abs().mean()

    x, y = torch.rand(200, 1), (torch.arange(200) % 5 == 0).float()
    settings, trials = recipe.Settings(method="gradient", n_centers=2, epochs=60), []
    fit = recipe.fit(x, y, settings, task=Median(1), on_trial=trials.append)
    assert fit.model.predict(x).mean().item() == pytest.approx(0, abs=0.03)  # the mean would be 0.2
    assert (trials[0].model.alpha, trials[0].model.solver) == (0, None)
