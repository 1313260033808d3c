import copy

import numpy as np
import oracles
import pytest
import torch
from oracles import array
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeCV
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from rbf_torch import InputError, RBFLayer, RBFNetwork, fit_ridge

SOURCES = {
    "tensors": lambda x, y, weights: {"x": x, "y": y, "sample_weight": weights},
    "loader": lambda *tensors: {"x": DataLoader(TensorDataset(*tensors), batch_size=64, shuffle=True)},
    "iterator": lambda *tensors: {"x": iter(DataLoader(TensorDataset(*tensors), batch_size=64))},
}


def problem(kind="images", device="cpu"):
    """A backbone in mixed modes, a network, rows on the CPU, and their activations with the backbone evaluating."""
    if kind == "images":
        front, x = nn.Conv2d(1, 4, 3), torch.randn(300, 1, 3, 3, dtype=torch.float64)
    else:
        front, x = nn.Embedding(30, 2), torch.randint(30, (300, 2))
    backbone = nn.Sequential(front, nn.Flatten().eval(), nn.BatchNorm1d(4), nn.Dropout()).double()
    network = RBFNetwork(RBFLayer(4, 10, dtype=torch.float64), 3)
    z = array(oracles.activations(network.layer, copy.deepcopy(backbone).eval()(x)))
    return backbone.to(device), network.to(device), x, z


def assert_untouched(backbone, before):
    assert_close(backbone.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [part.training for part in backbone.modules()] == [part.training for part in before.modules()]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("kind", ["images", "tokens"])
def test_class_numbers_behind_a_backbone_match_scikit_learn(device, kind, source):
    backbone, network, x, z = problem(kind, device)
    labels, weights, before = torch.randint(3, (300,)), torch.rand(300), copy.deepcopy(backbone)
    fit_ridge(network, **SOURCES[source](x, labels, weights), alpha=0.1, backbone=backbone)
    expected = Ridge(0.1).fit(z, np.eye(3)[labels], array(weights))
    np.testing.assert_allclose(array(network.beta), expected.coef_.T, atol=1e-7)
    np.testing.assert_allclose(array(network.head.bias), expected.intercept_, atol=1e-7)
    assert_untouched(backbone, before)


@pytest.mark.parametrize(("most_kept", "passes"), [(1200, 1), (1199, 2)])
def test_leave_one_out_runs_the_backbone_again_only_for_many_features(monkeypatch, most_kept, passes):
    monkeypatch.setattr("rbf_torch.fitting._inputs._MOST_KEPT_FEATURES", most_kept)
    backbone, network, x, z = problem()
    y, alphas, sizes = torch.randn(300, 3).double(), [0.01, 1.0], []
    backbone.register_forward_hook(lambda module, args, features: sizes.append(len(features)))
    fit = fit_ridge(network, x, y, alpha=alphas, backbone=backbone)
    expected = RidgeCV(alphas, store_cv_results=True).fit(z, array(y)).cv_results_.mean((0, 1))
    assert fit.errors.tolist() == pytest.approx(expected)
    assert sizes == [256, 44] * passes


def test_kernel_ridge_on_a_backbones_features():
    backbone, _, x, _ = problem()
    features, y = backbone.eval()(x).detach(), torch.randn(300, 1).double()
    network = RBFNetwork(RBFLayer.from_centers(features), 1, bias=False)
    fit_ridge(network, x, y, alpha=0.1, penalty="kernel", backbone=backbone)
    expected = KernelRidge(0.1, kernel="rbf", gamma=1.0).fit(array(features), array(y)).predict(array(features))
    np.testing.assert_allclose(array(network.predict(features)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda backbone, network: {"y": torch.full((300,), 3)}, "y holds 3.*0 to 2"),
        (lambda backbone, network: {"y": torch.zeros(301, 3)}, "x has 300 rows but y has 301"),
        (lambda backbone, network: {"backbone": backbone[:1]}, r"backbone's output must have shape \(rows, 4\)"),
        (lambda backbone, network: {"backbone": backbone.forward}, "must be a torch.nn.Module"),
        (lambda backbone, network: {"backbone": nn.Sequential(backbone, network)}, "only the part in front"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(arguments, message):
    backbone, network, x, _ = problem()
    model = nn.Sequential(backbone, network)
    before = copy.deepcopy(model)
    with pytest.raises(InputError, match=message):
        fit_ridge(network, x, **({"y": torch.zeros(300, 3), "backbone": backbone} | arguments(backbone, network)))
    assert_untouched(model, before)
