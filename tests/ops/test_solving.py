"""The primitives under conjugate gradients."""

import numpy as np
import oracles
import pytest
import torch
from oracles import array

from rbf_torch import ops


@pytest.mark.parametrize("in_base_e", [False, True])
@pytest.mark.parametrize(("n_rows", "n_columns"), [(1, 1), (700, 3), (600, 70)])
def test_the_normal_product_is_that_of_the_whole_matrix(device, dtype, monkeypatch, in_base_e, n_rows, n_columns):
    monkeypatch.setattr("rbf_torch.ops._blocks._EXP_IS_FASTER", in_base_e)
    monkeypatch.setattr("rbf_torch.ops._devices._CORE_ELEMENTS", 1)
    shapes = (n_rows, n_columns), (130, n_columns), (130, 2), (2,), (n_rows,)
    x, mu, v, offset, weights = (torch.rand(shape, dtype=dtype, device=device) for shape in shapes)
    sums, totals = ops.gaussian_normal_product(x, mu, x.new_full((1, 1), 0.3), None, v, offset, weights)
    z = np.exp(-array(oracles.squared_distances(x, mu, 0.3)))
    terms = array(weights)[:, None] * (z @ array(v) - array(offset))
    np.testing.assert_allclose(array(sums), z.T @ terms, rtol=100 * torch.finfo(dtype).eps)
    np.testing.assert_allclose(array(totals), terms.sum(0), rtol=100 * torch.finfo(dtype).eps)


def test_a_cholesky_factor_in_place_solves_the_system(device):
    root, rows = (torch.randn(n, 600, dtype=torch.float64, device=device) for n in (700, 2))
    matrix = root.mT @ root
    expected = np.linalg.solve(array(matrix), array(rows).T).T
    assert ops.cholesky_(matrix)
    np.testing.assert_allclose(array(ops.cholesky_solved(matrix, rows)), expected, atol=1e-12)


@pytest.mark.parametrize("place", [0, 300, 599])
def test_an_indefinite_matrix_has_no_factor(device, place):
    matrix = torch.eye(600, device=device)
    matrix[place, place] = -1
    assert not ops.cholesky_(matrix)
