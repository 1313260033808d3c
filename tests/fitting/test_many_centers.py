"""Conjugate gradients against the plain formulas, at sizes that are small because the switch is moved down."""

import numpy as np
import oracles
import pytest
import torch
from oracles import array, seeded
from sklearn.kernel_ridge import KernelRidge
from torch.utils._python_dispatch import TorchDispatchMode

import rbf_torch as rbf
from rbf_torch import recipe
from rbf_torch.errors import InputError, RBFWarning
from rbf_torch.estimators import RBFClassifier, RBFRegressor

X = torch.randn(600, 3, dtype=torch.float64, generator=seeded())
TRUTH = 5 + X[:, :2].mul(2).sin()
Y = TRUTH + 0.2 * torch.randn(600, 2, dtype=torch.float64, generator=seeded(1))
WEIGHTS = (3 * torch.rand(600, dtype=torch.float64, generator=seeded(2))).index_fill(0, torch.arange(5), 0)


@pytest.fixture(params=["square", "low rank"])
def preconditioner(request, monkeypatch):
    if request.param == "low rank":
        monkeypatch.setattr("rbf_torch.solvers.cg._memory._MOST_CENTERS_FOR_SQUARES", 0)


@pytest.fixture
def little_memory(monkeypatch):
    """Too little for a direct solve with 400 centres, and enough for conjugate gradients."""
    monkeypatch.setattr("rbf_torch.memory.free_memory", lambda device: 4_600_000)
    monkeypatch.setattr("rbf_torch.solvers.cg._memory._WORKSPACE", 0)
    monkeypatch.setattr("rbf_torch.solvers.cg._directions._MOST_DIRECTIONS", 12)


@pytest.fixture
def early_switch(monkeypatch):
    monkeypatch.setattr("rbf_torch.solvers._cost._ALWAYS_DIRECT", 100)
    monkeypatch.setattr("rbf_torch.solvers._cost._USUAL_STEPS", 0)


def network_of(centers=X[::3], n_outputs=2, bias=True, gamma=0.5, **options):
    return rbf.RBFNetwork(rbf.RBFLayer.from_centers(centers, gamma=gamma, **options), n_outputs, bias=bias)


def solved(z, penalty, alpha, weights=None, bias=True, y=Y):
    """The fitted values, from the normal equations with a column of ones that is not penalised."""
    weights = np.ones(len(z)) if weights is None else array(weights)
    z, penalty = np.c_[z, np.ones((len(z), int(bias)))], np.pad(penalty, (0, int(bias)))
    return z @ np.linalg.solve(z.T * weights @ z + alpha * penalty, z.T * weights @ array(y))


def assert_fitted(network, expected, x=X, atol=1e-4):
    np.testing.assert_allclose(array(network.predict(x)), expected, atol=atol)


@pytest.mark.parametrize(
    ("preconditioner", "penalty"),
    [("square", "l2"), ("square", "kernel"), ("low rank", "l2")],
    indirect=["preconditioner"],
)
@pytest.mark.parametrize(("bias", "weights"), [(True, WEIGHTS), (False, None)], ids=["weights and bias", "neither"])
def test_conjugate_gradients_solve_the_normal_equations(device, dtype, preconditioner, penalty, bias, weights):
    network = network_of(bias=bias, gamma=1.0)
    z, kernel = (array(oracles.activations(network.layer, x)) for x in (X, X[::3]))
    expected = solved(z, kernel if penalty == "kernel" else np.eye(200), 0.3, weights, bias)
    fit = rbf.fit_ridge(network.to(device, dtype), X, Y, alpha=0.3, penalty=penalty, sample_weight=weights, solver="cg")
    assert (fit.solver, fit.converged, fit.alpha, fit.n_iter > 0) == ("cg", True, 0.3, True)
    assert_fitted(network, expected, X.to(dtype), 1e-4 if dtype == torch.float64 else 2e-2)


def test_the_kernel_penalty_needs_no_room_for_a_square(little_memory):
    network, y = network_of(X[:400], 1, gamma=4.0), Y[:, :1]
    fit = rbf.fit_ridge(network, X, y, alpha=1.0, penalty="kernel", tol=0.05)
    z = array(oracles.activations(network.layer, X))
    assert (fit.solver, fit.converged) == ("cg", True)
    assert np.std(array(network.predict(X)) - solved(z, z[:400], 1.0, y=y)) < 0.05 * 0.3


def test_kernel_ridge_matches_scikit_learn_with_rows_in_any_order(device, dtype):
    network = network_of(X.flip(0), bias=False).to(device, dtype)
    rbf.fit_ridge(network, X.to(dtype), Y, alpha=0.1, penalty="kernel", sample_weight=WEIGHTS + 0.1, solver="cg")
    exact = KernelRidge(0.1, kernel="rbf", gamma=0.5).fit(array(X), array(Y), array(WEIGHTS + 0.1))
    assert_fitted(network, exact.predict(array(X + 0.1)), X.to(dtype) + 0.1, 1e-4 if dtype == torch.float64 else 1e-2)


@pytest.mark.parametrize(
    ("bias", "weights"), [(True, WEIGHTS + 0.1), (False, None), (True, WEIGHTS)], ids=["both", "neither", "zeros"]
)
def test_every_row_as_a_centre_is_solved_under_the_plain_penalty(monkeypatch, dtype, bias, weights):
    monkeypatch.setattr("rbf_torch.solvers.cg._memory._MOST_CENTERS_FOR_SQUARES", 0)
    network = network_of(X.flip(0), bias=bias)
    expected = solved(array(oracles.activations(network.layer, X)), np.eye(600), 0.01, weights, bias)
    assert rbf.fit_ridge(network.to(dtype), X.to(dtype), Y, alpha=0.01, sample_weight=weights, solver="cg").converged
    assert_fitted(network, expected, X.to(dtype), 1e-4 if dtype == torch.float64 else 2e-2)


def test_kernel_ridge_leaves_its_bias_unpenalised():
    network = network_of(X)
    rbf.fit_ridge(network, X, Y, alpha=0.1, penalty="kernel", solver="cg")
    kernel, ones = array(oracles.activations(network.layer, X)), np.ones((600, 1))
    bordered = np.block([[kernel + 0.1 * np.eye(600), ones], [ones.T, np.zeros((1, 1))]])
    assert_fitted(network, np.c_[kernel, ones] @ np.linalg.solve(bordered, np.r_[array(Y), np.zeros((1, 2))]))


@pytest.mark.parametrize("options", [{"normalize": True}, {"widths": "center"}, {"basis": "matern32"}], ids=str)
def test_other_layers_are_solved_too(preconditioner, options):
    network = network_of(**options)
    if "basis" in options:
        scaled = (3 * oracles.squared_distances(X, X[::3], 0.5)).sqrt()
        z = (1 + scaled) * (-scaled).exp()
    else:
        network.layer.log_gamma.data.uniform_(-1, 0)
        z = oracles.activations(network.layer, X)
    assert rbf.fit_ridge(network, X, Y, alpha=0.1, solver="cg").converged
    assert_fitted(network, solved(array(z), np.eye(200), 0.1))


def test_batches_give_the_same_head(small_tiles):
    network = network_of(X[::10])
    rbf.fit_ridge(network, list(zip(X.split(170), Y.split(170), strict=True)), alpha=0.1, solver="cg")
    assert_fitted(network, solved(array(oracles.activations(network.layer, X)), np.eye(60), 0.1))


def test_rounding_in_float32_does_not_stall_the_last_steps():
    x, y = X.float(), TRUTH[:, :1] + 0.01 * (Y - TRUTH)[:, :1]
    network = network_of(x[::3], 1)
    assert rbf.fit_ridge(network, x, y, alpha=1e-4, solver="cg", max_iter=100, tol=1e-4).converged
    assert_fitted(network, solved(array(oracles.activations(network.layer, x)), np.eye(200), 1e-4, y=y), x, 1e-3)


@pytest.mark.parametrize(("penalty", "step"), [("l2", 3), ("kernel", 1)])
@pytest.mark.parametrize("alpha", ["auto", [1e-3, 0.1, 100.0]], ids=str)
def test_the_chosen_alpha_is_near_the_best_by_exact_gcv(penalty, step, alpha):
    network = network_of(X[::step], bias=False)
    y, z = Y - 5, array(oracles.activations(network.layer, X))
    fit = rbf.fit_ridge(network, X, y, alpha=alpha, penalty=penalty, solver="cg", tol=1e-3)
    values, vectors = np.linalg.eigh(z if penalty == "kernel" else z @ z.T)

    def gcv(alpha):
        left = alpha / (values + alpha)
        return np.mean((left[:, None] * (vectors.T @ array(y))) ** 2) / left.mean() ** 2

    assert fit.errors.tolist() == pytest.approx([gcv(value) for value in fit.alphas.tolist()], rel=0.05)
    assert gcv(fit.alpha) < 1.02 * min(map(gcv, np.logspace(-6, 3, 40) if alpha == "auto" else alpha))


@pytest.mark.parametrize(("penalty", "centers"), [("l2", X[::3]), ("kernel", X)])
def test_a_constant_target_and_repeated_rows_are_harmless(penalty, centers):
    network, y = network_of(centers.round()), torch.stack([torch.full((600,), 3.0), X[:, 0].round()], 1)
    assert rbf.fit_ridge(network, X.round(), y, alpha=1e-4, penalty=penalty, solver="cg").converged
    z = array(oracles.activations(network.layer, X.round()))
    expected = solved(z, np.eye(200), 1e-4, y=y) if penalty == "l2" else array(y)
    assert_fitted(network, expected, X.round(), 1e-2)
    assert network.beta[:, 0].abs().max() < 1e-9


def test_too_few_steps_give_a_warning():
    with pytest.warns(RBFWarning, match="not converged in 2 steps.*max_iter"):
        fit = rbf.fit_ridge(network_of(), X, Y, alpha=1e-3, solver="cg", max_iter=2)
    assert (fit.converged, fit.n_iter) == (False, 2)


def test_the_default_follows_the_size_and_what_is_asked_for(early_switch, monkeypatch):
    def solver(centers=X[::3], data=(X, Y), alpha=1.0, **options):
        return rbf.fit_ridge(network_of(centers), *data, alpha=alpha, **options).solver

    monkeypatch.setattr("rbf_torch.solvers.RidgeCost.steps_in_direct_time", lambda job: 200)
    assert solver() == "cg"
    others = [solver(X[::6]), solver(cv="loo"), solver(alpha=[0.0, 1.0]), solver(data=[[(X, Y)]]), solver(alpha="auto")]
    assert others == ["direct"] * 5


def test_slow_convergence_falls_back_on_the_direct_solve(early_switch, monkeypatch):
    monkeypatch.setattr("rbf_torch.solvers.RidgeCost.steps_in_direct_time", lambda job: 2)
    network = network_of()
    assert rbf.fit_ridge(network, X, Y, alpha=0.1).solver == "direct"
    assert_fitted(network, solved(array(oracles.activations(network.layer, X)), np.eye(200), 0.1), atol=1e-8)


class Largest(TorchDispatchMode):
    numbers = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.numbers = max(self.numbers, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize(("penalty", "n_centers"), [("l2", 600), ("l2", 599), ("kernel", 600)])
def test_no_tensor_is_near_the_size_of_the_matrix(little_memory, small_tiles, penalty, n_centers):
    network = network_of(X[:n_centers], 1)
    with Largest() as largest:
        fit = rbf.fit_ridge(network, X, Y[:, 0], alpha=1000.0, penalty=penalty, tol=0.3)
    assert (fit.solver, largest.numbers < 600**2 * 2 / 3) == ("cg", True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"solver": "direct"}, "GiB is free. Use at most 256 centres, or solver='cg'"),
        ({"alpha": 0.0}, "256 centres, or a positive alpha"),
        ({"cv": "loo"}, "256 centres, or cv='gcv'"),
        ({"x": iter([(X, Y)]), "y": None}, "256 centres, or a list or a DataLoader"),
        ({"solver": "cg", "alpha": 0.0}, "need a penalty"),
        ({"solver": "pcg"}, "Did you mean 'cg'"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"tol": 0}, "tol must be"),
        ({"fused": True}, "needs an RBFLayer in float32"),
        ({"fused": True, "solver": "direct"}, "Use solver='cg'"),
    ],
)
def test_what_cannot_be_done_is_refused_with_a_way_out(little_memory, options, words):
    with pytest.raises(InputError, match=words):
        rbf.fit_ridge(network_of(X), **{"x": X, "y": Y, **options})


def test_the_size_that_a_refusal_names_does_fit(little_memory):
    x = torch.randn(5000, 3)
    with pytest.raises(InputError, match=r"5,000 centres.*Use at most 512 centres\.$"):
        rbf.fit_ridge(network_of(x, 1), x, x[:, 0], alpha=10.0)
    assert rbf.fit_ridge(network_of(x[:512], 1), x[:1000], x[:1000, 0], alpha=10.0).converged


def test_an_indefinite_kernel_is_refused():
    with pytest.raises(InputError, match="not positive definite"):
        rbf.fit_ridge(network_of(X, basis="cubic"), X, Y, alpha=0.1, penalty="kernel", solver="cg")


def test_select_scores_every_candidate_without_room_for_the_matrix(little_memory):
    chosen = rbf.select(X, Y, n_centers="all", gamma=[0.5, 50.0], alpha=[0.1, 100.0], penalty="kernel")
    assert (chosen.solver, chosen.gamma, chosen.alpha, len(chosen.scores)) == ("cg", 0.5, 0.1, 4)
    assert 0.2**2 * 0.8 < chosen.best.mse < 0.2**2 * 2.5
    assert (chosen.network.predict(X) - TRUTH).square().mean() < 0.12**2


def test_the_recipe_says_which_solver_ran(little_memory):
    def solver(**settings):
        return recipe.fit(X, Y[:, 0], recipe.Settings(gamma=0.5, **settings)).solver

    assert [solver(n_centers="all", alpha=1.0), solver(n_centers=16), solver(method="vote")] == ["cg", "direct", None]
    with pytest.raises(InputError, match="256 centres, or --method ridge"):
        solver(method="hybrid", n_centers="all")


def test_estimators_take_all_rows_without_room_for_the_matrix(little_memory):
    x, truth = array(X), array(TRUTH[:, 0])
    regressor = RBFRegressor("all", penalty="kernel", random_state=0).fit(x, array(Y[:, 0]))
    classifier = RBFClassifier("all", gamma=0.5, alpha=1.0, random_state=0).fit(x, truth > 5)
    assert (regressor.solver_, regressor.score(x, truth) > 0.97) == ("cg", True)
    assert (classifier.solver_, classifier.score(x, truth > 5) > 0.93) == ("cg", True)
