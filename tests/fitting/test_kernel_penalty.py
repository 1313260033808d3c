import numpy as np
import pytest
import torch
from oracles import array
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

import rbf_torch as rbf


def rows(device, dtype=torch.float64):
    x = torch.randn(80, 3, dtype=dtype, device=device)
    return x, x[:, :2].sin() + 1 + 0.1 * torch.randn_like(x[:, :2]), 0.2 + torch.rand(80, dtype=torch.float64)


def penalised(z, kernel, y, alpha, weights):
    """β and b from the normal equations of the stated objective."""
    design = np.hstack([z, np.ones((len(z), 1))])
    system = design.T @ (weights[:, None] * design) + alpha * np.pad(kernel, (0, 1))
    return np.split(np.linalg.solve(system, design.T @ (weights[:, None] * y)), [-1])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("gamma", "alpha"), [(0.5, 0.1), (0.02, 0.01)])
def test_kernel_ridge_matches_scikit_learn(device, dtype, weighted, gamma, alpha):
    x, y, weights = rows(device, dtype)
    weights = weights if weighted else None
    network = rbf.RBFNetwork(rbf.RBFLayer.from_centers(x, gamma=gamma), 2, bias=False)
    rbf.fit_ridge(network, x, y, alpha=alpha, penalty="kernel", sample_weight=weights)
    peer = KernelRidge(alpha=alpha, kernel="rbf", gamma=gamma).fit(array(x), array(y), weights)
    tolerance = 1e-3 if dtype == torch.float32 else 1e-9
    assert array(network.beta) == pytest.approx(peer.dual_coef_, abs=tolerance)
    assert array(network.predict(x + 0.3)) == pytest.approx(peer.predict(array(x + 0.3)), abs=tolerance)


@pytest.mark.parametrize("n_centers", [15, 80])
def test_the_penalty_is_beta_k_beta_and_errors_are_those_of_refits(device, n_centers, small_tiles):
    x, y, weights = rows(device)
    network = rbf.RBFNetwork(rbf.RBFLayer.from_centers(x[:n_centers], gamma=2.0), 2)
    fit = rbf.fit_ridge(network, x, y, alpha=0.3, penalty="kernel", sample_weight=weights, cv="loo")
    z, y, weights = rbf_kernel(array(x), array(x[:n_centers]), gamma=2.0), array(y), array(weights)
    beta, bias = penalised(z, z[:n_centers], y, 0.3, weights)
    assert array(network.predict(x)) == pytest.approx(z @ beta + bias, abs=1e-7)

    refits = [penalised(z, z[:n_centers], y, 0.3, weights * (np.arange(80) != row)) for row in range(80)]
    errors = [((z[row] @ beta + bias - y[row]) ** 2).mean() for row, (beta, bias) in enumerate(refits)]
    assert fit.errors.item() == pytest.approx(np.average(errors, weights=weights))


def test_batches_and_selection_reach_the_same_model(device):
    x, y, _ = rows(device)
    kernel = rbf_kernel(array(x), gamma=0.5)
    beta, bias = penalised(kernel, kernel, array(y), 0.1, np.ones(80))
    network = rbf.RBFNetwork(rbf.RBFLayer.from_centers(x, gamma=0.5), 2)
    rbf.fit_ridge(network, list(zip(x.split(30), y.split(30), strict=True)), alpha=0.1, penalty="kernel")
    chosen = rbf.select(x, y, n_centers="all", gamma=[0.5, 500], alpha=[0.1, 1000], penalty="kernel")
    for model in (network, chosen.network):
        assert array(model.predict(x)) == pytest.approx(kernel @ beta + bias, abs=1e-5)


def test_without_a_bias_the_sign_survives_far_from_all_centres(device, dtype):
    centers = torch.tensor([[0.0], [1.0], [2.0]], dtype=dtype, device=device)
    network = rbf.RBFNetwork(rbf.RBFLayer.from_centers(centers, gamma=32.0), 1, bias=False)
    rbf.fit_ridge(network, centers, torch.tensor([-1.0, 1.0, 1.0]), alpha=1e-3, penalty="kernel")
    far = network.predict(centers.new_tensor([[-2.0], [-4.5], [6.5], [50.0]]))[:, 0]
    assert far.sign().tolist() == [-1, -1, 1, 0]  # as in numpy's float64
    assert far.abs().max() < 1e-11


def test_a_similarity_that_is_not_symmetric_is_refused():
    x, y, _ = rows("cpu")
    network = rbf.RBFNetwork(rbf.RBFLayer.from_centers(x[:9], gamma=0.1 + torch.rand(9), widths="center"), 2)
    with pytest.raises(rbf.InputError, match="symmetric"):
        rbf.fit_ridge(network, x, y, penalty="kernel")
