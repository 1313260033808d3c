"""A blend's `predict` on the CPU, against its `forward`, which tests/tables/test_blend.py holds to the formulas."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch.nn.utils import prune
from torch.testing import assert_close

import rbf_torch as rbf
from rbf_torch.nn.parts import FullUnits, JoinedLayer, JoinedNetwork, LinearUnits, SmoothUnits
from rbf_torch.tables import TableModel

STORED = Path(__file__).parents[1] / "tables" / "stored" / "format-4-blend.rbf"


@pytest.fixture
def network():
    return TableModel.load(STORED).network


@pytest.fixture
def x(network):
    """Centres of every part, and rows near them and far away."""
    centers = network.layer.mu[:: network.layer.n_centers // 70].double()
    moved = centers.clone()
    moved[:, 0] += torch.randn(len(moved)) * torch.logspace(-1, 3, len(moved))
    return torch.cat([centers, moved])


def part_of(network, kind):
    return next(part for part in network.layer.parts if part.kind == kind)


def assert_as_forward(network, x, atol=2e-3):
    expected = network(x).detach()
    assert_close(network.predict(x), expected, atol=atol, rtol=atol)
    assert_close(torch.cat([network.predict(row[None]) for row in x[::7]]), expected[::7], atol=atol, rtol=atol)


@pytest.mark.usefixtures("small_tiles")
def test_one_row_and_many_are_as_forward(network, x):
    assert_as_forward(network, x)
    assert_as_forward(network, x.float())
    assert_as_forward(network.double(), x, atol=1e-9)
    assert network.predict(x[:0]).shape == (0, 1)


def test_so_are_other_parts_recall_and_several_outputs(network, x, monkeypatch):
    monkeypatch.setattr("rbf_torch.nn.parts._full._MOST_NUMBERS_WITH_RAMPS", 0)  # as for a wide table
    columns, state = network.layer.columns, part_of(network, "full").state_dict()
    state |= {"recall": torch.rand(len(state["values"])), "kernel.sizes": state["kernel.sizes"][:2]}
    width = len(columns.numbers) + len(columns.flags)
    smooth = rbf.RBFLayer(width, 5, widths="center_feature").state_dict(prefix="layer.")
    parts = [
        part_of(network, "members"),
        part_of(network, "grown"),
        FullUnits(state),
        LinearUnits({"mean": torch.rand(width)}),
        SmoothUnits(smooth),
    ]
    assert_as_forward(JoinedNetwork(JoinedLayer(columns, parts), 3, bias=False).double(), x, atol=1e-6)


EDITS = {
    "in place": lambda network: part_of(network, "full").values.mul_(0.5),
    "data": lambda network: part_of(network, "members").mu.data.add_(0.5),
    "numpy": lambda network: part_of(network, "grown").shapes.numpy()[:, 2].fill(0.01),
    "new data": lambda network: setattr(network.head.weight, "data", network.head.weight.data / 2),
    "new buffer": lambda network: setattr(network.layer.columns, "spreads", network.layer.columns.spreads * 2),
    "new head": lambda network: setattr(network, "head", torch.nn.Linear(network.layer.n_centers, 1).double()),
    "state": lambda network: network.load_state_dict(
        {name: tensor / 2 for name, tensor in network.state_dict().items() if "kernel" in name}, strict=False
    ),
    "pruned": lambda network: prune.l1_unstructured(network.head, "weight", 0.99),
}


@pytest.mark.parametrize("edit", EDITS)
def test_nothing_goes_stale(network, x, edit):
    before = network.double().predict(x)
    EDITS[edit](network)
    assert (network(x) - before).abs().max() > 1e-3
    assert_as_forward(network, x, atol=1e-9)


def test_copies_hold_nothing_that_was_kept(network, x):
    before, names = len(pickle.dumps(network)), list(network.state_dict())
    expected = network.predict(x)
    assert (len(pickle.dumps(network)), list(network.state_dict())) == (before, names)
    copy.deepcopy(network).head.bias.data.add_(1)
    assert network.predict(x).equal(expected)


def test_the_caller_s_modes_change_nothing(network, x):
    expected = network(x).detach()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert_close(network.predict(x), expected, atol=2e-3, rtol=0)
    for rows in (x[:1], x):
        assert not network.predict(rows).is_inference()
        assert not network.predict(rows.clone().requires_grad_()).requires_grad


def test_it_works_under_function_transforms(network, x):
    expected = network(x).detach()
    assert_close(torch.vmap(network.predict)(x[:6].view(2, 3, -1)).flatten(0, 1), expected[:6], atol=2e-3, rtol=0)
    slope = torch.func.grad(lambda factor: factor * network.predict(x).mean())(torch.tensor(1.0))
    assert_close(slope, expected.mean(), atol=2e-3, rtol=0)
