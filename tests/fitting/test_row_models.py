import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import array, seeded
from scipy.interpolate import RBFInterpolator
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from torch.testing import assert_close

import rbf_torch as rbf


def test_the_vote_is_the_weighted_mean(device, dtype, small_tiles):
    x, y, new = (torch.randn(shape, dtype=dtype, device=device) for shape in [(50, 3), (50, 2), (2, 100, 3)])
    expected = (-0.7 * oracles.squared_distances(new, x)).softmax(-1) @ y.double()
    assert_close(rbf.uniform_vote(x, y, gamma=0.7)(new), expected.to(dtype))


@pytest.mark.parametrize("gamma", [100, 1e6])
def test_a_narrow_vote_is_the_nearest_neighbour(device, gamma):
    x = 2.0 * torch.arange(10.0, device=device)[:, None]
    y = torch.tensor([1.0, -1.0], device=device).repeat(5)
    assert_close(rbf.uniform_vote(x, y, gamma=gamma)(x + 0.9), y)


def test_a_vote_on_groups_too_far_apart_for_float32_says_so(device):
    x = torch.randn(100, 2, device=device) + 1000 * (torch.arange(100, device=device) % 2)[:, None]
    with pytest.warns(rbf.RBFWarning, match="float64"):
        rbf.uniform_vote(x, torch.randn(100), gamma=1.0)


@pytest.mark.parametrize("gamma", [None, 2.0])
def test_neighbours_match_scikit_learn(device, dtype, gamma):
    x, y, new = (torch.randn(shape, dtype=dtype, device=device) for shape in [(700, 4), (700,), (90, 4)])
    weights = "uniform" if gamma is None else lambda distances: np.exp(-gamma * distances**2)
    expected = KNeighborsRegressor(5, weights=weights).fit(array(x), array(y)).predict(array(new))
    assert array(rbf.nearest_neighbors(x, y, k=5, gamma=gamma)(new)) == pytest.approx(expected, abs=1e-6)

    labels = torch.tensor([-1, 4, 9])[torch.randint(3, (700,))]
    model = rbf.nearest_neighbors(x, labels, k=4, gamma=gamma, task="classification")
    peer = KNeighborsClassifier(4, weights=weights).fit(array(x), labels)
    assert array(model(new)) == pytest.approx(peer.predict_proba(array(new)), abs=1e-6)
    assert model.classes[model(new).argmax(1)].tolist() == peer.predict(array(new)).tolist()


@pytest.mark.parametrize("tiny_tiles", [False, True])
@given(n_rows=st.integers(1, 400), k=st.integers(1, 12), values=st.integers(1, 6), gap=st.sampled_from([0, 1e4]))
def test_of_equally_near_rows_the_earlier_is_nearer(tiny_tiles, n_rows, k, values, gap):
    x, new = (
        torch.randint(values, (n, 2), generator=seeded(n)) + gap * (torch.arange(n) % 2)[:, None] for n in (n_rows, 70)
    )
    k = min(k, n_rows)
    expected = np.argsort(array(oracles.squared_distances(new, x)), kind="stable")[:, :k]
    with pytest.MonkeyPatch.context() as patch:
        if tiny_tiles:
            patch.setattr("rbf_torch.ops._neighbors._CENTERS_IN_A_BLOCK", 37)
            patch.setattr("rbf_torch.ops._devices._CPU_ELEMENTS", 1)
        for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
            model = rbf.nearest_neighbors(x.float().to(device), torch.zeros(n_rows), k=k)
            assert model.neighbors(new.float())[1].tolist() == expected.tolist()


def well_spaced(device):
    grid = torch.cartesian_prod(*2 * [torch.arange(9.0, dtype=torch.float64)])
    x = (grid + 0.4 * torch.rand_like(grid)).to(device)
    return x, torch.stack([x[:, 0].sin() * x[:, 1], x[:, 1].cos()], 1)


@pytest.mark.parametrize(
    ("basis", "degree"),
    [
        *[(name, -1) for name in ("gaussian", "inverse_multiquadric", "inverse_quadratic")],
        *[("linear", 0), ("multiquadric", 0), ("cubic", 1), ("thin_plate_spline", 1), ("gaussian", 2)],
    ],
)
@pytest.mark.parametrize("alpha", [0.0, 0.3])
def test_interpolation_matches_scipy(device, basis, degree, alpha, small_tiles):
    x, y = well_spaced(device)
    new = torch.cat([x, 9 * torch.rand_like(x)])
    model = rbf.interpolate(x, y, gamma=0.49, basis=basis, alpha=alpha, **({"degree": 2} if degree == 2 else {}))
    peer = RBFInterpolator(array(x), array(y), kernel=basis, epsilon=0.7, degree=degree, smoothing=alpha)
    assert array(model(new)) == pytest.approx(peer(array(new)), abs=1e-8)


@pytest.mark.parametrize("basis", ["gaussian", "truncated", "laplacian", "matern32", "matern52", "cubic"])
def test_interpolation_has_no_training_error(device, dtype, basis):
    x, y = (part.to(dtype) for part in well_spaced(device))
    assert_close(rbf.interpolate(x, y[:, 0], basis=basis)(x), y[:, 0], atol=1e-9, rtol=0)


def test_repeated_rows_are_averaged_with_a_warning(device):
    x = torch.tensor([[0.0], [0.0], [1.0]], device=device)
    with pytest.warns(rbf.RBFWarning, match="1 row.*averaged"):
        model = rbf.interpolate(x, torch.tensor([1.0, 3.0, 5.0]), gamma=1.0)
    assert model(x).tolist() == pytest.approx([2, 2, 5])


def test_an_ill_conditioned_system_names_its_cures(device):
    x, y = well_spaced(device)
    with pytest.warns(rbf.RBFWarning, match="ill-conditioned.*gamma.*alpha"):
        assert rbf.interpolate(x, y, gamma=1e-4)(x).isfinite().all()


def test_an_empty_batch(device):
    x, y = well_spaced(device)
    for make in (rbf.uniform_vote, rbf.nearest_neighbors, rbf.interpolate):
        assert make(x, y)(x[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: rbf.nearest_neighbors(x, x, k=4), "only 3 rows"),
        (lambda x: rbf.nearest_neighbors(x, x)(x / 0), "row 0, column 0"),
        (lambda x: rbf.uniform_vote(x, x)(x[:, :2]), "in_features=3"),
        (lambda x: rbf.interpolate(x, x, basis="cubic"), "4 terms"),
        (lambda x: rbf.interpolate(x, x[:2]), "one target for each row"),
    ],
)
def test_a_mistake_names_its_fix(mistake, message):
    with pytest.raises(rbf.InputError, match=message):
        mistake(torch.eye(3))
