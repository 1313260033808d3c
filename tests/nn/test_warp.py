import numpy as np
import pytest
import torch
from oracles import array
from torch.testing import assert_close

from rbf_torch import ColumnWarp


def awkward_columns(device):
    """Skewed, mostly zero, of two values, and constant."""
    x = torch.randn(500, 4, dtype=torch.float64)
    return torch.stack([(2 * x[:, 0]).exp(), (x[:, 1] - 1).relu(), (x[:, 2] > 1).double(), 0 * x[:, 3] + 7], 1).to(
        device
    )


def test_it_is_linear_interpolation_of_its_rises(device, small_tiles):
    x = awkward_columns(device)
    warp = ColumnWarp(4, 8, device=device, dtype=x.dtype).initialize(x)
    torch.nn.init.normal_(warp.log_rises)
    new = 3 * torch.randn(200, 4, dtype=x.dtype)
    warped = warp.transform(new)
    for column in range(4):
        knots = np.unique(array(warp.knots[column]))
        heights = np.cumsum([0, *np.exp(array(warp.log_rises[column]))[: len(knots) - 1]])
        mean = np.interp(array(x[:, column]), knots, heights).mean()
        assert array(warped[:, column]) == pytest.approx(np.interp(array(new[:, column]), knots, heights) - mean)


def test_it_starts_with_each_columns_variance_and_order(device):
    x = awkward_columns(device)
    warped = ColumnWarp(4, device=device, dtype=x.dtype).initialize(x).transform(x)
    assert_close(warped.std(0), x.std(0))
    assert torch.equal(warped.argsort(dim=0, stable=True), x.argsort(dim=0, stable=True))
    assert_close(warped[:, 2], x[:, 2] - x[:, 2].mean())


def test_gradients_match_finite_differences(device):
    x = awkward_columns(device)[:40]
    warp = ColumnWarp(4, 4, device=device, dtype=x.dtype).initialize(x)
    assert torch.autograd.gradcheck(
        lambda log_rises: torch.func.functional_call(warp, {"log_rises": log_rises}, x), warp.log_rises
    )
