import pytest
import torch
from torch.testing import assert_close

import rbf_torch as rbf


def test_it_is_the_formula_for_any_leading_shape(device, dtype):
    layer, x = rbf.ColumnRBF(3, 5, 2, device=device, dtype=dtype), torch.randn(4, 6, 3, device=device, dtype=dtype)
    bumps = torch.exp(-((x[..., None].double() - torch.arange(-2.0, 3.0, device=device)) ** 2))
    expected = torch.einsum("...jb,jkb->...jk", bumps, layer.weight.double()).flatten(-2)
    assert_close(layer(x), expected.to(dtype))
    assert (layer(x[0, 0]).shape, layer(x[:0]).shape) == ((6,), (0, 6, 6))


def test_first_and_second_derivatives():
    layer, x = rbf.ColumnRBF(2, 4, 2, dtype=torch.float64), torch.randn(3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(layer, x)
    assert torch.autograd.gradgradcheck(layer, x)


def test_initialize_spans_each_column_and_survives_a_constant_one():
    x = torch.stack([torch.linspace(100, 400, 50), torch.full((50,), 7.0)], 1)
    layer = rbf.ColumnRBF(2, 4).initialize(x)
    assert_close(layer.mu[0], torch.tensor([100.0, 200, 300, 400]))
    assert layer(x).isfinite().all()


def test_it_learns_a_step():
    x = torch.linspace(-2, 2, 200)[:, None]
    y, layer = (x > 0.3).float(), rbf.ColumnRBF(1, 40)
    optimizer = torch.optim.Adam(layer.parameters(), 0.1)
    for _ in range(150):
        optimizer.zero_grad()
        (layer(x) - y).square().mean().backward()
        optimizer.step()
    assert (layer(x) - y).abs().mean() < 0.03


def test_bad_sizes_are_refused():
    with pytest.raises(rbf.InputError, match="n_bumps"):
        rbf.ColumnRBF(3, 0, 1)
    with pytest.raises(rbf.InputError, match="in_features=3"):
        rbf.ColumnRBF(3)(torch.zeros(5, 4))
