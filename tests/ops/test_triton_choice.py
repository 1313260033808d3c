import sys

import pytest
import torch
from torch.testing import assert_close

import rbf_torch as rbf
from rbf_torch import ops
from rbf_torch.errors import InputError


def network(**options):
    return rbf.RBFNetwork(rbf.RBFLayer(2, 3, **options), 1)


def test_only_fused_needs_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "rbf_torch.ops._triton._launchers", raising=False)
    model, x = network(), torch.randn(4, 2)
    for fused in None, False:
        assert_close(model.predict(x, fused=fused), model(x))
        assert_close(ops.largest_products(x[None], x[None, None], fused=fused)[0][0, 0], (x @ x.T).amax(1))
    with pytest.raises(InputError, match="needs Triton"):
        model.predict(x, fused=True)


def test_the_cpu_is_refused_without_the_interpreter(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("rbf_torch.ops._triton._launchers"), "IS_INTERPRETED", False)
    with pytest.raises(InputError, match="CUDA, not on cpu.*TRITON_INTERPRET=1"):
        network().predict(torch.randn(4, 2), fused=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: network(dtype=torch.float64), "works in float32"),
        (lambda: network(basis="laplacian"), "Leave fused out"),
        (lambda: network(normalize=True), "Leave fused out"),
        (lambda: rbf.RBFNetwork(rbf.SimilarityLayer(torch.randn(3, 2), "cosine"), 1), "Leave fused out"),
    ],
)
def test_models_that_no_kernel_computes_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make().predict(torch.randn(4, 2), fused=True)


def test_fused_is_not_any_truthy_value():
    with pytest.raises(InputError, match="True, False or None"):
        network().predict(torch.randn(4, 2), fused="auto")
