"""Without a GPU, torch's `lazy` device stands in: it computes real values, and rejects most CPU tensors."""

import math

import oracles
import pytest
import torch
from mock_gpu import start_lazy_device
from oracles import seeded
from torch.testing import assert_close

import rbf_torch as rbf
from rbf_torch import ops, recipe
from rbf_torch.training import RBFModule


@pytest.fixture(scope="module")
def lazy():
    start_lazy_device()
    return torch.device("lazy")


def test_the_stand_in_rejects_a_cpu_tensor(lazy):
    with pytest.raises(RuntimeError):
        torch.ones(2, device=lazy) + torch.ones(2)


@pytest.mark.parametrize("widths", ["shared", "center", "feature", "center_feature"])
def test_layer(lazy, widths):
    x = torch.randn(30, 3)
    layer = rbf.RBFLayer(3, 4, widths=widths, projection=True, normalize=True, device=lazy)
    z = layer.initialize(x.to(lazy), centers="random")(x.to(lazy))
    z[:, 0].sum().backward()
    assert z.device.type == layer.mu.grad.device.type == "lazy"
    assert_close(z.cpu(), oracles.activations(layer.cpu(), x).float())


def test_gaussian_products(lazy, small_tiles):
    x, mu, gamma, v = torch.randn(70, 2), torch.randn(70, 2), torch.ones(1, 1), torch.randn(70, 2)
    z, square = (torch.exp(-oracles.squared_distances(rows, mu)).float() for rows in (x, mu))
    expected = z @ v, z.T @ v, square @ v
    x, mu, gamma, v = (tensor.to(lazy) for tensor in (x, mu, gamma, v))
    assert_close(ops.gaussian_product(x, mu, gamma, None, v).cpu(), expected[0])
    assert_close(ops.gaussian_transposed_product(x, mu, gamma, None, v).cpu(), expected[1])
    assert_close(ops.gaussian_product(mu, mu, gamma, None, v).cpu(), expected[2])


@pytest.mark.parametrize(
    ("init", "distance"), [("k-means++", "euclidean"), ("random", "cosine"), ("uniform", "euclidean")]
)
def test_kmeans(lazy, init, distance):
    x, weights = torch.randn(2, 40, 3, dtype=torch.float64), torch.rand(2, 40)
    options = {
        "init": init,
        "distance": distance,
        "n_init": 2,
        "max_iter": 2,
        "merge_rounds": 1,
        "sample_weight": weights,
    }
    result = rbf.kmeans(x.to(lazy), 6, generator=seeded(), **options)
    assert result.centers.device.type == result.labels.device.type == "lazy"
    assert_close(result.centers.cpu(), rbf.kmeans(x, 6, generator=seeded(), **options).centers)


@pytest.mark.parametrize("cv", ["loo", "gcv"])
@pytest.mark.parametrize("data_device", ["cpu", "lazy"])
def test_ridge(lazy, cv, data_device):
    x, weights = torch.randn(60, 2), torch.rand(60)
    y = x[:, :1].sin() + 0.3 * torch.randn(60, 1)
    network = rbf.RBFNetwork(rbf.RBFLayer.from_centers(x[:8].to(lazy)), 1)
    alpha = rbf.fit_ridge(network, x.to(data_device), y.to(data_device), sample_weight=weights, cv=cv).alpha
    predictions = network.predict(x.to(data_device))
    z = oracles.array(oracles.activations(network.cpu().layer, x))
    beta, bias = oracles.ridge(z, oracles.array(y), alpha, oracles.array(weights))
    assert oracles.array(predictions) == pytest.approx(z @ beta + bias, abs=1e-4)


@pytest.mark.parametrize("n_classes", [None, 2])
@pytest.mark.parametrize("leave_one_out_rows", [0, 100])
def test_recipe(lazy, n_classes, leave_one_out_rows, monkeypatch):
    monkeypatch.setattr("rbf_torch.fitting._select._LEAVE_ONE_OUT_ROWS", leave_one_out_rows)
    x = torch.randn(50, 2)
    y = (x[:, 0] > 0).long() if n_classes else x[:, 0].sin()
    there, here = (
        recipe.fit(x, y, recipe.Settings(n_centers=3, gamma=0.5, device=name), n_classes=n_classes)
        for name in ("lazy", "cpu")
    )
    assert there.network.beta.device.type == "lazy"
    assert_close(there.network.predict(x), here.network.predict(x))


@pytest.mark.parametrize("criterion", ["error", "evidence"])
def test_warp_and_refine(lazy, criterion):
    x = torch.randn(40, 2, dtype=torch.float64)

    def predictions(device):
        warped = rbf.ColumnWarp(2, 4, device=device, dtype=x.dtype).initialize(x).transform(x)
        network = rbf.RBFNetwork(rbf.RBFLayer.from_centers(warped[:4].to(device), widths="feature"), 1)
        rbf.refine(network, warped, x[:, 0].sin(), alpha=0.1, max_iter=2, criterion=criterion)
        return network.predict(warped)

    assert_close(predictions(lazy), predictions("cpu"))


def test_training_step(lazy):
    x, labels = torch.randn(40, 2), torch.arange(40) % 2
    module = RBFModule(2, 2, 4, task="classification", warp=4).to(lazy)
    module.initialize(x, labels)
    loss = module.training_step((x.to(lazy), labels.to(lazy), torch.ones(40, device=lazy)))
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2))
    assert {parameter.grad.device.type for parameter in module.parameters()} == {"lazy"}


@pytest.mark.parametrize(
    "make",
    [
        lambda x, y: rbf.uniform_vote(x, y),
        lambda x, y: rbf.nearest_neighbors(x, y, k=2, gamma=1.0),
        lambda x, y: rbf.interpolate(x, y, basis="cubic"),
        lambda x, y: rbf.select(x, y, n_centers="all", gamma=1.0, basis="matern32", penalty="kernel").network,
        lambda x, y: rbf.select(x, y, n_centers="all", similarity="cosine", penalty="kernel", alpha=0.1).network,
    ],
    ids=["vote", "neighbours", "interpolation", "kernel penalty", "kernel ridge"],
)
def test_family(lazy, make):
    x, y = torch.randn(40, 2, dtype=torch.float64), torch.randn(40, 1, dtype=torch.float64)
    assert_close(make(x.to(lazy), y.to(lazy)).predict(x + 0.1), make(x, y).predict(x + 0.1))


def test_logistic_head_on_medoids(lazy):
    x = torch.randn(30, 2, dtype=torch.float64)

    def logits(x):
        medoids = rbf.kmedoids(x, 3, lambda a, b: (a[:, None] - b).abs().sum(-1), generator=seeded())
        network = rbf.RBFNetwork(rbf.SimilarityLayer(medoids.prototypes, "neuron"), 2)
        rbf.fit_logistic(network, x, x[:, 0] > 0, tol=0.05)
        return network.predict(x).cpu()

    assert_close(logits(x.to(lazy)), logits(x))
