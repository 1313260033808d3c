"""What RBFModule passes on to its layer."""

import copy

import pytest
import torch
from oracles import seeded
from torch.testing import assert_close

import rbf_torch as rbf
from rbf_torch.training import RBFModule, TensorBatches

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

X = torch.randn(200, 3, generator=seeded())
Y = (X[:, 0] + X[:, 1]).sin()
LAYOUTS = [{"projection": 2}, {"widths": "full"}, {"widths": "full", "rank": 1, "projection": 2}]


@pytest.mark.parametrize("n_centers", [8, "all"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_trains_reloads_and_goes_on_from_its_network(reloaded, layout, n_centers):
    module = RBFModule(3, 1, n_centers, **layout)
    loaded = reloaded(module, TensorBatches(X, Y, n_batches=40))
    expected = rbf.RBFLayer(
        3, 8 if n_centers == 8 else 200, **{"widths": "center_feature", "projection": True} | layout
    )
    assert [p.shape for p in loaded.network.layer.parameters()] == [p.shape for p in expected.parameters()]
    assert (loaded(X)[:, 0] - Y).std() < 0.5 * Y.std()
    assert_close(RBFModule.from_network(loaded.network)(X), module(X))


@pytest.mark.parametrize("freeze", [[], ["gamma"]])
def test_the_axes_are_frozen_with_the_widths(trainer, freeze):
    module = RBFModule(3, 1, 8, widths="full", freeze=freeze)
    module.initialize(X, Y)
    before = copy.deepcopy(module.network.layer)
    trainer(2).fit(module, TensorBatches(X, Y))
    for name in ("axes", "log_gamma"):
        assert torch.equal(getattr(module.network.layer, name), getattr(before, name)) == bool(freeze)


def test_a_grid_with_widths_from_its_spacing_is_the_layers_own():
    module = RBFModule(3, 1, 27, centers="grid", gamma="spacing")
    module.initialize(X, Y)
    layer = rbf.RBFLayer(3, 27, widths="center_feature", projection=True)
    assert_close(module.network.layer.state_dict(), layer.initialize(X, centers="grid", gamma="spacing").state_dict())


@pytest.mark.parametrize("members", [1, 2])
def test_each_member_starts_with_centres_in_each_class(trainer, members):
    y = (torch.arange(200) < 10).long()
    x, options = X + 20 * y[:, None], {"centers": "by_class", "freeze": ["mu"], "members": members}
    module = RBFModule(3, 2, 6, task="classification", **options)
    trainer(1).fit(module, TensorBatches(x, y))
    assert (module.network.layer.mu.mean(1) > 10).view(6, members).sum(0).tolist() == [3] * members


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"centers": "by_class"}, "task='classification'"),
        ({"centers": "class"}, "Did you mean 'by_class'"),
        ({"projection": "wide"}, "number of dimensions"),
        ({"rank": 2}, "widths='full'"),
        ({"widths": "full", "rank": "two"}, "whole number"),
        ({"gamma": "spaced"}, "'spacing'"),
    ],
)
def test_a_bad_option_names_its_fix(options, message):
    with pytest.raises(rbf.InputError, match=message):
        RBFModule(3, 1, 8, **options)


def test_weights_from_when_any_number_meant_a_square_projection_still_load():
    old, x = RBFModule(4, 1, 8, projection=True), torch.randn(20, 4)
    torch.nn.init.normal_(old.network.head.weight)
    state, module = old.state_dict(), RBFModule(4, 1, 8, projection=16)
    with pytest.raises(RuntimeError, match="size mismatch"):
        module.load_state_dict(state)
    state._metadata["network.layer"]["version"] = 1
    module.load_state_dict(state)
    assert torch.equal(module(x), old(x))
    assert module.hparams["projection"] is True


def test_a_subclass_keeps_its_own_rank():
    class OnOneRank(RBFModule):
        def __init__(self, rank=0):
            super().__init__(4, 1, 8)

    assert OnOneRank().network.layer.axes is None


def test_many_centres_in_the_plane_start_narrow():
    x, module = torch.rand(4000, 2), RBFModule(2, 1, 400, widths="shared")
    module.initialize(x, x[:, :1])
    assert module.network.layer.gamma.item() == pytest.approx(0.5 * 400, rel=0.4)  # centres lie about 1 / 20 apart
