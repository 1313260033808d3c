import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from torch.testing import assert_close

import rbf_torch as rbf
from rbf_torch import ops


def data(n_rows, noise=0.1):
    """Two columns matter, on unlike scales, and two do not."""
    x = torch.rand(n_rows, 4, dtype=torch.float64)
    y = (6 * x[:, 0]).sin() + 2 * x[:, 1] ** 2 + noise * torch.randn(n_rows, dtype=torch.float64)
    return x * torch.tensor([1e3, 1e-3, 1, 1]) + 5, 10 * y + 100


def kernel_of(model, a, b):
    (rough, smooth), sizes = (
        (scale.cpu().numpy() for scale in model.layer.kernel.scales),
        model.layer.kernel.sizes.cpu(),
    )
    r2, s2 = (cdist(a.numpy() * scale, b.numpy() * scale, "sqeuclidean") for scale in (rough, smooth))
    r, s = np.sqrt(r2 + 1e-4), np.sqrt(s2 + 1e-4)
    return sizes[0].item() * np.exp(-r) + sizes[1].item() * (1 + s + s**2 / 3) * np.exp(-s)


def test_it_is_the_posterior_mean_and_leave_one_out_is_refitting(device):
    (x, y), q = data(40), data(10)[0]
    model = rbf.fit_full(x.to(device), y.to(device))
    covariance = kernel_of(model, x, x) + np.eye(40) * (model.noise.item() / y.std(correction=0).item()) ** 2
    centred, mean = (y - y.mean()).numpy(), y.mean().item()
    expected = kernel_of(model, q, x) @ np.linalg.solve(covariance, centred) + mean
    assert model.predict(q).numpy() == pytest.approx(expected)
    for row in (0, 17, 39):
        rest = np.arange(40) != row
        expected = covariance[row, rest] @ np.linalg.solve(covariance[np.ix_(rest, rest)], centred[rest]) + mean
        assert model.leave_one_out[row].item() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_it_finds_the_noise_and_is_near_a_gaussian_process():
    (x, y), (q, truth) = data(150), data(500, 0)
    model, scaled = rbf.fit_full(x, y), lambda rows: (rows - x.mean(0)) / x.std(0)
    peer = GaussianProcessRegressor(ConstantKernel() * Matern([1.0] * 4, nu=2.5) + WhiteKernel(), normalize_y=True)
    assert model.noise.item() == pytest.approx(1, rel=0.25)
    assert (model(q) - truth).std() < 1.4 * np.std(peer.fit(scaled(x), y).predict(scaled(q)) - truth.numpy())


def test_no_noise_passes_through_the_rows():
    x, y = data(60)
    assert_close(rbf.fit_full(x, y, noise=0)(x), y, atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_outputs_have_the_shape_of_a_target_and_gradients(shape):
    x = torch.rand(20, 2)
    model = rbf.fit_full(x.numpy(), x[:, 0].view(-1, *[1] * len(shape)).expand(20, *shape))
    q = torch.full((5, 2), 0.5, requires_grad=True)
    outputs = model(q)
    assert (outputs.shape, outputs.dtype, model.leave_one_out.shape) == ((5, *shape), torch.float32, (20, *shape))
    outputs.mean().backward()
    assert_close(q.grad.sum(0), torch.tensor([1.0, 0]), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((torch.zeros(1, 2), [1.0]), "2 rows"), ((torch.eye(3), [1.0, 2]), "3"), ((torch.eye(2), [1.0, 2], -1), "noise")],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(rbf.InputError, match=message):
        rbf.fit_full(*arguments)


def test_the_diagonal_of_an_inverse_over_several_panels():
    rows = torch.randn(600, 700, dtype=torch.float64)
    factor = rows @ rows.mT
    expected = factor.inverse().diagonal()
    assert ops.cholesky_(factor)
    assert_close(ops.diagonal_of_inverse_(factor), expected)


def test_a_given_noise_is_that_of_every_output_in_any_mode():
    with torch.inference_mode():
        x = torch.linspace(0, 3, 30)[:, None]
        model = rbf.fit_full(x, torch.cat([x.sin(), 10 * x.sin()], 1), noise=0.1)
    assert model.noise.tolist() == pytest.approx([0.1, 0.1], rel=0.01)
