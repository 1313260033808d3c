"""grow and prune, against trying every centre in turn with scikit-learn's ridge."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from torch.testing import assert_close

import rbf_torch as rbf

GAMMA, ALPHA = 0.8, 0.01


@pytest.fixture
def rows():
    x = torch.randn(40, 2, dtype=torch.float64)
    return x, torch.stack([x[:, 0].sin() * x[:, 1], x[:, 0].abs()], 1), torch.rand(40, dtype=torch.float64) + 0.1


def network_at(mu, n_outputs=2, bias=True, **options):
    return rbf.RBFNetwork(rbf.RBFLayer.from_centers(mu, **{"gamma": GAMMA, **options}), n_outputs, bias=bias)


def ridge_at(mu, x, y, weights, bias):
    """The objective and the predictions."""
    z = rbf_kernel(x, np.stack(mu), gamma=GAMMA)
    fit = Ridge(ALPHA, fit_intercept=bias).fit(z, y, weights)
    return weights.numpy() @ np.square(fit.predict(z) - y.numpy()).sum(1) + ALPHA * np.square(
        fit.coef_
    ).sum(), fit.predict(z)


@pytest.mark.parametrize("bias", [True, False])
def test_grow_takes_the_best_row_at_each_step(rows, bias):
    x, y, weights = rows
    start = network_at(torch.randn(2, 2, dtype=torch.float64), bias=bias)
    before, mu = {name: value.clone() for name, value in start.state_dict().items()}, list(start.layer.mu.detach())
    for _ in range(5):
        mu.append(min(x, key=lambda row: ridge_at([*mu, row], *rows, bias)[0]))
    grown = rbf.grow(start, x, y, 7, alpha=ALPHA, sample_weight=weights)
    assert_close(grown.layer.mu, torch.stack(mu))
    assert grown.predict(x).numpy() == pytest.approx(ridge_at(mu, *rows, bias)[1])
    assert_close(start.state_dict(), before)


@pytest.mark.parametrize("bias", [True, False])
def test_prune_drops_the_least_centre_at_each_step(rows, bias):
    x, y, weights = rows
    mu = list(x[:12])
    for _ in range(7):
        mu = min((mu[:m] + mu[m + 1 :] for m in range(len(mu))), key=lambda rest: ridge_at(rest, *rows, bias)[0])
    pruned = rbf.prune(network_at(x[:12], bias=bias), x, y, 5, alpha=ALPHA, sample_weight=weights)
    assert_close(pruned.layer.mu, torch.stack(mu))
    assert pruned.predict(x).numpy() == pytest.approx(ridge_at(mu, *rows, bias)[1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("alpha", ["auto", 0.01])
def test_a_goal_is_met_with_no_centre_to_spare(dtype, alpha):
    x = torch.linspace(-3, 3, 300, dtype=dtype)[:, None]
    start, y = network_at(x[:1], 1, gamma=4.0), (4 * x).sin()
    grown = rbf.grow(start, x, y, goal=1e-3, alpha=alpha)
    assert (grown.predict(x) - y).square().mean() <= 1e-3
    with pytest.warns(rbf.RBFWarning, match="above the goal"):
        smaller = rbf.grow(start, x, y, grown.layer.n_centers - 1, goal=1e-3, alpha=alpha)
    assert (smaller.predict(x) - y).square().mean() > 1e-3


@pytest.mark.parametrize(
    "options", [{"widths": "center"}, {"widths": "full", "rank": 1}, {"widths": "full", "projection": 1}]
)
def test_a_new_centre_takes_the_widths_of_the_nearest(rows, options):
    x, y, _ = rows
    start = network_at(x.new_tensor([[-1, 0], [1, 0]]), gamma=torch.tensor([[0.5], [2.0]]), **options)
    layer = rbf.grow(start, x, y, 6, alpha=ALPHA).layer
    assert_close(layer.metric, start.layer.metric[(layer.mu[:, 0] > 0).long()])


def test_copies_of_a_centre_are_pruned_first(rows):
    x, y, _ = rows
    pruned = rbf.prune(network_at(x[:4].repeat(2, 1)), x, y, 4, alpha=0.0)
    assert_close(pruned.layer.mu.unique(dim=0), x[:4].unique(dim=0))


def test_too_few_rows_give_fewer_centres_and_a_warning(rows):
    x, y, _ = rows
    with pytest.warns(rbf.RBFWarning, match="No row adds"):
        grown = rbf.grow(network_at(x[:1]), x[:5].repeat(3, 1), y[:5].repeat(3, 1), 20, alpha=ALPHA)
    assert len(grown.layer.mu.unique(dim=0)) == grown.layer.n_centers <= 5


def test_class_numbers_are_fitted_as_one_hot_rows():
    labels = torch.arange(90) % 3
    x = 0.2 * torch.randn(90, 2) + 3 * torch.eye(3)[labels, :2]
    assert torch.equal(rbf.grow(network_at(x[:1], 3), x, labels, 3, alpha=ALPHA).predict(x).argmax(1), labels)


@pytest.mark.parametrize(
    ("function", "options", "arguments", "message"),
    [
        (rbf.grow, {}, {}, "when to stop"),
        (rbf.grow, {}, {"n_centers": 2}, "Use prune"),
        (rbf.grow, {}, {"goal": -1}, "goal"),
        (rbf.grow, {"normalize": True}, {"n_centers": 9}, "normalize"),
        (rbf.prune, {}, {"n_centers": 9}, "Use grow"),
        (rbf.prune, {}, {"n_centers": 0}, "at least 1"),
    ],
)
def test_bad_arguments_name_the_fix(rows, function, options, arguments, message):
    with pytest.raises(rbf.InputError, match=message):
        function(network_at(rows[0][:4], **options), *rows[:2], **arguments)


def test_spacing_gives_a_wide_seed_the_widths_of_the_final_size():
    x = torch.linspace(-3, 3, 300)[:, None]
    grown = rbf.grow(
        network_at(x[:1], 1, gamma=0.3, widths="center"), x, (6 * x).sin(), 40, gamma="spacing", alpha=1e-4
    )
    assert (grown.predict(x) - (6 * x).sin()).square().mean() < 1e-3
    assert grown.layer.initialize(x).gamma.shape == (40, 1)
