import math

import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import array, seeded
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from torch.testing import assert_close

from rbf_torch import InputError, kmeans
from rbf_torch.solvers import quick_centers

STARTS = ["k-means++", "random", "uniform"]


def manhattan(a, b):
    return torch.cdist(a, b, p=1)


DISTANCES = [("euclidean", "sqeuclidean"), ("cosine", "cosine"), (manhattan, "cityblock")]


def blobs_on_a_grid(side, device):
    means = 20.0 * torch.cartesian_prod(torch.arange(side), torch.arange(side))
    return means.to(device), (means + torch.randn(30, len(means), 2)).to(device)


@pytest.mark.parametrize("weighted", [False, True])
def test_steps_match_scikit_learn(device, dtype, weighted, small_tiles):
    x = torch.randn(400, 3).to(device, dtype) + 100
    weights = torch.rand(400).to(device) if weighted else None
    expected = KMeans(6, init=array(x[:6]), tol=0).fit(array(x), sample_weight=array(weights) if weighted else None)
    result = kmeans(x, 6, init=x[:6], sample_weight=weights)
    assert_close(result.centers, x.new_tensor(expected.cluster_centers_))
    assert result.labels.tolist() == expected.labels_.tolist()
    assert result.inertia.item() == pytest.approx(expected.inertia_, rel=1e-5)


@pytest.mark.parametrize("init", STARTS)
@pytest.mark.parametrize(("distance", "in_scipy"), DISTANCES)
def test_batches_and_restarts_report_true_labels_and_inertia(device, init, distance, in_scipy, small_tiles):
    x, weights = torch.randn(3, 150, 4, dtype=torch.float64).to(device), torch.rand(3, 150).to(device)
    result = kmeans(x, 5, init=init, n_init=3, distance=distance, merge_rounds=2, sample_weight=weights)
    assert result.history.shape == (3, result.n_iter + 1)
    assert (result.history.diff() <= 0).all()
    for index in range(3):
        distances = cdist(array(x[index]), array(result.centers[index]), in_scipy)
        assert result.labels[index].tolist() == distances.argmin(1).tolist()
        assert result.inertia[index].item() == pytest.approx(distances.min(1) @ array(weights[index]))


def test_data_sets_in_a_batch_are_independent(device):
    x = torch.randn(4, 200, 2, dtype=torch.float64).to(device) + torch.arange(4, device=device)[:, None, None]
    for rows, centers in zip(array(x), array(kmeans(x, 5, init=x[:, :5]).centers), strict=True):
        np.testing.assert_allclose(centers, KMeans(5, init=rows[:5], tol=0).fit(rows).cluster_centers_, atol=1e-10)


@pytest.mark.parametrize("init", STARTS)
@pytest.mark.parametrize(("distance", "in_scipy"), DISTANCES)
def test_the_error_never_rises(device, init, distance, in_scipy):
    x = torch.randn(300, 3).to(device) ** 3
    runs = [kmeans(x, 20, init=init, max_iter=steps, distance=distance, generator=seeded()) for steps in range(8)]
    errors = np.array([cdist(array(x), array(run.centers), in_scipy).min(1).sum() for run in runs])
    assert (np.diff(errors) <= 1e-6 * errors[0]).all()
    assert errors[-1] < errors[0]


@pytest.mark.parametrize("init", STARTS)
def test_a_seed_repeats_exactly_and_leaves_the_global_stream(device, init):
    x, state = torch.randn(3000, 5).to(device), torch.get_rng_state()
    first, again, other = (kmeans(x, 30, init=init, max_iter=5, generator=seeded(seed)).centers for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_starts_are_rows_or_lie_in_the_box(device):
    x = (torch.rand(50, 2) * torch.tensor([1, 100]) + 7).double().to(device)
    rows, box = (kmeans(x, 40, init=init, max_iter=0).centers for init in ("random", "uniform"))
    assert len(rows.unique(dim=0)) == 40
    assert cdist(array(rows), array(x)).min(1).max() < 1e-12
    assert ((box >= x.amin(0)) & (box <= x.amax(0))).all()
    assert cdist(array(box), array(x)).min() > 1e-6


def test_the_default_start_is_as_good_as_scikit_learns(device):
    x = make_blobs(10_000, 16, centers=200, cluster_std=3, random_state=0)[0]
    ours = [kmeans(torch.tensor(x).to(device), 200, max_iter=10, generator=seeded(s)).inertia.item() for s in range(3)]
    theirs = [KMeans(200, max_iter=10, random_state=seed).fit(x).inertia_ for seed in range(3)]
    assert np.mean(ours) < 1.02 * np.mean(theirs)


def test_restarts_find_what_one_run_misses(device):
    means, x = blobs_on_a_grid(2, device)
    x, least = x.reshape(-1, 2), (x - x.mean(0)).square().sum().item()

    def inertias(n_init):
        return [
            kmeans(x, len(means), init="random", n_init=n_init, generator=seeded(s)).inertia.item() for s in range(8)
        ]

    assert max(inertias(1)) > 2 * least
    assert inertias(20) == pytest.approx([least] * 8)


def test_merging_leaves_a_local_minimum(device):
    _, x = blobs_on_a_grid(6, device)
    rows, least = x.reshape(-1, 2), (x - x.mean(0)).square().sum().item()
    assert kmeans(rows, 36, init="random", generator=seeded()).inertia > 2 * least
    assert kmeans(rows, 36, init="random", merge_rounds=12, generator=seeded()).inertia.item() == pytest.approx(least)


def test_a_tie_goes_to_the_first_centre(device, dtype, small_tiles):
    x, centers = torch.randint(9, (300, 2)).to(device, dtype), torch.randint(9, (12, 2))
    expected = cdist(array(x), array(centers), "sqeuclidean").argmin(1)
    assert kmeans(x, 12, init=centers, max_iter=0).labels.tolist() == expected.tolist()


def test_empty_clusters_are_reseeded(device):
    result = kmeans(torch.randn(100, 2).to(device), 20, init=torch.full((20, 2), 1e3), max_iter=1)
    assert len(result.labels.unique()) == 20


@given(counts=st.lists(st.integers(1, 60), min_size=1, max_size=12), init=st.sampled_from(STARTS))
def test_as_many_centres_as_distinct_rows_leave_no_error(counts, init):
    x = torch.randn(len(counts), 3, generator=seeded()).repeat_interleave(torch.tensor(counts), 0)
    result = kmeans(x, len(counts), init=init, generator=seeded())
    assert_close(result.centers[result.labels], x)


@pytest.mark.parametrize("init", STARTS)
def test_rows_of_no_weight_attract_no_centre(device, init):
    x = torch.cat([torch.randn(50, 2), torch.randn(50, 2) + 100]).to(device)
    weights = (torch.arange(100) < 50).to(device)
    assert kmeans(x, 5, init=init, sample_weight=weights, merge_rounds=2).centers.abs().max() < 5


def test_tight_groups_far_apart_are_resolved_in_float32(device):
    x = torch.cat([torch.randn(300, 2), torch.randn(300, 2) + 10_000]).to(device)
    result = kmeans(x, 20, generator=seeded())
    distances = oracles.squared_distances(x, result.centers)
    assert result.inertia.item() == pytest.approx(distances.amin(1).sum().item(), rel=1e-3)
    assert result.inertia < 1.15 * KMeans(20, random_state=0).fit(array(x)).inertia_


def test_rows_whose_squares_overflow_float32(device):
    x = 1e25 * torch.tensor([[0.0], [2.0], [10.0], [12.0]], device=device)
    assert sorted(kmeans(x, 2, generator=seeded()).centers.flatten().tolist()) == pytest.approx([1e25, 11e25])


def test_cosine_groups_by_direction_and_survives_a_zero_row(device):
    x = torch.tensor([[1.0, 0], [900, 1], [0, 2], [1, 800], [0, 0]], device=device)
    result = kmeans(x, 2, distance="cosine", n_init=4)
    assert result.labels[0] == result.labels[1] != result.labels[2] == result.labels[3]
    assert result.inertia.item() == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_more_rows_than_multinomial_takes(device):
    x = torch.zeros(2**24 + 1, 1, device=device)
    x[1], x[-1] = 1, 1e4
    assert sorted(kmeans(x, 2, max_iter=1).centers.flatten().tolist()) == pytest.approx([0, 1e4], abs=1e-3)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (torch.eye(3).repeat(4, 1), {"k": 5}, "only 3 distinct rows. Use at most 3"),
        (torch.eye(3), {"k": 3, "sample_weight": torch.tensor([1, 1, 0])}, "2 distinct rows of positive weight"),
        (torch.eye(3), {"k": 0}, "k must be a whole number"),
        (torch.zeros(3), {"k": 1}, r"shape \(rows, columns\)"),
        (torch.zeros(0, 3), {"k": 1}, "no rows"),
        (torch.tensor([[0, 1], [2, math.nan]]), {"k": 1}, "NaN at row 1, column 1"),
        (torch.tensor([[[0.0]], [[-math.inf]]]), {"k": 1}, "infinity at data set 1, row 0, column 0"),
        (torch.eye(3), {"k": 2, "init": torch.eye(3)}, "init must hold k centres"),
        (torch.eye(3), {"k": 2, "init": "randm"}, "Did you mean 'random'"),
        (torch.eye(3), {"k": 2, "distance": "cos"}, "Did you mean 'cosine'"),
        (torch.eye(3), {"k": 2, "distance": lambda a, b: a.sum(-1)}, "as torch.cdist does"),
        (torch.eye(3), {"k": 2, "sample_weight": torch.ones(2)}, "one for each row"),
        (torch.eye(3), {"k": 2, "sample_weight": -torch.ones(3)}, "negative"),
        (torch.eye(3), {"k": 2, "sample_weight": torch.zeros(3)}, "0 for every row"),
    ],
)
def test_bad_input_names_its_cause(x, options, message):
    with pytest.raises(InputError, match=message):
        kmeans(x, **options)


@pytest.mark.parametrize("weighted", [False, True])
def test_wide_rows_near_a_subspace_get_the_means_of_their_groups(device, weighted):
    groups = torch.arange(3200) % 400
    x = (10 * torch.randn(400, 20) @ torch.randn(20, 400))[groups] + torch.randn(3200, 400)
    weights = 1 + torch.rand(3200) * weighted
    means = (x * weights[:, None]).view(8, 400, 400).sum(0) / weights.view(8, 400, 1).sum(0)
    centers = quick_centers(x.to(device), 400, sample_weight=weights.to(device) if weighted else None)
    assert (torch.cdist(means.double(), centers.cpu().double()).amin(1) < 0.01).sum() >= 390
