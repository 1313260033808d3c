import oracles
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from rbf_torch import ops
from rbf_torch.errors import InputError


def gaussians(x, mu, gamma, projection=None):
    return torch.exp(-oracles.squared_distances(x, mu, gamma, projection))


def assert_products_match(x, mu, gamma, projection=None, n_vectors=2):
    v, w = (torch.randn(len(rows), n_vectors).to(mu) for rows in (mu, x))
    z, tolerance = gaussians(x, mu, gamma, projection), 2e-5 if mu.dtype == torch.float32 else 1e-12
    product = ops.gaussian_product(x, mu, gamma, projection, v)
    transposed = ops.gaussian_transposed_product(x, mu, gamma, projection, w)
    assert_close(product, (z @ v.double()).to(mu.dtype), atol=tolerance, rtol=tolerance)
    assert_close(transposed, (z.T @ w.double()).to(mu.dtype), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("gamma_shape", [(1, 1), (150, 1), (1, 3), (150, 3)])
@pytest.mark.parametrize("rows", ["others", "the centres", "a copy of the centres"])
def test_products_match_the_formula(device, dtype, small_tiles, gamma_shape, rows):
    x, mu, gamma, projection = (
        torch.rand(shape, dtype=dtype, device=device) for shape in [(201, 3), (150, 3), gamma_shape, (3, 3)]
    )
    x, mu = 3 * x + 1000, 3 * mu + 1000
    assert_products_match({"others": x, "the centres": mu}.get(rows, mu.clone()), mu, gamma, projection)


@pytest.mark.parametrize(
    ("n_rows", "n_centers", "n_vectors"), [(0, 5, 1), (5, 0, 1), (5, 4, 0), (1, 1, 1), (2, 4000, 1), (4000, 2, 9)]
)
def test_products_of_empty_and_lopsided_shapes(device, n_rows, n_centers, n_vectors):
    x, mu = torch.randn(n_rows, 2, device=device), torch.randn(n_centers, 2, device=device)
    assert_products_match(x, mu, mu.new_ones(1, 1), n_vectors=n_vectors)


def test_products_on_amd_processors(monkeypatch):
    monkeypatch.setattr("rbf_torch.ops._linalg._ONEDNN_IS_FASTER", True)
    mu, gamma = torch.randn(800, 30), torch.full((1, 1), 0.05)
    assert_products_match(torch.randn(520, 30), mu, gamma)
    assert_products_match(mu, mu, gamma)


def test_blocks_are_summed_in_float64(device, small_tiles):
    x, mu, gamma = (
        torch.zeros(64, 1, device=device),
        torch.zeros(192, 1, device=device),
        torch.ones(1, 1, device=device),
    )
    v = mu.new_zeros(192, 1, dtype=torch.float64)
    v[::64, 0] = v.new_tensor([2**40, 1, -(2**40)])
    expected = v.new_ones(64, 1)
    assert_close(ops.gaussian_product(x, mu, gamma, None, v), expected)
    assert_close(ops.gaussian_transposed_product(mu, x, gamma, None, v), expected)


def test_products_ignore_autocast_and_autograd(device):
    mu = torch.randn(9, 3, device=device, requires_grad=True)
    with torch.autocast(device.type, torch.bfloat16):
        assert_products_match(torch.randn(7, 3, device=device), mu, mu.new_ones(1, 1))
    assert not ops.gaussian_product(mu, mu, mu.new_ones(1, 1), None, mu).requires_grad


def test_no_tensor_is_larger_than_a_block(small_tiles):
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    x, mu, gamma, v = torch.randn(320, 2), torch.randn(320, 2), torch.ones(1, 1), torch.randn(320, 1)
    with Sizes():
        ops.gaussian_product(x, mu, gamma, None, v)
        ops.gaussian_product(mu, mu, gamma, None, v)
        ops.gaussian_transposed_product(x, mu, gamma, None, v)
    assert max(sizes) == 64 * 64


def test_vectors_of_the_wrong_shape_are_refused():
    x, mu, gamma = torch.randn(5, 2), torch.randn(3, 2), torch.ones(1, 1)
    with pytest.raises(InputError, match=r"v must have shape \(3, k\)"):
        ops.gaussian_product(x, mu, gamma, None, torch.ones(3))
    with pytest.raises(InputError, match=r"w must have shape \(5, k\)"):
        ops.gaussian_transposed_product(x, mu, gamma, None, torch.ones(3, 1))
