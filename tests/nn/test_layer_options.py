"""dim, a projection to fewer dimensions, and oriented widths, against the plain formula in float64."""

import copy
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.spatial.distance import mahalanobis
from torch import nn
from torch.func import functional_call, jacrev, vmap
from torch.testing import assert_close

import rbf_torch as rbf

OPTIONS = [
    {"dim": 1},
    {"projection": 2},
    {"projection": 6, "widths": "feature"},
    {"widths": "full"},
    {"widths": "full", "rank": 2},
    {"widths": "full", "projection": 3, "normalize": True},
    {"widths": "full", "rank": 1, "projection": 3, "dim": 1},
    {"widths": "full", "basis": "laplacian"},
    {"widths": "full", "rank": 2, "basis": "inverse_quadratic"},
]
PROFILES = {
    "gaussian": lambda r2: (-r2).exp(),
    "laplacian": lambda r2: (-r2.sqrt()).exp(),
    "inverse_quadratic": lambda r2: 1 / (1 + r2),
}
each_layer = pytest.mark.parametrize("options", OPTIONS, ids=str)


def trained(options, dtype=torch.float64):
    """A layer from 4 features to 5 units with no parameter at its start, and an input for it."""
    layer = rbf.RBFLayer(4, 5, dtype=dtype, **options)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return layer, torch.randn(3, 2, 4, dtype=dtype).movedim(-1, layer.dim).contiguous()


def plain(layer, x):
    layer = layer if layer.dtype == torch.float64 else copy.deepcopy(layer).double()
    u = x.double().movedim(layer.dim, -1)[..., None, :] - layer.mu
    u = (u if layer.projection is None else u @ layer.projection.T) * (layer.log_gamma / 2).exp()
    r2 = u.square().sum(-1)
    if layer.axes is not None:
        r2 = torch.einsum("mrd,...md->...mr", layer.axes, u).square().sum(-1) + r2 * (layer.rank is not None)
    z = PROFILES[layer.basis](r2)
    return (z / z.sum(-1, keepdim=True) if layer.normalize else z).movedim(-1, layer.dim)


@each_layer
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matches_the_formula(options, dtype):
    layer, x = trained(options, dtype)
    assert_close(layer(x), plain(layer, x).to(dtype))
    assert_close(pickle.loads(pickle.dumps(layer))(x), plain(layer, x).to(dtype))
    assert layer(x[:0]).shape == (0, *plain(layer, x).shape[1:])


@each_layer
def test_first_and_second_derivatives(options):
    layer, x = trained(options)
    names, values = zip(*layer.named_parameters(), strict=True)

    def call(x, *values):
        return functional_call(layer, dict(zip(names, values, strict=True)), x)

    assert torch.autograd.gradcheck(call, (x.requires_grad_(), *values), fast_mode=True)
    assert torch.autograd.gradgradcheck(call, (x, *values), fast_mode=True)
    assert_close(jacrev(layer)(x), jacrev(lambda x: plain(layer, x))(x))
    assert_close(vmap(layer)(torch.stack([x, -x]))[1], plain(layer, -x))


@pytest.mark.slow
@each_layer
def test_compiles_and_exports(options, tmp_path):
    torch.compiler.reset()
    layer, x = trained(options, torch.float32)
    more, batch = torch.cat([x, -x]), ({0: torch.export.Dim("batch")},)
    expected = plain(layer, more).float()
    assert_close(torch.compile(layer, fullgraph=True, backend="aot_eager")(more), expected)
    assert_close(torch.export.export(layer, (x,), dynamic_shapes=batch).module()(more), expected)
    torch.onnx.export(layer.eval(), (x,), tmp_path / "m.onnx", dynamic_shapes=batch, dynamo=True, verbose=False)
    assert_close(
        torch.tensor(onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": more.numpy()})[0]), expected
    )


@pytest.mark.parametrize("options", [{}, *OPTIONS[1:5]], ids=str)
def test_metric_gives_the_mahalanobis_distance(options):
    layer, x = trained(options)
    row = x[0, 0]
    distances = [
        mahalanobis(row, mu, metric) for mu, metric in zip(layer.mu.detach(), layer.metric.detach(), strict=True)
    ]
    assert_close(layer(row), torch.tensor(np.exp(-np.square(distances))))


@pytest.mark.parametrize("rank", [None, 1])
def test_an_ellipsoid_starts_round_and_learns_to_lie_aslant(rank):
    x = torch.randn(400, 2)
    y = torch.exp(-4 * (x[:, :1] - x[:, 1:]) ** 2 - 0.1 * (x[:, :1] + x[:, 1:]) ** 2)
    layer = rbf.RBFLayer.from_centers(torch.zeros(1, 2), widths="full", rank=rank)
    assert_close(layer(x)[:, 0], torch.exp(-x.square().sum(1)), atol=0.02, rtol=0)
    optimizer = torch.optim.Adam(layer.parameters(), 0.05)
    for _ in range(400):
        optimizer.zero_grad(), (layer(x) - y).square().mean().backward(), optimizer.step()
    assert_close(layer.metric[0], torch.tensor([[4.1, -3.9], [-3.9, 4.1]]), atol=0.2, rtol=0)


@pytest.mark.parametrize("rank", [None, 2])
def test_a_root_is_exact_at_an_ellipsoids_centre(rank):
    layer, _ = trained({"widths": "full", "rank": rank, "basis": "laplacian"}, torch.float32)
    assert layer(layer.mu).diagonal().eq(1).all()


@pytest.mark.parametrize("options", [{"widths": "full"}, {"widths": "full", "rank": 1}, {"projection": 2}], ids=str)
@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_closed_form_sees_the_same_units(options, solver):
    (layer, _), x = trained(options), torch.randn(200, 4, dtype=torch.float64)
    network, y, z = rbf.RBFNetwork(layer, 1, bias=False), x[:, :1].sin(), plain(layer, x).detach()
    rbf.fit_ridge(network, x, y, alpha=0.1, solver=solver)
    expected = z @ torch.linalg.solve(z.T @ z + 0.1 * torch.eye(5), z.T @ y)
    assert_close(network.predict(x), expected, atol=1e-5, rtol=0)
    assert_close(layer.weighted_sum(x, network.head.weight), expected, atol=1e-5, rtol=0)


def test_images_keep_their_memory_format():
    layer, x = rbf.RBFLayer(3, 7, dim=1), torch.randn(2, 3, 4, 5)
    assert layer(x).view(2, -1).shape == (2, 140)
    assert layer(x.contiguous(memory_format=torch.channels_last)).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dim", [1, -3, 0, 2])
@pytest.mark.parametrize("way", ["tensor", "batches", "model", "model and batches"])
def test_initialize_reads_the_channels(dim, way):
    x = (torch.randn(6, 5, 4, 3) + torch.tensor([0.0, 10, 20])).movedim(-1, dim)
    layer, given = rbf.RBFLayer(3, 1, dim=dim), [x] if "batches" in way else x
    rbf.initialize(nn.Sequential(layer), given) if "model" in way else layer.initialize(given)
    assert_close(layer.mu[0], x.movedim(dim, -1).flatten(0, 2).mean(0))


@pytest.mark.parametrize("batched", [False, True])
def test_a_projection_starts_at_the_principal_directions(batched):
    x = torch.randn(500, 2) @ torch.randn(2, 9) + 0.01 * torch.randn(500, 9)
    layer = rbf.RBFLayer(9, 4, projection=2).initialize(x.split(100) if batched else x)
    directions = torch.linalg.svd(x - x.mean(0)).Vh[:2]
    assert_close(layer.projection.T @ layer.projection, directions.T @ directions, atol=1e-3, rtol=0)
    assert layer.gamma.item() == pytest.approx(1 / x.var(0, correction=0).sum().item(), rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"projection": 2.5}, "number of dimensions"),
        ({"projection": -1}, "number of dimensions"),
        ({"projection": "yes"}, "number of dimensions"),
        ({"normalize": "no"}, "True or False"),
        ({"normalize": 2}, "True or False"),
        ({"dim": "channels"}, "dim must be"),
        ({"dim": True}, "dim must be"),
        ({"rank": 2}, "widths='full'"),
        ({"widths": "full", "rank": 0}, "at least 1"),
        ({"widths": "full", "rank": 3, "projection": 2}, "more than the 2"),
        ({"widths": "ful"}, "full"),
        ({"gamma": "space"}, "'spacing'"),
        ({"dtype": torch.int64}, "floating"),
    ],
)
def test_unknown_values_are_refused(options, message):
    with pytest.raises(rbf.InputError, match=message):
        rbf.RBFLayer(4, 5, **options)


@pytest.mark.parametrize("shape", [(2, 5, 4), (4,)])
def test_features_in_the_wrong_place_are_refused(shape):
    with pytest.raises(rbf.InputError, match="along dim=1"):
        rbf.RBFLayer(4, 5, dim=1)(torch.zeros(shape))
