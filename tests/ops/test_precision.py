"""Distances and heads under each of torch's ways to round the factors of a float32 product."""

import copy
from contextlib import contextmanager

import mock_gpu
import oracles
import pytest
import torch
from oracles import seeded
from rounding import SETTINGS, Rounding, lowered
from torch import func
from torch.nn.utils import prune
from torch.testing import assert_close

import rbf_torch as rbf
from rbf_torch import ops

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

# Each setting on a device that obeys it.
CASES = [("high", "cpu"), ("medium", "cpu"), ("all bf16", "cpu")]
CASES += [(setting, "gpu") for setting in ("high", "medium", "allow_tf32", "cuda tf32", "all tf32")]


@contextmanager
def rounded(setting, place):
    with lowered(setting), mock_gpu.gpu() as gpu, Rounding():
        yield gpu.device if place == "gpu" else torch.device("cpu")


def narrow_network(**options):
    """Units far from their mean, with rows beside them. TF32 would move an activation by a tenth."""
    mu = 6 * torch.randn(20, 3)
    network = rbf.RBFNetwork(rbf.RBFLayer.from_centers(mu, gamma=1.0, **options), 2)
    return network, mu.repeat(2, 1) + 0.5 * torch.randn(40, 3)


def formula(network, x):
    return oracles.activations(network.layer, x) @ network.beta.double() + network.head.bias


def values_and_gradients(forward, network, x):
    x = x.detach().requires_grad_()
    outputs = forward(x)
    gradients = torch.autograd.grad(outputs.sin().sum(), [x, network.layer.mu, network.head.weight])
    return [tensor.detach().cpu().double() for tensor in (outputs, *gradients)]


def assert_precise(ours, theirs):
    assert_close(ours[0], theirs[0], atol=3e-5, rtol=0)
    for own, other in zip(ours[1:], theirs[1:], strict=True):  # a GPU rounds the incoming gradient
        assert_close(own, other, atol=1e-3 * other.abs().max().item(), rtol=0)


@pytest.fixture(params=["in float64", "in pieces"])
def either_way(request, monkeypatch):
    """The GPU's way on the CPU, since the stand-in cannot be compiled."""
    if request.param == "in pieces":
        monkeypatch.setattr(ops._products, "_in_float64", ops._products._in_pieces)


@pytest.mark.parametrize(("setting", "place"), CASES)
def test_the_plain_product_is_rounded_and_ours_is_not(setting, place):
    a, b = torch.randn(2, 30, 30)
    with rounded(setting, place) as device:
        plain, ours = (multiply(a.to(device), b.to(device)).cpu() for multiply in (torch.matmul, ops.matmul))
    exact = a.double() @ b.double()
    assert (plain - exact).abs().max() > 1e-3
    assert (ours - exact).abs().max() < 1e-5


@pytest.mark.parametrize(
    "shapes", [[(3,), (3,)], [(3,), (3, 2)], [(2, 3), (3,)], [(4, 0, 3), (3, 2)], [(2, 3), (4, 3, 5)]]
)
def test_products_of_any_shape(either_way, shapes):
    a, b = map(torch.randn, shapes)
    with lowered("high"), Rounding():
        ours = ops.matmul(a, b)
    assert_close(ours, (a.double() @ b.double()).float())


@pytest.mark.parametrize(("setting", "place"), CASES)
@pytest.mark.parametrize("is_summed", [False, True])
def test_a_network_forwards_and_backwards(setting, place, is_summed):
    network, x = narrow_network(projection=True)
    expected = values_and_gradients(lambda x: formula(network, x), network, x)
    with rounded(setting, place) as device:
        layer, head = network.to(device).layer, network.head
        forward = (lambda x: layer.weighted_sum(x, head.weight) + head.bias) if is_summed else network
        ours = values_and_gradients(forward, network, x.to(device))
    assert_precise(ours, expected)
    if place == "cpu" or is_summed:
        assert_close(ours[3], expected[3], atol=1e-4, rtol=0)


def test_a_head_of_large_terms_keeps_its_digits_and_its_hooks(either_way):
    network = rbf.RBFNetwork(rbf.RBFLayer.from_centers(torch.tensor([[0.0], [0.01], [0.0]])), 1)
    network.head.load_state_dict({"weight": torch.tensor([[100.1, -100.2, 5.0]]), "bias": torch.ones(1)})
    x = torch.linspace(-1, 1, 9)[:, None]
    expected = oracles.activations(network.layer, x)[:, :2] @ network.beta[:2].double() + 1
    prune.custom_from_mask(network.head, "weight", torch.ones(1, 3))
    network.head.weight_mask[0, 2] = 0  # which only the hook applies
    with lowered("high"), Rounding():
        outputs = network(x)
    assert_close(outputs.double(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("place", ["cpu", "gpu"])
def test_nearest_neighbours_and_clusters_are_the_true_ones(place):
    # Two far groups, which no shift brings near the origin.
    x, centers = (torch.randn(n_rows, 4) + 10 * (torch.arange(n_rows) % 2)[:, None] for n_rows in (1000, 500))
    nearest = oracles.squared_distances(x, centers).argmin(1)
    with rounded("high", place) as device:
        x, centers = x.to(device), centers.to(device)
        assert ((centers.square().sum(1) - 2 * x @ centers.mT).argmin(1).cpu() != nearest).sum() > 20
        assert ops.nearest_rows(x, centers, 1)[1][:, 0].cpu().equal(nearest)
        assert rbf.kmeans(x, 500, init=centers, max_iter=0, generator=seeded()).labels.cpu().equal(nearest)


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_way_through_a_convolution(setting, monkeypatch):
    monkeypatch.setattr("rbf_torch.ops._linalg._ONEDNN_IS_FASTER", True)
    x, mu, v = torch.randn(512, 64), torch.randn(512, 64), torch.randn(512, 1)
    r2 = torch.cdist(x.double(), mu.double()).square()
    with lowered(setting), Rounding(), torch.no_grad():
        ours = ops.squared_distances(x, mu), ops.gaussian_product(x, mu, torch.full((1, 1), 0.01), None, v)
    assert_close(ours[0].double(), r2, atol=2e-4, rtol=0)
    assert_close(ours[1].double(), (-0.01 * r2).exp() @ v.double(), atol=3e-5, rtol=0)


def test_a_row_whose_square_overflows_is_still_far_from_everything(either_way):
    with lowered("high"), Rounding():
        assert rbf.RBFLayer(2, 8)(torch.tensor([1e20, 0.0])).max() < 1e-20


def test_torchs_transforms(either_way):
    network, x = narrow_network()
    expected = func.vmap(func.hessian(lambda row: formula(network, row)))(x)
    with lowered("high"):
        assert_close(func.vmap(func.hessian(network))(x), expected.float(), atol=1e-4, rtol=0)


def rounding_backend(graph, inputs):
    """Runs the graphs of both passes with their products rounded, as a GPU would."""
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    def compiler(graph, _):
        return make_boxed_func(lambda *arguments: run_rounded(graph, arguments))

    return aot_autograd(fw_compiler=compiler)(graph, inputs)


def run_rounded(graph, arguments):
    with Rounding():
        return graph(*arguments)


@pytest.mark.slow
def test_compiled_code_follows_the_setting(either_way):
    network, x = narrow_network()
    expected = values_and_gradients(lambda x: formula(network, x), network, x)
    torch.compiler.reset()
    compiled = torch.compile(network, fullgraph=True, backend=rounding_backend)
    for setting in ("highest", "high", "all tf32"):
        with lowered(setting):
            assert_precise(values_and_gradients(compiled, network, x), expected)


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_a_program_that_is_exported_under_tf32_keeps_its_precision(either_way, strict):
    network, x = narrow_network()
    with lowered("high"):
        shapes = ({0: torch.export.Dim("batch")},)
        program = torch.export.export(copy.deepcopy(network), (x[:5],), dynamic_shapes=shapes, strict=strict).module()
        outputs = run_rounded(program, [x])
    assert_close(outputs.double(), formula(network, x), atol=3e-5, rtol=0)


@pytest.mark.parametrize("basis", ["gaussian", "inverse_quadratic", "matern52"])
def test_autocast_does_not_reach_a_head_on_any_basis(basis):
    layer, x, weight = rbf.RBFLayer(3, 20, basis=basis), torch.randn(9, 3), torch.randn(2, 20)
    expected = copy.deepcopy(layer).double()(x.double()) @ weight.double().T
    with torch.autocast("cpu"):
        assert_close(layer.weighted_sum(x, weight), expected.float())
