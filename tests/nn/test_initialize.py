import copy

import pytest
import torch
from oracles import activations, array, seeded
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import rbf_torch as rbf
from rbf_torch import InputError, RBFLayer, RBFWarning


def assert_set_from(layer, rows, tolerance=1e-4):
    """At the end of k-means each centre is the mean of its rows, so a single one is the mean of all."""
    rows = array(rows).reshape(-1, layer.in_features)
    assert layer.gamma.item() == pytest.approx(1 / rows.var(0).sum(), rel=tolerance)
    if layer.n_centers == 1:
        assert array(layer.mu)[0] == pytest.approx(rows.mean(0), abs=tolerance)


def assert_untouched(model, before):
    assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [part.training for part in model.modules()] == [part.training for part in before.modules()]
    assert not any(part._forward_pre_hooks for part in model.modules())


class Wired(nn.Module):
    def __init__(self, wiring, **parts):
        super().__init__()
        self.wiring, self.parts = wiring, nn.ModuleDict(parts)

    def forward(self, *arguments):
        return self.wiring(*arguments, **self.parts)


def test_layers_are_set_in_the_order_of_their_calls(device):
    late, early = RBFLayer(6, 2), RBFLayer(3, 6)
    model = Wired(lambda x, scale, late, early: late(x=early(scale * x)), late=late, early=early).to(device)
    x, mu = 10 + torch.randn(40, 5, 3, device=device), early.mu
    assert rbf.initialize(model, (x, 2), centers="random") is model
    assert early.mu is mu
    assert (mu[:, None] == 2 * x.view(-1, 3)).all(-1).any(-1).all()
    assert_set_from(early, 2 * x)
    assert_set_from(late, activations(early, 2 * x))


@pytest.mark.parametrize("training", [True, False])
def test_activations_are_those_of_the_present_mode_and_statistics_stay(device, training):
    front = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout().eval(), nn.ELU()).to(device)
    front[0].train(training)
    model, before = nn.Sequential(front, RBFLayer(3, 1, device=device)), copy.deepcopy(front)
    x, running_mean = 5 + 3 * torch.randn(200, 3, device=device), front[0].running_mean
    rbf.initialize(model, x)
    normalised = (x - x.mean(0)) / x.std(0, correction=0) if training else x
    assert_set_from(model[1], nn.functional.elu(normalised))
    assert_untouched(front, before)
    assert front[0].running_mean is running_mean


def test_a_lazy_batch_norm_starts_training_without_statistics():
    model = rbf.initialize(nn.Sequential(nn.LazyBatchNorm1d(), RBFLayer(3, 2)), 5 + torch.randn(50, 3))
    assert_untouched(model[0], nn.BatchNorm1d(3))


def test_an_error_names_the_layer_and_leaves_the_whole_model(device):
    model = nn.Sequential(nn.BatchNorm1d(3), RBFLayer(3, 4), nn.Dropout().eval(), RBFLayer(4, 50)).to(device)
    before = copy.deepcopy(model)
    with pytest.raises(InputError, match="Layer '3'.*only 20 distinct rows"):
        rbf.initialize(model, torch.randn(20, 3, device=device))
    assert_untouched(model, before)


def test_a_layer_that_is_called_twice_is_set_from_its_first_call():
    layer, last, x = RBFLayer(3, 3), RBFLayer(3, 1), 10 * torch.randn(50, 3)
    rbf.initialize(nn.Sequential(layer, layer, last), x)
    assert_set_from(layer, x)
    assert_set_from(last, activations(layer, activations(layer, x)))


def test_a_layer_that_is_never_reached_is_named_and_left():
    model = Wired(lambda x, idle, used: (idle(x[:0]), used(x)), idle=RBFLayer(3, 2), used=RBFLayer(3, 1))
    before, x = copy.deepcopy(model.parts.idle), torch.randn(50, 3)
    with pytest.warns(RBFWarning, match="never reached.*'parts.idle'"):
        rbf.initialize(model, x)
    assert_untouched(model.parts.idle, before)
    assert_set_from(model.parts.used, x)


def test_a_model_of_its_training_rows_is_left():
    model = rbf.uniform_vote(torch.randn(9, 3), torch.randn(9), gamma=1.0)
    before = copy.deepcopy(model)
    with pytest.warns(RBFWarning, match="no RBFLayer to initialize"):
        rbf.initialize(model, torch.randn(50, 3))
    assert_untouched(model, before)


def test_many_sorted_rows_go_through_as_a_sample_in_batches(device):
    model = nn.Sequential(nn.BatchNorm1d(1), RBFLayer(1, 4), RBFLayer(4, 1)).to(device)
    x, sizes = torch.randn(300_000, 1).exp().sqrt().sort(0).values.to(device), []
    model[1].register_forward_hook(lambda layer, args, z: sizes.append(len(z)))
    rbf.initialize(model, x, generator=seeded())
    assert max(sizes) <= 4096
    assert sum(sizes) < 40_000
    assert_set_from(model[2], activations(model[1], (x - x.mean()) / x.std()), 0.03)


def test_rare_rows_are_found_when_there_are_no_others():
    x = torch.zeros(200_000, 1)
    x[:7, 0] = torch.arange(7.0)
    assert_close(rbf.initialize(RBFLayer(1, 7), x).mu.detach().sort(0).values, x[:7])


def test_token_ids_from_a_loader(device):
    model, tokens = nn.Sequential(nn.Embedding(20, 3), RBFLayer(3, 1)).to(device), torch.randint(20, (50, 4))
    rbf.initialize(model, DataLoader(TensorDataset(tokens, torch.zeros(50)), batch_size=16))
    assert_set_from(model[1], model[0].weight[tokens])


def test_an_array_is_left_alone_by_a_model_that_starts_in_place():
    model, x = nn.Sequential(nn.LeakyReLU(0.5, inplace=True), RBFLayer(3, 2), RBFLayer(2, 1)), torch.randn(50, 3)
    given = array(x)
    rbf.initialize(model, given)
    assert (given == array(x)).all()
    assert_set_from(model[2], activations(model[1], torch.maximum(x, x / 2)))


def test_a_generator_fixes_the_result_even_through_dropout(device):
    model, x = nn.Sequential(nn.Dropout(), RBFLayer(3, 5)).to(device), torch.randn(99, 3, device=device)
    first = rbf.initialize(copy.deepcopy(model), x, generator=seeded(), batch_size=40)
    torch.manual_seed(1)
    state = torch.get_rng_state()
    assert torch.equal(rbf.initialize(model, x, generator=seeded(), batch_size=40)[1].mu, first[1].mu)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_compiled_model_under_autocast():
    layer, x = RBFLayer(3, 1, projection=True), 100 + torch.randn(50, 3)
    model = torch.compile(nn.Sequential(layer), backend="eager", fullgraph=True)
    with torch.no_grad(), torch.autocast("cpu"):
        model(x)
        rbf.initialize(model, x)
    assert_set_from(layer, x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": torch.eye(3)}, "must be a torch.nn.Module"),
        ({"x": torch.zeros(0, 3)}, "no rows"),
        ({"x": torch.zeros(6, 2)}, "in_features=3"),
        ({"x": torch.full((5, 3), torch.nan)}, "Layer 'layer'.*NaN"),
        ({"x": iter([torch.eye(3)])}, "can be read once"),
        ({"centers": "kmean"}, "Did you mean 'kmeans'"),
        ({"centers": torch.eye(3)}, "3 rows but the layer has 2"),
        ({"batch_size": 0}, "batch_size must be"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        rbf.initialize(**({"model": rbf.RBFNetwork(RBFLayer(3, 2), 1), "x": torch.eye(3)} | arguments))
