"""Whatever holds the numbers, the result is that of a plain float tensor. What holds no such numbers is refused."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from oracles import seeded
from scipy import sparse
from torch import nn
from torch.testing import assert_close

import rbf_torch as rbf
from rbf_torch import recipe

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta state|prototype stage):UserWarning")

# Zeros and ones, which every form can hold.
X = (torch.arange(1, 13)[:, None] >> torch.arange(4) & 1).double()
Y, ONES = X[:, 0] * X[:, 1], torch.ones(4, dtype=torch.float64)


def frame(values):
    return pd.DataFrame(values) if values.ndim == 2 else pd.Series(values, index=range(len(values), 0, -1))


def with_gap(values, gap):
    values = values.numpy().astype(object)
    values.flat[0] = gap
    return values


FORMS = {
    "bool": lambda values: values.bool(),
    "int": lambda values: values.int(),
    "half": lambda values: values.half(),
    "float8": lambda values: values.to(torch.float8_e4m3fn),
    "uint16": lambda values: values.numpy().astype(np.uint16),
    "coo": lambda values: values.to_sparse(),
    "csr": lambda values: values.to_sparse_csr() if values.ndim == 2 else values,
    "scipy": lambda values: sparse.csr_matrix(values.numpy()) if values.ndim == 2 else values,
    "read-only": lambda values: np.broadcast_to(values.numpy(), values.shape),
    "reversed": lambda values: values.flip(0).numpy()[::-1],
    "big-endian": lambda values: values.numpy().astype(">f8"),
    "long double": lambda values: values.numpy().astype(np.longdouble),
    "decimals": lambda values: np.vectorize(Decimal)(values.numpy()),
    "nothing masked": lambda values: np.ma.array(values.numpy()),
    "pandas": lambda values: frame(values.numpy()),
    "nullable": lambda values: frame(values.numpy()).astype("Int64"),
    "list": lambda values: values.tolist(),
}
MISTAKES = {
    "complex": (lambda values: values + 1j, "imaginary"),
    "complex array": (lambda values: values.numpy() + 1j, "imaginary"),
    "complex list": (lambda values: (values + 1j).tolist(), "imaginary"),
    "masked": (lambda values: np.ma.masked_equal(values.numpy(), 1), "masked"),
    "masked rows": (lambda values: list(np.ma.masked_equal(values.numpy(), 1)), "masked"),
    "masked tensor": (lambda values: torch.masked.masked_tensor(values, values > 0), "masked"),
    "gap": (lambda values: with_gap(values, None), "holds None"),
    "text": (lambda values: values.numpy().astype(str), "holds '"),
    "ragged": (lambda values: [[1.0, 0.0], [1.0]], "same length"),
}


def layer(**options):
    return rbf.RBFLayer.from_centers(X[:4], **options)


def network(first=None):
    torch.manual_seed(0)
    return rbf.RBFNetwork(first or layer(), 1)


def fitted(fit, *arguments, **options):
    model = network()
    fit(model, *arguments, **{"alpha": 0.1, **options})
    return model.predict(X)


USES = {
    "layer": (X, lambda x: layer()(x)),
    "other basis": (X, lambda x: layer(basis="matern32")(x)),
    "weighted sum": (X, lambda weight: layer().weighted_sum(X, weight)),
    "predict": (X, lambda x: network().predict(x)),
    "centres": (X, lambda mu: rbf.RBFLayer.from_centers(mu, dtype=X.dtype)(X)),
    "gamma": (ONES, lambda gamma: layer(gamma=gamma, widths="center")(X)),
    "initialize": (X, lambda x: rbf.initialize(layer(), x, centers="random", generator=seeded())(X)),
    "warp": (X, lambda x: rbf.ColumnWarp(4).initialize(X)(x)),
    "transform": (X, lambda x: rbf.ColumnWarp(4).initialize(X).transform(x)),
    "cosine": (X, lambda x: network(rbf.SimilarityLayer(X, "cosine")).predict(x)),
    "neuron's gamma": (ONES, lambda gamma: rbf.SimilarityLayer(X[:4], "neuron", gamma=gamma)(X)),
    "kmeans": (X, lambda x: rbf.kmeans(x, 2, init=X[:2]).inertia),
    "init": (X, lambda init: rbf.kmeans(X, 12, init=init, max_iter=0).centers),
    "ridge": (X, lambda x: fitted(rbf.fit_ridge, x, Y)),
    "targets": (Y, lambda y: fitted(rbf.fit_ridge, X, y)),
    "weights": (X[:, 0], lambda weights: fitted(rbf.fit_ridge, X, Y, sample_weight=weights)),
    "alpha": (ONES, lambda alpha: fitted(rbf.fit_ridge, X, Y, alpha=alpha)),
    "labels": (Y, lambda y: fitted(rbf.fit_logistic, X, y, tol=0.1)),
    "interpolate": (Y, lambda y: rbf.interpolate(X, y, gamma=1.0)(X + 0.5)),
    "interpolant": (X, lambda x: rbf.interpolate(X, Y, gamma=1.0)(x)),
    "neighbours": (X, lambda x: rbf.nearest_neighbors(x, Y)(X)),
    "calibration": (X, lambda outputs: rbf.Calibration(trust=[1, 2, 3, 4])(outputs)),
    "novelty": (X, lambda x: rbf.Novelty(X[:4], 1.0)(x)),
    "landmarks": (X, lambda landmarks: rbf.Novelty(landmarks, 1.0)(X + 1)),
    "select": (ONES, lambda gamma: rbf.select(X, Y, n_centers="all", gamma=gamma, alpha=0.1).network.predict(X)),
    "recipe": (X, lambda x: recipe.fit(x, Y, recipe.Settings(method="vote", gamma=1.0)).predict(X)),
    "recipe's targets": (Y, lambda y: recipe.fit(X, y, recipe.Settings(method="vote", gamma=1.0)).predict(X)),
    "intervals": (Y, lambda residuals: rbf.Intervals.fit(residuals).errors),
}


@pytest.mark.parametrize("use", USES)
def test_every_form_gives_the_values_of_a_plain_tensor(use):
    values, call = USES[use]
    expected = call(values)
    for name, form in FORMS.items():
        assert_close(call(form(values)), expected, check_dtype=False, atol=1e-5, rtol=0, msg=name)


@pytest.mark.parametrize("use", USES)
def test_what_is_not_real_numbers_is_refused_by_name(use):
    values, call = USES[use]
    for form, message in MISTAKES.values():
        with pytest.raises(rbf.InputError, match=message):
            call(form(values))


@pytest.mark.parametrize("use", [use for use, (values, _) in USES.items() if values is not ONES])
@pytest.mark.parametrize("given", [torch.tensor(1.0), np.array(1.0), 1.0, "rows"], ids=repr)
def test_a_lone_value_is_not_rows(use, given):
    with pytest.raises(rbf.InputError):
        USES[use][1](given)


def test_one_reversed_column():
    assert rbf.kmeans(X[:, :1].numpy()[:, ::-1], 1).centers.item() == 0.5


def test_a_sparse_matrix_too_large_to_be_dense_is_refused():
    with pytest.raises(rbf.InputError, match="sparse.*GiB"):
        rbf.kmeans(sparse.coo_matrix((10**7, 10**7)), 2)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older torch cannot clamp a jagged tensor")
def test_a_layer_takes_a_jagged_batch():
    z = layer()(torch.nested.nested_tensor([X[:2], X[2:]], layout=torch.jagged))
    assert_close(z.values(), torch.cdist(X, X[:4]).square().neg().exp())


@pytest.mark.parametrize("shape", [(4,), (3, 4, 4)])
def test_similarities_of_vectors_keep_the_leading_shape(shape):
    model, x = network(rbf.SimilarityLayer(X, "cosine")), torch.randn(shape, dtype=X.dtype)
    assert_close(model.predict(x), model.head(nn.functional.cosine_similarity(x[..., None, :], X, dim=-1)))


@pytest.mark.parametrize("form", ["list", "pandas", "scipy", "coo"])
def test_a_model_in_front_gets_a_tensor(form):
    front = nn.Linear(4, 4, dtype=X.dtype)
    expected = fitted(rbf.fit_ridge, front(X), Y)
    assert_close(fitted(rbf.fit_ridge, FORMS[form](X), Y, backbone=front), expected)
    model = rbf.initialize(nn.Sequential(front, rbf.RBFLayer(4, 1, dtype=X.dtype)), FORMS[form](X))
    assert_close(model[1].mu[0], front(X).mean(0))


def test_a_function_of_ones_own_may_take_complex_items():
    z = torch.tensor([[1j], [2 + 0j]])
    own = rbf.SimilarityLayer(z, lambda a, b: (a - b.mT).abs())
    assert_close(own(z), 5**0.5 * (1 - torch.eye(2)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: rbf.similarity.edit("cat", ["cot"]), "Put it in a list"),
        (lambda: rbf.similarity.edit(pd.DataFrame({"word": ["cat"]}), ["cot"]), "list of strings"),
        (lambda: rbf.select(["cat", None], [0, 1], similarity="edit"), "not None"),
        (lambda: rbf.similarity.cosine(X, X[:, :2]), "same columns"),
        (lambda: rbf.SimilarityLayer([0, 7], "precomputed")(X), "prototype's column"),
        (lambda: rbf.SimilarityLayer([True, False], "precomputed"), "numbers of its columns"),
        (lambda: rbf.ColumnWarp(4)(X[0]), r"\(rows, 4\)"),
    ],
)
def test_a_mistake_names_its_fix(mistake, message):
    with pytest.raises(rbf.InputError, match=message):
        mistake()
