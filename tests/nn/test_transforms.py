"""Networks with a channel dimension, and those that hold every row, under torch.func."""

import pytest
import torch
from torch.func import jacfwd, jacrev, vmap
from torch.testing import assert_close

import rbf_torch as rbf

X = torch.rand(30, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
Y = X[:, 0].sin() * X[:, 1]
MODELS = {
    "interpolant": lambda: rbf.interpolate(X, Y, gamma=8.0),
    "spline": lambda: rbf.interpolate(X, Y, basis="thin_plate_spline"),
    "vote": lambda: rbf.uniform_vote(X, Y, gamma=8.0),
    "neighbours": lambda: rbf.nearest_neighbors(X, Y, k=3),
    "weighted neighbours": lambda: rbf.nearest_neighbors(X, Y, k=3, gamma=8.0),
    "full": lambda: rbf.fit_full(X, Y, noise=0.01),
}


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize("name", MODELS)
def test_models_of_every_row_work_under_vmap_and_jacrev(name):
    model, queries = MODELS[name](), torch.rand(6, 2, dtype=torch.float64)
    assert_close(vmap(model)(queries), model(queries))
    assert_close(vmap(model, 1)(queries.view(2, 3, 2)), model(queries).view(2, 3).T)
    steps = 1e-5 * torch.eye(2, dtype=torch.float64)
    slopes = (model(queries[:, None] + steps) - model(queries[:, None] - steps)) / 2e-5
    assert_close(vmap(jacrev(model))(queries), slopes, atol=1e-5, rtol=1e-4)
    assert_close(jacfwd(model)(queries[0]), slopes[0], atol=1e-5, rtol=1e-4)


def test_a_network_on_channels_is_that_of_each_pixel():
    network, images = rbf.RBFNetwork(rbf.RBFLayer(3, 5, dim=1), 2), torch.randn(4, 3, 5, 5)
    layer, pixels = network.layer, images.movedim(1, -1)
    z = torch.exp(-layer.gamma[0] * (pixels[..., None, :] - layer.mu).square().sum(-1))
    expected = (z @ network.beta + network.head.bias).movedim(-1, 1)
    assert_close(network(images), expected)
    assert_close(network.predict(images), expected)
    with pytest.raises(rbf.InputError, match="-1 or 1"):
        rbf.RBFNetwork(rbf.RBFLayer(3, 5, dim=2), 2)
