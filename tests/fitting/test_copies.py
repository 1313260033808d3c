"""Copies of a row are told from rows that are equal by chance, and `select` and novelty are not fooled by them."""

import numpy as np
import pytest
import torch
from sklearn.datasets import make_blobs
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from rbf_torch import InputError, Novelty, RBFLayer, RBFNetwork, fit_ridge, ops, select
from rbf_torch.data import Rows, find_copies


@pytest.fixture
def random():
    return np.random.default_rng(0)


def found(x, y):
    return find_copies(torch.tensor(x).double(), torch.tensor(y).double().reshape(len(x), -1))


def one_hot(levels):
    return np.eye(levels.max() + 1)[levels].reshape(len(levels), -1)


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("counts", [[2], [1, 1, 1, 3], [1, 5, 2, 40]], ids=["pasted", "part", "uneven"])
@pytest.mark.parametrize("kind", ["continuous", "line", "integers", "categories", "zeros"])
def test_copies_are_found_and_only_the_first_counts(random, kind, counts, classes):
    x = {
        "continuous": random.normal(size=(120, 3)),
        "line": np.linspace(0, 1, 120)[:, None],
        "integers": random.integers(6, size=(120, 7)),
        "categories": one_hot(random.integers(6, size=(120, 7))),
        "zeros": np.c_[random.normal(size=120), np.zeros(120)],
    }[kind]
    y, source = random.normal(size=120), random.permutation(np.arange(120).repeat(np.resize(counts, 120)))
    signs = np.where(x[source] == 0, random.choice([-1.0, 1.0], x[source].shape), 1)
    copies = found(x[source] * signs, (y > 0 if classes else y)[source])
    assert adjusted_rand_score(source, copies.groups) == 1
    assert copies.observations.nonzero().flatten().tolist() == sorted(np.unique(source, return_index=True)[1])


@pytest.mark.parametrize(("n_rows", "n_columns"), [(100, 1), (100, 3), (2000, 5), (100, 40)])
@pytest.mark.parametrize("rounded", [np.float32, lambda values: values.round(4)], ids=["float32", "digits"])
def test_copies_may_differ_by_rounding(random, n_rows, n_columns, rounded):
    x, y = 10 + random.normal(size=(n_rows, n_columns)), random.normal(size=n_rows)
    copies = found(np.r_[x, rounded(x)], np.r_[y, rounded(y)])
    assert copies.groups[:n_rows].tolist() == copies.groups[n_rows:].tolist()
    assert len(copies.groups.unique()) > 0.9 * n_rows
    assert copies.observations.tolist() == [1] * n_rows + [0] * n_rows


def test_measurements_at_one_continuous_x_stay_together_and_all_count(random):
    source = np.arange(100).repeat(3)
    copies = found(random.normal(size=(100, 2))[source], random.normal(size=300))
    assert adjusted_rand_score(source, copies.groups) == 1
    assert copies.observations.tolist() == [1] * 300


@pytest.mark.parametrize("encoded", [np.asarray, one_hot], ids=["integers", "one-hot"])
@pytest.mark.parametrize(("n_columns", "n_levels"), [(2, 2), (3, 2), (10, 2), (1, 24), (5, 4), (2, 30)])
def test_rows_that_are_equal_by_chance_are_no_copies_until_the_table_is_pasted(random, encoded, n_columns, n_levels):
    levels = random.integers(n_levels, size=(1000, n_columns))
    x, parity, noise = encoded(levels), levels.sum(1) % 2, random.normal(size=1000)
    for y in (parity, parity ^ (noise > 1), noise, noise.round(2), noise.clip(0)):
        assert found(x, y) is None
        if len(np.unique(np.c_[x, y], axis=0)) > 14:
            assert found(np.r_[x, x], np.r_[y, y]).observations.sum() == 1000


@pytest.mark.parametrize("counts", [[50] * 4, [22, 30, 24, 24]])
def test_a_repeated_truth_table_has_no_copies(counts):
    assert found(np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], counts, 0), np.repeat([0, 1, 1, 0], counts)) is None


def test_a_measured_y_shows_the_copies_among_rows_that_are_equal_by_chance(random):
    source = np.arange(400).repeat(random.integers(1, 4, 400))
    copies = found(random.integers(2, size=(400, 3))[source], random.normal(size=400)[source])
    assert adjusted_rand_score(source, copies.groups) == 1


def test_a_row_that_keeps_coming_with_either_class_is_no_copy(random):
    assert found(np.r_[random.normal(size=(200, 3)), np.zeros((100, 3))], random.random(300) < 0.1) is None


def test_rows_that_are_merely_close_are_no_copies(random):
    line, plane = random.random((5000, 1)), random.random((40, 2))
    clustered = np.r_[plane, plane[0] + 1e-3 * random.random((60, 2))]
    squashed = np.c_[np.r_[line[:299, 0], 999999], random.integers(2, size=300)]
    for x in (line, line[:300], np.linspace(0, 1, 3000)[:, None], clustered, squashed):
        assert found(x, np.sin(x[:, 0])) is None


def test_one_column_of_few_digits_repeats_by_chance(random):
    assert found(random.uniform(-2, 2, (400, 1)).round(2), random.normal(size=400)) is None


@pytest.mark.parametrize(("n_places", "n_rows"), [(12, 48), (15, 300), (60, 500), (200, 2000)])
def test_places_that_are_measured_many_times_will_come_again(random, n_places, n_rows):
    place, noise = random.integers(n_places, size=n_rows), random.normal(size=n_rows)
    x, level = random.random((n_places, 2))[place], random.normal(size=n_places)[place]
    for columns in (x, x[:, :1], np.c_[one_hot(place), x[:, 0]]):
        assert found(columns, level + 0.1 * noise) is None
        assert found(columns, level + noise > 0) is None


def test_a_few_places_that_each_have_their_own_y_are_looked_up(random):
    place = random.integers(40, size=1000)
    y = random.normal(size=40)[place]
    assert found(one_hot(place), y) is found(place[:, None], y) is None
    assert found(random.random((40, 2))[place], y > 0) is None


def test_few_rows_of_many_digits_are_copies_however_often_they_come(random):
    source = random.integers(30, size=600)
    assert found(random.random((30, 2))[source], random.normal(size=30)[source]).observations.sum() == 30


@pytest.mark.parametrize(("n_rows", "times"), [(8, 10), (20, 4)])
def test_a_short_table_that_is_pasted_has_copies(random, n_rows, times):
    source = np.tile(np.arange(n_rows), times)
    copies = found(random.normal(size=(n_rows, 2))[source], random.normal(size=n_rows)[source])
    assert adjusted_rand_score(source, copies.groups) == 1


@pytest.mark.parametrize(("n_blobs", "spread"), [(12, 0.05), (30, 0.02), (60, 0.001)])
def test_tight_clusters_are_no_rounded_copies(random, n_blobs, spread):
    x, blob = make_blobs(300, centers=n_blobs, cluster_std=spread, random_state=0)
    for y in (one_hot(blob), blob % 2, random.normal(size=n_blobs)[blob] + 0.1 * random.normal(size=300)):
        assert found(x, y) is None


@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_finite_differences_are_no_rounded_copies(random, n_columns):
    x = (random.random((30, 1, n_columns)) + 1e-3 * np.eye(n_columns + 1, n_columns)).reshape(-1, n_columns)
    assert found(x, np.sin(3 * x).sum(1)) is None


def test_close_rows_with_another_y_are_no_rounded_copies(random):
    x = random.normal(size=(100, 3))
    assert found(np.r_[x, x + 1e-3 * random.normal(size=x.shape)], random.normal(size=200)) is None


@pytest.mark.parametrize("n_rows", [100, 500, 3000])
def test_a_skewed_column_with_a_rare_event_has_no_copies(random, n_rows):
    price, is_event = random.lognormal(3, 1, (n_rows, 1)).round(), random.random(n_rows) < 0.03
    for y in (is_event, is_event * random.lognormal(3, 0.3, n_rows).round(2)):
        assert found(price, y) is None


def test_columns_that_depend_on_each_other_repeat_without_copies(random):
    party, trait = random.integers(2, size=(1000, 1)), random.normal(size=(1000, 1))
    assert found(random.random((1000, 16)) < 0.04 + 0.92 * party, party) is None
    ratings = (3 + trait + 0.6 * random.normal(size=(1000, 5))).round().clip(1, 5)
    assert found(ratings, trait + 0.5 * random.normal(size=(1000, 1)) > 0) is None


@pytest.mark.parametrize("n_bits", [2, 4, 6])
@pytest.mark.parametrize("times", [2, 25])
def test_a_longer_truth_table_has_no_copies(n_bits, times):
    x = np.tile(np.arange(2**n_bits)[:, None] >> np.arange(n_bits) & 1, (times, 1))
    assert found(x, x.sum(1) % 2) is None


@pytest.mark.parametrize("copied", ["four times and a row", "unevenly", "half"])
@pytest.mark.parametrize("target", ["classes", "integers", "digits"])
@pytest.mark.parametrize("kind", ["age and region", "ratings", "grid"])
def test_copies_of_noise_are_found_in_coarse_columns(random, kind, target, copied):
    x = {
        "age and region": np.c_[random.integers(18, 80, 150), one_hot(random.integers(4, size=150))],
        "ratings": random.integers(1, 6, (150, 4)),
        "grid": np.indices((15, 10)).reshape(2, -1).T,
    }[kind]
    noise = random.normal(size=150)
    y = {"classes": noise > 0, "integers": (50 + 10 * noise).round(), "digits": noise}[target]
    counts = {"four times and a row": [5] + [4] * 149, "unevenly": random.integers(1, 7, 150), "half": [1, 2] * 75}
    source = np.arange(150).repeat(counts[copied])
    copies = found((x[source] - x.mean(0)) / x.std(0), y[source])
    assert len(np.unique(np.c_[source, copies.groups], axis=0)) == 150  # no row is parted from its copies
    assert len(np.unique(np.c_[x, y], axis=0)) <= copies.observations.sum() <= 150


def test_a_grid_has_copies_where_only_y_was_rounded(random):
    x, y = np.indices((10, 10)).reshape(2, -1).T, random.normal(size=100)
    assert found(np.r_[x, x], np.r_[y, np.float32(y)]).observations.tolist() == [1] * 100 + [0] * 100


@pytest.mark.parametrize("by_class", [False, True])
def test_splits_and_folds_part_no_group_and_score_each_once(device, random, by_class):
    source = torch.tensor(np.arange(50).repeat(random.integers(1, 9, 50)), device=device)
    rows = Rows(source[:, None].double(), torch.eye(2).double()[source % 2]).in_groups(source)
    fitted, held_out = rows.split(10, by_class, ops.seeded(0))
    assert len(held_out) == 10
    for seen, unseen in [(fitted, held_out), *rows.folds(4, by_class)]:
        assert sorted(seen.x.unique().tolist() + unseen.x.flatten().tolist()) == list(range(50))


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_selects_scores_are_those_of_leaving_each_group_out(device, random, task):
    source = np.arange(30).repeat(random.integers(1, 5, 30))
    x, y = random.normal(size=(30, 2))[source], random.normal(size=len(source))
    y = y if task == "regression" else (y > 0).astype(int)
    targets, z = y[:, None] if task == "regression" else np.eye(2)[y], rbf_kernel(x, gamma=2.0)
    chosen = select(torch.tensor(x).to(device), y, n_centers="all", gamma=2.0, alpha=0.1, task=task)
    outputs = cross_val_predict(Ridge(0.1), z, targets, groups=source, cv=LeaveOneGroupOut()).reshape(targets.shape)
    assert chosen.best.mse == pytest.approx(((outputs - targets) ** 2).mean())
    if task == "classification":
        assert chosen.best.error == pytest.approx((outputs.argmax(1) != y).mean())
    expected = Ridge(0.1).fit(z, targets).predict(z).reshape(targets.shape)
    assert chosen.network.predict(torch.tensor(x)).cpu().numpy() == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"alpha": [1e-6, 1e3]}], ids=["dropped", "kept"])
@pytest.mark.parametrize("most_left_out", [5000, 50], ids=["leave-one-out", "held out"])
def test_select_does_not_learn_copied_noise(monkeypatch, options, most_left_out):
    monkeypatch.setattr("rbf_torch.fitting._select._LEAVE_ONE_OUT_ROWS", most_left_out)
    x, y = torch.randn(100, 3).double(), torch.randn(100).double()
    chosen = select(x.repeat(4, 1), y.repeat(4), n_centers=[4, 100], gamma=[0.1, 3], generator=ops.seeded(0), **options)
    assert chosen.best.mse > 0.4
    assert chosen.network.predict(x).std() < 0.4


def test_select_can_be_told_that_there_are_no_copies():
    x, y = torch.randn(30, 3).double().repeat(4, 1), torch.randn(30).double().repeat(4)
    assert select(x, y, n_centers=30, gamma=3.0, copies=torch.arange(120)).best.mse < 1e-6
    with pytest.raises(InputError, match="each of the 120 rows"):
        select(x, y, copies=torch.arange(30))
    with pytest.raises(InputError, match="1 with its copies"):
        select(x, y, copies=torch.zeros(120))


def test_new_rows_are_not_novel_because_the_training_rows_had_copies():
    novelty = Novelty.fit(torch.randn(100, 3).repeat(10, 1), generator=ops.seeded(0))
    assert (novelty(torch.randn(2000, 3)) > 1).double().mean() < 0.05


def test_fit_ridge_does_not_choose_an_alpha_that_learns_copied_noise(device):
    x, y = torch.randn(100, 3, device=device).double(), torch.randn(100, device=device).double()
    network = RBFNetwork(RBFLayer.from_centers(x, gamma=1.0), 1)
    fit = fit_ridge(network, x.repeat(4, 1), y.repeat(4), alpha=[4e-4, 4.0, 400.0])
    assert fit.errors.tolist() == pytest.approx(fit_ridge(network, x, y, alpha=[1e-4, 1.0, 100.0]).errors.tolist())
    assert fit.alpha > 1
