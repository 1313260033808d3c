"""No row is vouched for by its own copy."""

import warnings

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from rbf_torch import Intervals, RBFWarning, ops, recipe
from rbf_torch.estimators import RBFRegressor
from rbf_torch.nn import NearestNeighbors, RowNetwork

METHODS = [
    "ridge",
    "vote",
    "neighbors",
    "interpolate",
    *(pytest.param(method, marks=pytest.mark.slow) for method in ("hybrid", "gradient", "auto")),
]


def noise(n_rows):
    return 4 * torch.rand(n_rows, 2, dtype=torch.float64) - 2, torch.randn(n_rows, dtype=torch.float64)


def fit(x, y, n_classes=None, **settings):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(repeat an earlier|ill-conditioned)")
        return recipe.fit(x, y, recipe.Settings(**settings), n_classes=n_classes)


def rmse(result, x, y):
    return (result.predict(x)[:, 0].cpu() - y).square().mean().sqrt().item()


def test_copied_noise_scores_like_the_constant_and_its_intervals_hold(device):
    (new_x, new_y), (x, y) = noise(2000), noise(150)
    result = fit(x.repeat(4, 1), y.repeat(4), device=device)
    assert (result.copies.dropped, result.copies.grouped, result.held_out.rows) == (450, 0, 30)
    assert result.held_out.network == pytest.approx(result.held_out.constant, rel=0.1)
    assert rmse(result, new_x, new_y) < 1.1
    half_width = Intervals.fit(result.held_out_outputs.x - result.held_out_outputs.y).half_width(0.9)
    assert ((result.predict(new_x)[:, 0].cpu() - new_y).abs() <= half_width).double().mean() > 0.8


@pytest.mark.parametrize("method", [*METHODS, "logistic"])
def test_uneven_and_rounded_copies_give_the_model_of_the_table_without_them(method):
    x, y = noise(60)
    y, n_classes = ((y > 0).long(), 2) if method == "logistic" else (y, None)
    extra = torch.randint(40, (150,))
    copied = torch.cat([x, x[extra].float(), x[:20]]), torch.cat([y, y[extra].float().to(y), y[:20]])
    result, expected = (fit(*table, n_classes, method=method) for table in (copied, (x, y)))
    assert expected.copies is None
    assert (result.held_out, result.calibration) == (expected.held_out, expected.calibration)
    assert torch.equal(result.predict(x + 0.1), expected.predict(x + 0.1))


@pytest.mark.parametrize("method", METHODS)
def test_a_second_measurement_does_not_vouch_for_the_first(device, method):
    x, y = noise(100)
    n_scored = 100 if method == "auto" else 20
    result = fit(x.repeat(3, 1), y.repeat(3) + 0.1 * torch.randn(300), method=method, device=device)
    assert (result.copies.dropped, result.copies.grouped, result.held_out.rows) == (0, 200, n_scored)
    assert result.held_out.network > 0.85 * result.held_out.constant
    assert rmse(result, *noise(2000)) < (1.6 if method == "interpolate" else 1.25)


@pytest.mark.parametrize("options", [{"alpha": 1e-6}, {"method": "neighbors", "neighbors": 1}])
def test_probabilities_of_copied_noise_are_even(device, options):
    x, y = noise(150)
    result = fit(x.repeat(4, 1), (y > 0).long().repeat(4), 2, **options, device=device)
    assert result.held_out.network < 0.75
    assert result.calibration(result.predict(noise(1000)[0]).cpu()).amax(1).mean() < 0.65


def test_copies_are_no_evidence_for_the_hybrid():
    x, y = noise(100)
    result = recipe.fit(x.repeat(5, 1), y.repeat(5), recipe.Settings(method="hybrid"), sample_weight=torch.ones(500))
    assert result.predict(x).std() < 0.4


def test_what_the_user_sets_counts_every_copy(device):
    x, y = (part[torch.randint(40, (150,), generator=ops.seeded(0))] for part in noise(40))
    new = noise(20)[0]
    z, new_z = rbf_kernel(x, gamma=0.5), rbf_kernel(new, x, gamma=0.5)

    ridge = fit(x, y, n_centers="all", gamma=0.5, alpha=0.3, device=device)
    assert ridge.predict(new)[:, 0].cpu().numpy() == pytest.approx(Ridge(0.3).fit(z, y).predict(new_z))
    vote = fit(x, y, method="vote", gamma=0.5, device=device)
    assert vote.predict(new)[:, 0].cpu().numpy() == pytest.approx(new_z @ y.numpy() / new_z.sum(1))
    nearest = fit(x, y, method="neighbors", neighbors=5, device=device)
    assert nearest.predict(new)[:, 0].cpu().numpy() == pytest.approx(y.numpy()[np.argsort(-new_z)[:, :5]].mean(1))
    assert (type(vote.network), type(nearest.network)) == (RowNetwork, NearestNeighbors)  # which a model file holds


def test_interpolation_warns_of_the_copies_that_it_leaves_out():
    x, y = noise(30)
    with pytest.warns(RBFWarning, match="30 row.s. repeat"):
        recipe.fit(x.repeat(2, 1), y.repeat(2), recipe.Settings(method="interpolate", basis="cubic"))


def test_copies_of_strings_are_left_out():
    x, y = torch.randint(97, 123, (40, 6)).double(), torch.randn(40)
    result, expected = (fit(x.repeat(n, 1), y.repeat(n), similarity="hamming", n_centers=8) for n in (3, 1))
    assert result.held_out == expected.held_out


def test_parity_is_learned_from_rows_that_are_equal_by_chance():
    x = torch.randint(2, (1000, 3))
    result = fit(x.double(), x.sum(1) % 2, 2)
    assert (result.copies, result.held_out.rows, result.held_out.network) == (None, 200, 1)


def test_an_estimator_is_not_fooled_by_rounded_or_repeated_measurements():
    x, y = (part.numpy() for part in noise(100))
    model = RBFRegressor(random_state=0).fit(np.r_[x, x.round(4), x], np.r_[y, y.round(4), y + 0.1 * np.sin(99 * y)])
    assert model.predict(x).std() < 0.4


def test_the_streamed_finish_leaves_out_copies_but_not_a_common_row():
    x, y = noise(100)
    common = torch.zeros(60, 2), (torch.arange(60) < 6).long()
    x, labels = torch.cat([x, common[0]]), torch.cat([(y > 0).long(), common[1]])
    copied = torch.cat([x, x[:50], x[:30]]), torch.cat([labels, labels[:50], labels[:30]])
    settings = recipe.Settings(n_centers=10, gamma=1.0)
    batches = list(zip(*(part.split(32) for part in copied), strict=True))
    result = recipe.finish_on_all(recipe.fit(*copied, settings, n_classes=2), batches, settings, n_classes=2)
    z = rbf_kernel(x, result.network.layer.mu.detach(), gamma=1.0)
    assert result.predict(x).numpy() == pytest.approx(Ridge(result.alpha).fit(z, np.eye(2)[labels]).predict(z))


@pytest.mark.slow
def test_a_comparison_tests_on_rows_that_have_no_copy_in_training():
    x, y = noise(60)
    settings = recipe.Settings(method="gradient", gamma=4.0, alpha=1e-6)
    assert next(recipe.compare(x.repeat(5, 1), y.repeat(5), settings, [60], 1)).error > 0.5
