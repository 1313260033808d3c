import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

import rbf_torch as rbf


def sheets(n_rows=600, seed=0):
    """Three classes, each spread over a plane of its own in five dimensions."""
    planes = np.random.default_rng(0).normal(size=(3, 3, 5))
    random, y = np.random.default_rng(seed), np.arange(n_rows) % 3
    x = 4 * planes[y, 0] + np.einsum("nk,nkd->nd", random.normal(size=(n_rows, 2)), planes[y, 1:])
    return torch.tensor(x + 0.05 * random.normal(size=x.shape)), torch.tensor(y)


def fit(*arguments, **options):
    return rbf.fit_ellipsoids(*arguments, generator=torch.Generator().manual_seed(0), **options)


@pytest.mark.parametrize("projection", [None, 3])
def test_units_are_gaussians_of_the_mahalanobis_distance_to_their_rows(projection):
    (x, y), queries = sheets(), sheets(30, 1)[0]
    layer = fit(x, y, 2, shrinkage=0.1, projection=projection).layer
    directions = np.eye(5) if projection is None else np.linalg.svd((x - x.mean(0)).numpy())[2][:projection]
    mu, covariances = layer.mu.detach().numpy(), []
    for label, centers in enumerate(mu.reshape(3, 2, 5)):
        rows = x[y == label].numpy()
        nearest = cdist(rows, centers).argmin(1)
        gaps = (rows - centers[nearest]) @ directions.T
        for own in (gaps[nearest == 0], gaps[nearest == 1]):
            covariances.append((own.T @ own + 20 * gaps.T @ gaps / len(gaps)) / (len(own) + 20))
    added = 0.1 * np.mean([np.diag(covariance) for covariance in covariances]) * np.eye(len(directions))
    r2 = [
        cdist(queries.numpy() @ directions.T, [directions @ center], "mahalanobis", VI=np.linalg.inv(own + added)) ** 2
        for center, own in zip(mu, covariances, strict=True)
    ]
    z, r2 = layer(queries).detach().numpy(), np.hstack(r2)
    gammas = (-np.log(z) / r2)[z > 1e-100]
    np.testing.assert_allclose(gammas, gammas[0], rtol=1e-6 if projection is None else 0.02)
    assert 0.7 < layer(x).amax(1).median() < 0.9


def test_the_head_is_ridge_on_one_hot_targets():
    x, y = sheets()
    network = fit(x, y, 4, alpha=0.1)
    z = network.layer(x).detach()
    assert_close(network.predict(x), torch.tensor(Ridge(0.1).fit(z, np.eye(3)[y]).predict(z)))


def test_rows_just_off_their_class_are_noticed_where_round_units_miss_them(device):
    (x, y), (seen, labels) = sheets(), sheets(300, 1)
    strange = seen + 0.3 * torch.randn(seen.shape, generator=torch.Generator().manual_seed(0))
    x, seen, strange = (rows.float().to(device) for rows in (x, seen, strange))
    network = fit(x, y, 2, shrinkage=0.01)
    rows, is_seen = torch.cat([seen, strange]), np.arange(600) < 300
    assert (network.predict(seen).argmax(1).cpu() == labels).float().mean() > 0.98
    assert roc_auc_score(is_seen, network.layer(rows).amax(1).detach().cpu()) > 0.9
    assert roc_auc_score(is_seen, -cdist(rows.cpu(), network.layer.mu.detach().cpu()).min(1)) < 0.7


def test_small_and_missing_classes_get_what_their_rows_allow():
    x, y = sheets()
    y = torch.cat([torch.zeros(559), torch.full((40,), 2), torch.tensor([3])]).long()
    network = fit(x, y, alpha=1.0)
    assert network.beta.shape == (8 + 2 + 1, 4)
    assert_close(network.layer.mu[-1].detach(), x[-1])


@pytest.mark.parametrize("copies", [1, 50])
def test_one_distinct_row_for_each_class_gives_round_units(copies):
    x, y = sheets(3)
    network = fit(x.float().repeat(copies, 1), y.repeat(copies), alpha=1e-3)
    assert network.predict(x + 0.1).argmax(1).tolist() == [0, 1, 2]
    assert_close(network.layer.metric / network.layer.metric[0, 0, 0], torch.eye(5).expand(3, 5, 5))


def test_very_tight_classes_lose_nothing_to_float32():
    x, y = sheets()
    x = x[y] + 1e-3 * x
    single, double = fit(x.float(), y, 1, alpha=0.1), fit(x, y, 1, alpha=0.1)
    assert_close(single.predict(x).double(), double.predict(x), atol=1e-3, rtol=0)


def test_the_unit_of_x_and_a_constant_column_change_little():
    x, y = sheets()
    assert_close(fit(1000 * x + 7, y, 1).layer(1000 * x + 7), fit(x, y, 1).layer(x))
    x = torch.cat([x, torch.ones(len(x), 1)], 1)
    assert (fit(x, y).predict(x).argmax(1) == y).double().mean() > 0.98


def test_the_network_has_gradients_and_exports():
    x, y = sheets()
    network = fit(x, y, 2, projection=3)
    assert torch.autograd.gradcheck(network, x[:3].clone().requires_grad_())
    assert_close(torch.export.export(network, (x[:3],)).module()(x[:3]), network(x[:3]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"centers_per_class": 0}, "centers_per_class must be a whole number"),
        ({"shrinkage": 0}, "shrinkage must be a positive number"),
        ({"projection": True}, "number of directions"),
        ({"projection": 0}, "projection must be a whole number"),
        ({"alpha": "best"}, "alpha"),
        ({"x": torch.zeros(600, 1, 5)}, r"x must have shape \(rows, columns\)"),
        ({"x": torch.full((600, 5), torch.nan)}, "x"),
        ({"y": torch.zeros(600)}, "single class"),
        ({"y": torch.arange(600) % 3 - 1}, "Number them from 0"),
        ({"y": torch.linspace(0, 2, 600)}, "Number them from 0"),
        ({"y": torch.eye(3).repeat(200, 1)}, r"y.argmax\(1\)"),
        ({"y": torch.arange(6)}, "rows"),
        ({"x": torch.eye(2, 10**6), "y": torch.arange(2)}, "Pass projection=64"),
    ],
)
def test_bad_arguments_name_the_fix(change, message):
    x, y = sheets()
    with pytest.raises(rbf.InputError, match=message):
        rbf.fit_ellipsoids(**{"x": x, "y": y} | change)
