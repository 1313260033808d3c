import numpy as np
import oracles
import pytest
import torch
from numpy.testing import assert_allclose

import rbf_torch as rbf
from rbf_torch.data import Rows
from rbf_torch.recipe._convergence import RidgeProblem


def problem_of(alpha, centers=slice(6)):
    x = torch.randn(150, 2, dtype=torch.float64)
    y = torch.stack([x[:, 0].sin() + 3, x[:, 1].abs()], 1)
    layer = rbf.RBFLayer.from_centers(x[centers], gamma=0.5)
    return RidgeProblem(layer, Rows(x, y), alpha), oracles.array(oracles.activations(layer, x)), oracles.array(y)


@pytest.mark.parametrize("alpha", [0.0, 0.3])
def test_the_steps_are_those_of_sgd_on_all_the_rows(alpha, small_tiles):
    problem, z, y = problem_of(alpha)
    optimum = torch.from_numpy(oracles.ridge(z, y, alpha)[0])
    z, y = torch.from_numpy(z - z.mean(0)), torch.from_numpy(y - y.mean(0))
    beta, expected = torch.zeros_like(optimum, requires_grad=True), []
    optimizer = torch.optim.SGD([beta], lr=1 / (np.linalg.norm(z.numpy(), 2) ** 2 + alpha))
    for _ in range(101):
        expected.append(float((beta.detach() - optimum).norm() / optimum.norm()))
        optimizer.zero_grad()
        (((z @ beta - y).square().sum() + alpha * beta.square().sum()) / 2).backward()
        optimizer.step()
    distances = problem.descend(100).distances
    assert (min(distances), max(distances)) == (0, 100)
    assert_allclose(list(distances.values()), [expected[step] for step in distances], rtol=1e-8)


def test_descent_follows_the_closed_formula_and_ends_at_the_rate_of_the_condition_number():
    problem, z, y = problem_of(0.01)
    optimum, centered = oracles.ridge(z, y, 0.01)[0], z - z.mean(0)
    hessian = centered.T @ centered + 0.01 * np.eye(6)
    kappa, step_matrix = np.linalg.cond(hessian), np.eye(6) - hessian / np.linalg.norm(hessian, 2)
    descent = problem.descend(round(10 * kappa))
    steps, measured = np.array(list(descent.distances.items())).T
    exact = [np.linalg.norm(np.linalg.matrix_power(step_matrix, int(t)) @ optimum) for t in steps]

    assert descent.condition_number == pytest.approx(kappa)
    assert_allclose(measured, exact / np.linalg.norm(optimum), rtol=1e-6)
    assert_allclose(descent.formula(steps), exact / np.linalg.norm(optimum), rtol=1e-6)
    assert_allclose(descent.bound(steps), (1 - 1 / kappa) ** steps, rtol=1e-6)
    assert (measured <= (1 - 1 / kappa) ** steps + 1e-12).all()
    assert np.log(measured[-1] / measured[-3]) / (steps[-1] - steps[-3]) == pytest.approx(np.log1p(-1 / kappa), 0.01)


def test_a_singular_system_is_conditioned_by_the_directions_that_it_has():
    problem, z, _ = problem_of(0.0, centers=[0, 0, 1, 2])
    singular_values = np.linalg.svd(z - z.mean(0), compute_uv=False)
    descent = problem.descend(3000)
    assert descent.condition_number == pytest.approx((singular_values[0] / singular_values[2]) ** 2)
    assert descent.distances[3000] < 1e-6


def test_one_centre_takes_one_step():
    descent = problem_of(1.0, centers=[0])[0].descend(2)
    for distances in (list(descent.distances.values()), descent.bound([0, 1, 2]), descent.formula([0, 1, 2])):
        assert distances == pytest.approx([1, 0, 0])
