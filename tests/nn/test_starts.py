"""Centres on a grid and within classes, and widths from their spacing."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

import rbf_torch as rbf


@pytest.mark.parametrize(
    ("sides", "counts"),
    [((1, 2), (4, 4)), ((1, 2), (4, 6)), ((3,), (7,)), ((2, 0, 1), (5, 1, 4)), ((1, 1, 1), (3, 3, 3))],
)
def test_a_grid_spans_the_columns(sides, counts):
    x = 5 + torch.cat([torch.rand(50, len(sides)), torch.tensor([[0], [1]]).expand(2, len(sides))]) * torch.tensor(
        sides
    )
    expected = np.meshgrid(*(np.linspace(5, 5 + side, n) for side, n in zip(sides, counts, strict=True)), indexing="ij")
    layer = rbf.RBFLayer(len(sides), int(np.prod(counts))).initialize(x, centers="grid")
    assert layer.mu.detach().numpy() == pytest.approx(np.stack(expected, -1).reshape(-1, len(sides)))


@pytest.mark.parametrize(("d", "m", "message"), [(2, 7, "such as 9"), (2, 62, "such as 64"), (40, 64, "kmeans")])
def test_an_uneven_grid_is_refused(d, m, message):
    with pytest.raises(rbf.InputError, match=message):
        rbf.RBFLayer(d, m).initialize(torch.randn(100, d), centers="grid")


def test_one_centre_for_each_class_is_its_mean():
    x, labels = torch.randn(300, 2), 10 * torch.randint(3, (300,)) - 5
    layer = rbf.RBFLayer(2, 3).initialize(x, labels=labels)
    assert_close(layer.mu, torch.stack([x[labels == label].mean(0) for label in (-5, 5, 15)]))


@pytest.mark.parametrize("centers", ["kmeans", "random"])
def test_classes_get_equal_shares_as_far_as_their_rows_go(centers):
    labels = torch.tensor([0] * 500 + [1] * 2 + [2] * 20)
    layer = rbf.RBFLayer(2, 11).initialize(torch.randn(522, 2) + 100 * labels[:, None], centers=centers, labels=labels)
    assert (layer.mu[:, 0] / 100).round().tolist() == [0] * 5 + [1] * 2 + [2] * 4


def test_an_images_label_serves_all_its_pixels():
    x = torch.randn(4, 3, 5, 5)
    layer = rbf.RBFLayer(3, 2, dim=1).initialize(x, labels=torch.tensor([1, 1, 0, 0]))
    assert_close(layer.mu, torch.stack([x[2:].mean((0, 2, 3)), x[:2].mean((0, 2, 3))]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": torch.zeros(9)}, "a class for each row"),
        ({"labels": torch.eye(10)}, "argmax"),
        ({"labels": torch.arange(10)}, "each needs a centre"),
        ({"labels": torch.zeros(10), "centers": "grid"}, "'kmeans' or 'random'"),
        ({"labels": torch.zeros(10), "x": [torch.randn(10, 2)]}, "one tensor"),
        ({"labels": torch.zeros(10), "x": torch.zeros(10, 2)}, "distinct rows"),
        ({"gamma": "nearest"}, "'spacing'"),
    ],
)
def test_bad_starts_are_refused(options, message):
    with pytest.raises(rbf.InputError, match=message):
        rbf.RBFLayer(2, 4).initialize(**{"x": torch.randn(10, 2), **options})


@pytest.mark.parametrize("widths", ["shared", "center", "feature", "center_feature", "full"])
@pytest.mark.parametrize("way", ["argument", "constructor", "batches", "model"])
def test_spacing_matches_a_k_d_tree(widths, way):
    x, mu = torch.randn(300, 2), torch.randn(20, 2)
    layer = rbf.RBFLayer(2, 20, widths=widths, gamma="spacing" if way == "constructor" else 3.0)
    options = {"centers": mu, "gamma": None if way == "constructor" else "spacing"}
    rbf.initialize(layer, x, **options) if way == "model" else layer.initialize(
        [x] if way == "batches" else x, **options
    )
    tree = KDTree(mu)
    r2 = np.square(tree.query(mu, 5)[0][:, 1:]).mean(1) + np.square(tree.query(x)[0]).mean()
    expected = 0.5 / (r2.mean() if widths in ("shared", "feature") else r2[:, None])
    assert layer.gamma.detach().numpy() == pytest.approx(np.broadcast_to(expected, layer.gamma.shape), rel=1e-4)


def test_spacing_resolves_detail_that_the_variance_blurs():
    x = torch.cartesian_prod(*[torch.linspace(-1, 1, 40)] * 2)
    y, errors = (12 * x[:, 0]).sin() * (9 * x[:, 1]).cos(), []
    for gamma in ("spacing", 1 / x.var(0).sum()):
        network = rbf.RBFNetwork(rbf.RBFLayer(2, 256).initialize(x, centers="grid", gamma=gamma), 1)
        rbf.fit_ridge(network, x, y, alpha=1e-4)
        errors.append((network.predict(x)[:, 0] - y).std())
    assert errors[0] < 0.03 < 0.3 < errors[1]


@pytest.mark.parametrize(("x", "m"), [(torch.randn(2000, 300), 3), (torch.randn(50, 2), 1), (torch.ones(5, 2), 1)])
def test_spacing_always_reaches_the_rows(x, m):
    assert rbf.RBFLayer(x.shape[1], m).initialize(x, gamma="spacing")(x).amax(1).median() > 0.3


def test_a_generator_fixes_the_whole_start():
    x = torch.randn(200, 6)
    first, second = (
        rbf.RBFLayer(6, 5, projection=3, widths="full", rank=1).initialize(
            x, generator=torch.Generator().manual_seed(1)
        )
        for _ in range(2)
    )
    assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
