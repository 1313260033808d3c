import numpy as np
import oracles
import pytest
import torch
from oracles import array
from scipy.optimize import minimize_scalar
from torch.testing import assert_close

import rbf_torch as rbf


def problem(device, n_outputs=2, **options):
    x = torch.randn(150, 2, dtype=torch.float64, device=device)
    y = (2 * x[:, :n_outputs]).sin() + 0.1 * torch.randn_like(x[:, :n_outputs])
    return rbf.RBFNetwork(rbf.RBFLayer.from_centers(x[:8], gamma=0.5, **options), n_outputs), x, y


def criterion_of(z, y, alpha, weights, criterion):
    beta, bias = oracles.ridge(z, y, alpha, weights)
    error = (weights @ ((z @ beta + bias - y) ** 2).sum(1) + alpha * (beta**2).sum()) / (weights.sum() * y.shape[1])
    if criterion == "error":
        return error
    centred = np.sqrt(weights)[:, None] * (z - np.average(z, 0, weights))
    return error * np.linalg.det(np.eye(len(z)) + centred @ centred.T / alpha) ** (1 / weights.sum())


def test_it_finds_the_bumps_that_made_the_data(device, dtype):
    mu, gamma = torch.tensor([[-1.0, 0.5], [1.0, -0.5]]), torch.tensor([[1.0, 3.0], [2.0, 0.5]])
    x = torch.randn(400, 2)
    y = torch.exp(-oracles.squared_distances(x, mu, gamma)) @ torch.tensor([2.0, -1.0]).double() + 0.3
    layer = rbf.RBFLayer.from_centers(mu / 2, widths="center_feature", device=device, dtype=dtype)
    network = rbf.RBFNetwork(layer, 1)
    rbf.refine(network, x, y, alpha=1e-9)
    assert_close(layer.mu.detach().cpu().float(), mu, atol=1e-3, rtol=0)
    assert_close(layer.gamma.detach().cpu().float(), gamma, atol=1e-2, rtol=0)


@pytest.mark.parametrize("criterion", ["error", "evidence"])
def test_losses_fall_and_the_head_is_ridge_on_the_final_layer(device, criterion, small_tiles):
    network, x, y = problem(device, widths="center_feature", projection=True)
    weights = 0.5 + torch.rand(150, dtype=torch.float64)
    losses = rbf.refine(network, x, y, alpha=0.1, max_iter=20, criterion=criterion, sample_weight=weights).losses
    z = array(oracles.activations(network.layer, x))
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 2
    assert losses[-1] == pytest.approx(criterion_of(z, array(y), 0.1, array(weights), criterion))
    assert array(network.beta) == pytest.approx(oracles.ridge(z, array(y), 0.1, array(weights))[0], abs=1e-6)


@pytest.mark.parametrize("criterion", ["error", "evidence"])
def test_a_lone_width_ends_where_scipy_puts_it(device, criterion):
    network, x, y = problem(device)
    network.layer.mu.requires_grad_(False)
    weights, r2 = np.linspace(0.5, 2, 150), array(oracles.squared_distances(x, x[:8]))
    rbf.refine(network, x, y, alpha=0.1, criterion=criterion, sample_weight=torch.from_numpy(weights))
    best = minimize_scalar(
        lambda log_gamma: criterion_of(np.exp(-np.exp(log_gamma) * r2), array(y), 0.1, weights, criterion),
        bounds=(-2, 2),
    )
    assert network.layer.log_gamma.item() == pytest.approx(best.x, abs=5e-3)
    assert torch.equal(network.layer.mu, x[:8])


def test_the_network_is_whole_after_an_interrupt(device):
    def interrupt(step):
        if step == 3:
            raise KeyboardInterrupt

    network, x, y = problem(device)
    with pytest.raises(KeyboardInterrupt):
        rbf.refine(network, x, y, alpha=0.1, progress=interrupt)
    assert not torch.equal(network.layer.mu, x[:8])
    z = array(oracles.activations(network.layer, x))
    assert array(network.beta) == pytest.approx(oracles.ridge(z, array(y), 0.1)[0], abs=1e-6)


@pytest.mark.parametrize("criterion", ["error", "evidence"])
@pytest.mark.parametrize("level", [0.0, 3.0])
def test_a_constant_target_is_predicted(device, criterion, level):
    network, x, y = problem(device)
    rbf.refine(network, x, torch.full_like(y, level), criterion=criterion)
    assert_close(network.predict(x), torch.full_like(y, level))


def test_a_frozen_layer_is_an_error():
    network, x, y = problem("cpu")
    with pytest.raises(rbf.InputError, match="frozen.*fit_ridge"):
        rbf.refine(network.requires_grad_(False), x, y)
