"""The layer under torch's transforms, exporters and module tools, against the plain formula."""

import copy
import io
import math
import pickle

import oracles
import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.testing import assert_close

from rbf_torch import ColumnWarp, RBFLayer, RBFNetwork

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

PROFILES = {
    "gaussian": lambda r2: torch.exp(-r2),
    "inverse_quadratic": lambda r2: 1 / (1 + r2),
    "matern52": lambda r2: (1 + (5 * r2).sqrt() + 5 * r2 / 3) * torch.exp(-(5 * r2).sqrt()),
}
# Between them: each layout of widths, and each of the ways to the distances and the activations.
MODELS = {
    "layer": lambda: RBFLayer(3, 5),
    "no bias": lambda: RBFNetwork(RBFLayer(3, 5, widths="center", dtype=torch.float64), 2, bias=False),
    "normalised": lambda: RBFNetwork(RBFLayer(3, 5, widths="center_feature", normalize=True, projection=True), 2),
    "stacked": lambda: nn.Sequential(
        nn.Linear(3, 4),
        RBFLayer(4, 6, widths="feature", basis="matern52"),
        RBFLayer(6, 5, basis="inverse_quadratic", normalize=True),
        nn.Linear(5, 2),
    ),
}


def formula(model, x):
    if isinstance(model, RBFLayer):
        r2 = oracles.squared_distances(x, model.mu, model.log_gamma.double().exp(), model.projection)
        z = PROFILES[model.basis](r2)
        return z / z.sum(-1, keepdim=True) if model.normalize else z
    if isinstance(model, nn.Linear):
        return x.double() @ model.weight.double().T + (0 if model.bias is None else model.bias)
    for part in model.children():
        x = formula(part, x)
    return x


def scrambled(model, device="cpu"):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model.to(device)


def rows_for(model, *shape):
    return torch.randn(*shape, 3).to(next(model.parameters()))


def assert_same(actual, expected):
    tolerance = 1e-11 if actual.dtype == torch.float64 else 2e-5
    assert_close(actual.double(), expected.double(), rtol=tolerance, atol=tolerance)


def assert_values_and_gradients(changed, model, x):
    """`changed` has the formula's values, and its gradients for x and for each parameter."""
    x = x.clone().requires_grad_()
    outputs, expected = changed(x), formula(model, x)
    assert_same(outputs, expected)
    upstream = torch.randn_like(outputs)
    ours = torch.autograd.grad(outputs, [x, *changed.parameters()], upstream)
    theirs = torch.autograd.grad(expected, [x, *model.parameters()], upstream.double())
    for pair in zip(ours, theirs, strict=True):
        assert_same(*pair)


def compiled(model, backend="aot_eager"):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend=backend)


def exported(model, x):
    program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    return program.module()


def in_onnxruntime(model, x):
    onnxruntime = pytest.importorskip("onnxruntime")
    program = torch.onnx.export(model.eval(), (x,), input_names=["x"], dynamic_shapes=({0: "batch"},), verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    return lambda rows: torch.from_numpy(session.run(None, {"x": rows.numpy()})[0])


@pytest.fixture(params=MODELS)
def build(request):
    return MODELS[request.param]


@pytest.fixture
def model(build, device):
    return scrambled(build(), device)


def test_eager(model):
    assert_values_and_gradients(model, model, rows_for(model, 2, 7))


def test_compile_as_one_graph(model):
    assert_values_and_gradients(compiled(model), model, rows_for(model, 7))


@pytest.mark.slow
@pytest.mark.skipif(" " in torch.__file__, reason="Inductor does not quote the path of torch's libraries")
def test_compile_with_inductor(device):
    model = scrambled(RBFNetwork(RBFLayer(3, 5), 2, bias=False), device)
    assert_values_and_gradients(compiled(model, "inductor"), model, rows_for(model, 7))


def test_export_with_a_dynamic_batch(model):
    assert_values_and_gradients(exported(model, rows_for(model, 2)), model, rows_for(model, 7))


@pytest.mark.parametrize("name", ["no bias", "normalised", "stacked"])
def test_onnx_exported_at_one_row_runs_at_seven(name):
    model = scrambled(MODELS[name]())
    x = rows_for(model, 7)
    assert_same(in_onnxruntime(model, x[:1])(x), formula(model, x))


class HiddenClamps(nn.Module):
    """Each step that works in place on a detached tensor, which a tracer could take for dead code."""

    def __init__(self, mu):
        super().__init__()
        self.gaussian = RBFLayer.from_centers(mu, gamma=0.3)
        self.linear = RBFLayer.from_centers(mu, gamma=0.3, basis="linear")
        self.own_root = RBFLayer.from_centers(mu, gamma=0.3, basis=torch.sqrt)

    def forward(self, x):
        return torch.stack([self.gaussian(x), self.gaussian(x, keep_ratios=True), self.linear(x), self.own_root(x)], 1)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("convert", [lambda model, x: compiled(model), exported, in_onnxruntime, torch.jit.trace])
@pytest.mark.slow
def test_clamps_survive(convert):
    mu = 5 * torch.randn(40, 3)
    far = mu[mu[:, 0].argmax()] + torch.tensor([25.0, 0, 0])
    x = torch.cat([mu, far[None]])
    gaussian, with_ratios, linear, own_root = convert(HiddenClamps(mu), x[:2].clone())(x).unbind(1)
    assert gaussian.max() <= 1
    assert gaussian.min() > 1e-30
    assert with_ratios[-1].argmax() == oracles.squared_distances(far, mu).argmin()
    assert with_ratios[-1].max() > 1e-13
    assert not linear.diagonal().any()
    assert own_root.min() > 0


@pytest.mark.parametrize("basis", ["gaussian", "matern52"])
@pytest.mark.slow
def test_curvature_at_the_centres_survives_export_and_compile(basis):
    mu = torch.randn(6, 3)
    layer = RBFLayer.from_centers(mu, basis=basis)
    expected = {"gaussian": -2, "matern52": -5 / 3}[basis] * torch.eye(3).expand(6, 3, 3)
    own = torch.arange(6)
    assert_same(compiled(func.vmap(func.jacrev(func.jacrev(layer))))(mu)[own, own], expected)
    program, x = exported(layer, mu), mu.clone().requires_grad_()
    (slopes,) = torch.autograd.grad(program(x).trace(), x, create_graph=True)
    assert_same(torch.autograd.grad(slopes[:, 0].sum(), x)[0], expected[:, 0])


@pytest.mark.parametrize("transform", [lambda f: f, func.jacrev, func.jacfwd, func.hessian])
def test_function_transforms(model, transform):
    x = rows_for(model, 4)
    assert_same(func.vmap(transform(model))(x), func.vmap(transform(lambda row: formula(model, row)))(x))


def test_an_ensemble_and_its_gradients_under_vmap(build, device):
    members = [scrambled(build(), device) for _ in range(3)]
    x = rows_for(members[0], 7)
    stacked, _ = func.stack_module_state(members)
    gradients = func.vmap(func.grad(lambda state: func.functional_call(members[0], state, (x,)).square().sum()))(
        stacked
    )
    expected = torch.autograd.grad(formula(members[2], x).square().sum(), list(members[2].parameters()))
    for ours, theirs in zip(gradients.values(), expected, strict=True):
        assert_same(ours[2], theirs)


def test_double_backward(model):
    x = rows_for(model, 7).requires_grad_()

    def gradients_of_a_penalty(outputs):
        (slopes,) = torch.autograd.grad(outputs.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slopes.square().sum(), [x, *model.parameters()])

    for pair in zip(gradients_of_a_penalty(model(x)), gradients_of_a_penalty(formula(model, x)), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["layer", "no bias", "normalised"])
def test_autocast_rounds_neither_the_layer_nor_its_head(device, name, half):
    model = scrambled(MODELS[name](), device).float()
    x = rows_for(model, 7).requires_grad_()
    with torch.autocast(device.type, half):
        outputs = model(x)
    assert outputs.dtype == torch.float32
    assert_same(outputs, formula(model, x))
    assert_same(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (outputs, formula(model, x))))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    ("n_rows", "n_centers", "width"), [(128, 128, 62), (127, 128, 62), (128, 127, 62), (128, 128, 61)]
)
def test_both_sides_of_the_threshold_for_onednn(monkeypatch, n_rows, n_centers, width):
    monkeypatch.setattr("rbf_torch.ops._linalg._ONEDNN_IS_FASTER", True)
    layer = RBFLayer(width, n_centers, gamma=0.25 / width)
    x, tangent = torch.randn(2, n_rows, width)
    expected, slopes = func.jvp(lambda rows: formula(layer, rows), (x,), (tangent,))
    with torch.no_grad():
        assert_same(layer(x), expected)
        assert_same(func.vmap(layer)(torch.stack([tangent, x]))[1], expected)
        by_centers = func.vmap(lambda mu: func.functional_call(layer, {"mu": mu}, (x,)))
        assert_same(by_centers(torch.stack([-layer.mu, layer.mu]))[1], expected)
        with forward_ad.dual_level():
            assert_same(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, tangent))).tangent, slopes)
        with torch.autocast("cpu"):
            assert_same(layer(x), expected)
        for converted in (torch.jit.trace(layer, x), exported(layer, x)):
            assert_same(converted(x), expected)
            assert_same(converted(x[:3]), expected[:3])
            assert converted(x[:0]).shape == (0, n_centers)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_whole_and_shares_nothing(model, clone):
    copied = clone(model)
    assert_values_and_gradients(copied, model, rows_for(model, 7))
    assert not {part.data_ptr() for part in copied.parameters()} & {part.data_ptr() for part in model.parameters()}


@pytest.mark.parametrize("start", ["cpu", "meta"])
def test_state_dict(build, model, device, start):
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    with torch.device(start):
        fresh = build()
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True), assign=start == "meta")
    assert_values_and_gradients(fresh.to(device), model, rows_for(model, 7))


def test_to_another_dtype_and_device(build, device, dtype):
    model = scrambled(build()).to(device, dtype)
    x = rows_for(model, 7)
    assert (model(x).device.type, model(x).dtype) == (device.type, dtype)
    assert_values_and_gradients(model, model, x)


def test_device_and_dtype_arguments(device, dtype):
    network = RBFNetwork(RBFLayer(3, 5, gamma=0.3, projection=True, device=device, dtype=dtype), 2)
    assert {(part.device.type, part.dtype) for part in network.parameters()} == {(device.type, dtype)}
    assert_values_and_gradients(network, network, rows_for(network, 7))


def test_shapes_flow_through_the_meta_device(build):
    with torch.device("meta"):
        model = build()
        outputs = model(rows_for(model, 7))
        assert RBFLayer.from_centers(torch.empty(5, 3)).mu.is_meta
    outputs.sum().backward()
    assert outputs.shape == formula(build(), torch.zeros(7, 3)).shape
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@pytest.mark.parametrize(("gamma", "expected"), [(None, 1 / 3), (0.7, 0.7)])
def test_reset_parameters_fills_what_was_built_on_the_meta_device(device, gamma, expected):
    with torch.device("meta"):
        warp, layer = ColumnWarp(3), RBFLayer(3, 500, gamma=gamma, widths="center", projection=True)
    for module in (warp, layer):
        for tensor in module.to_empty(device=device).state_dict().values():
            tensor.fill_(math.nan)
        module.reset_parameters()
    x = rows_for(layer, 7)
    assert_same(layer(warp(x)), torch.exp(-oracles.squared_distances(x, layer.mu, expected)))
    assert (layer.mu.mean().item(), layer.mu.std().item()) == pytest.approx((0, 1), abs=0.1)


def test_repr_gives_the_settings():
    text = repr(RBFNetwork(RBFLayer(3, 5, widths="center", basis=torch.sqrt, projection=True, device="meta"), 2))
    assert (
        "RBFLayer(in_features=3, n_centers=5, widths='center', basis='sqrt', normalize=False, projection=True)" in text
    )
    assert "Linear(in_features=5, out_features=2, bias=True)" in text
