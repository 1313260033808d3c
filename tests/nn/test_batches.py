import itertools

import numpy as np
import pytest
import torch
from oracles import activations, array, seeded
from sources import Changing, Source
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import rbf_torch as rbf
from rbf_torch import InputError, RBFLayer, RBFWarning

MEANS = 30.0 * torch.arange(8)[:, None].expand(8, 2)
SORTED = (MEANS[:, None] + torch.randn(8, 10_000, 2, generator=seeded())).view(-1, 2)


def assert_covers_the_sorted_rows(layer):
    assert_close(layer.mu.detach().cpu().sort(0).values, MEANS, atol=0.1, rtol=0)
    assert layer.gamma.item() == pytest.approx(1 / array(SORTED).var(0).sum(), rel=1e-5)


def test_a_layer_is_set_from_all_of_a_sorted_iterator(device):
    assert_covers_the_sorted_rows(RBFLayer(2, 8, device=device).initialize(iter(SORTED.split(1000))))


@pytest.mark.parametrize("options", [{}, {"centers": "random"}, {"centers": torch.eye(3)}, {"gamma": 2.0}])
def test_batches_set_a_layer_as_one_tensor_does(dtype, options, small_tiles):
    x, layers = 1000 + torch.randn(100, 4, 3, dtype=dtype), []
    for given in (x, Source(x, x, batch_size=7)):
        layers.append(RBFLayer(3, 3, projection=True, dtype=dtype))
        layers[-1].projection.data[0, 1] = 5
        layers[-1].initialize(given, generator=seeded(), **options)
    assert_close(*(layer.state_dict() for layer in layers))


def test_weights_in_batches_count_for_centres_and_widths(small_tiles):
    x, weights = torch.randn(300, 2), torch.rand(300) * (torch.arange(300) > 99)
    layer = RBFLayer(2, 1).initialize(Source(x, x, weights))
    assert array(layer.mu)[0] == pytest.approx(np.average(x, 0, weights), abs=1e-6)
    assert layer.gamma.item() == pytest.approx(1 / np.cov(x.T, aweights=weights, ddof=0).trace())


def test_equal_rows_in_batches_have_no_spread(small_tiles):
    assert RBFLayer(4, 1).initialize([torch.full((99, 4), 0.1)] * 3).gamma.item() == pytest.approx(1 / 4)


@pytest.mark.parametrize(
    "source",
    [
        Source(SORTED, SORTED, batch_size=2000),
        DataLoader(Source(SORTED, batch_size=2000), batch_size=None),
        DataLoader(SORTED.split(2000), batch_size=None),
        np.array_split(SORTED.numpy(), 40),
    ],
)
def test_a_model_is_set_from_all_of_a_sorted_source(source):
    model = rbf.initialize(nn.Sequential(nn.ReLU6(), RBFLayer(2, 1)), source)
    assert array(model[1].mu)[0] == pytest.approx(array(SORTED.clamp(0, 6)).mean(0), abs=0.05)
    model = rbf.initialize(nn.Sequential(RBFLayer(2, 8), RBFLayer(8, 2)), source)
    assert_covers_the_sorted_rows(model[0])
    assert model[1].gamma.item() == pytest.approx(1 / array(activations(model[0], SORTED)).var(0).sum(), rel=1e-4)


def test_a_loader_that_shuffles_is_read_only_as_far_as_needed():
    model, calls = nn.Sequential(nn.Identity(), RBFLayer(2, 8)), []
    model[0].register_forward_hook(lambda *_: calls.append(1))
    rbf.initialize(model, DataLoader(SORTED, 8192, shuffle=True))
    assert len(calls) == 4


def test_a_loader_with_no_end_is_left_with_a_warning(monkeypatch):
    class Endless(IterableDataset):
        def __iter__(self):
            return itertools.repeat(torch.eye(2))

    monkeypatch.setattr("rbf_torch.nn._initialize._ENDLESS", 100)
    with pytest.warns(RBFWarning, match="first 100 rows"):
        assert rbf.initialize(RBFLayer(2, 1), DataLoader(Endless(), batch_size=None)).mu.tolist() == [[0.5, 0.5]]


def test_a_source_that_is_empty_for_the_second_layer_is_refused():
    with pytest.raises(InputError, match="must start anew"):
        rbf.initialize(nn.Sequential(RBFLayer(3, 2), RBFLayer(2, 1)), Changing([torch.eye(3)], []))


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: rbf.RBFNetwork(RBFLayer(3, 5), 2),
        lambda x, y: rbf.RBFNetwork(rbf.SimilarityLayer(x[:5], "cosine"), 2),
        lambda x, y: rbf.interpolate(x, y, gamma=1.0),
        lambda x, y: rbf.uniform_vote(x, y, gamma=1.0),
        lambda x, y: rbf.nearest_neighbors(x, y, k=3),
    ],
)
def test_predictions_of_batches_are_those_of_their_rows(build):
    x, y = torch.randn(50, 3), torch.randn(50)
    network = build(x[:20], y[:20])
    expected = network(x).detach()
    for batches in (iter(x.split(16)), [x[:0], x.numpy()], Source(x, y, y), DataLoader(TensorDataset(x, y), 7)):
        assert_close(network.predict(batches), expected)
    assert_close(network.predict(x.tolist()).float(), expected)
    assert network.predict(Source(x[:0]) if isinstance(network.layer, RBFLayer) else DataLoader([])).shape == (
        0,
        *expected.shape[1:],
    )


def test_strings_are_predicted_singly_or_in_batches():
    network, words = rbf.RBFNetwork(rbf.SimilarityLayer(["cat", "gat"], "edit"), 1), ["a", "cart", "goat", "at", "c"]
    for given in (iter(words), [words[:4], words[4:]], DataLoader(words, 2), DataLoader([(w, 0) for w in words], 2)):
        assert_close(network.predict(given), network(words).detach())


def test_rows_are_not_taken_for_batches():
    with pytest.raises(InputError, match=r"shape \(rows, columns\), not \(3,\)"):
        rbf.RBFNetwork(RBFLayer(3, 5), 2).predict(iter(torch.eye(3)))
