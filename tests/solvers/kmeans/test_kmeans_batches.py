import numpy as np
import oracles
import pytest
import torch
from oracles import array, seeded
from sklearn.cluster import KMeans
from sources import Changing, Source
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from rbf_torch import InputError, kmeans
from rbf_torch.data import Blocks, draw_sample
from rbf_torch.solvers.kmeans import _in_passes

X = torch.randn(400, 3, generator=seeded(), dtype=torch.float64)


def refilled(x):
    class Refilled:
        def __iter__(self):
            batch = x.new_empty(40, 3)
            return (batch.copy_(part) for part in x.split(40))

    return Refilled()


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(_in_passes, "sample_size", lambda k: 32 * k)


@pytest.mark.parametrize("weighted", [False, True])
def test_steps_match_scikit_learn(device, dtype, weighted, small_tiles):
    x, weights = X.to(device, dtype) + 100, torch.rand(400).to(device)
    expected = KMeans(6, init=array(x[:6]), tol=0).fit(array(x), sample_weight=array(weights) if weighted else None)
    result = kmeans(Source(x, x, weights, batch_size=37) if weighted else Source(x, batch_size=150), 6, init=x[:6])
    assert_close(result.centers, x.new_tensor(expected.cluster_centers_))
    assert result.labels.tolist() == expected.labels_.tolist()
    assert result.inertia.item() == pytest.approx(expected.inertia_, rel=1e-5)


@pytest.mark.parametrize(
    "source",
    [
        lambda x: x.split(64),
        lambda x: [x[:0], x[:1], x[1:], x[:0]],
        lambda x: np.array_split(x.numpy(), 3),
        lambda x: [(x[:9], None, torch.ones(9)), (x[9:], "ignored")],
        lambda x: DataLoader(x, 50),
        lambda x: DataLoader(TensorDataset(x, x[:, 0]), 50),
        lambda x: DataLoader(Source(x), batch_size=None),
        refilled,
        torch.Tensor.tolist,
        lambda x: list(x.numpy()),
    ],
)
def test_every_form_of_the_rows_gives_one_result(source):
    assert_close(vars(kmeans(source(X), 5, init=X[:5])), vars(kmeans(X, 5, init=X[:5])))


@pytest.mark.parametrize("distance", ["euclidean", "cosine", torch.cdist])
@pytest.mark.parametrize(
    "options",
    [
        {"init": X[:8], "tol": 0.02},
        {"init": X[:8], "max_iter": 0},
        {"init": X[:8], "max_iter": 3},
        {"init": X[:1].expand(8, 3), "max_iter": 4},
        {"n_init": 2, "merge_rounds": 1, "max_iter": 4},
    ],
    ids=["tol", "no step", "three steps", "empty clusters", "a named start"],
)
def test_batches_give_what_one_tensor_does(device, options, distance, small_tiles):
    x, weights = X.to(device), torch.rand(400).to(device)
    expected = kmeans(x, 8, sample_weight=weights, distance=distance, generator=seeded(), **options)
    assert_close(
        vars(kmeans(Source(x, x, weights), 8, distance=distance, generator=seeded(), **options)), vars(expected)
    )


def test_a_step_takes_one_pass_and_a_small_source_two_in_all():
    source = Source(X)
    assert kmeans(source, 5, init=X[:5]).n_iter + 2 == source.passes
    source = Source(X)
    assert kmeans(source, 5).n_iter > source.passes == 2


def test_a_loader_that_shuffles_stops_at_the_same_centres():
    result, expected = kmeans(DataLoader(X, 100, shuffle=True), 5, init=X[:5]), kmeans(X, 5, init=X[:5])
    assert_close(result.centers, expected.centers)
    assert result.n_iter < expected.n_iter + 10


def test_a_sorted_source_gets_a_centre_in_every_cluster(small_sample):
    x = 30.0 * torch.arange(20)[:, None, None] + torch.randn(20, 500, 2)
    result = kmeans(Source(x.view(-1, 2), batch_size=500), 20, generator=seeded())
    assert_close(result.centers[result.centers[:, 0].argsort()], x.mean(1))


def test_the_sample_is_uniform_and_leaves_out_rows_of_no_weight(small_tiles):
    x = torch.arange(20_000.0)[:, None]
    sample = draw_sample(Blocks(Source(x, x, x[:, 0] % 2, batch_size=999)), 2000, 1, seeded(), None)
    assert len(sample.rows.unique()) == 2000
    assert (sample.rows % 2 == 1).all()
    assert sample.rows.histc(10, 0, 20_000).tolist() == pytest.approx([200] * 10, abs=50)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_rare_rows_are_found_when_there_are_no_others(distance, small_sample):
    x = torch.eye(4)[0].repeat(20_000, 1)
    x[-3:] = torch.eye(4)[1:]
    if distance == "cosine":
        x *= 2.0 ** torch.randint(9, (20_000, 1))
    assert kmeans(x.split(999), 4, distance=distance).inertia == 0


def test_tight_groups_far_apart_are_resolved_in_float32(device):
    x = torch.cat([torch.randn(300, 2), torch.randn(300, 2) + 10_000]).to(device)
    result = kmeans(Source(x), 20, init=x[::30])
    assert_close(result.centers, kmeans(x.double(), 20, init=x[::30]).centers.float())
    assert result.inertia.item() == pytest.approx(
        oracles.squared_distances(x, result.centers).amin(1).sum().item(), 1e-3
    )


def test_an_iterator_is_refused_before_it_is_read():
    batches = iter(X.split(100))
    with pytest.raises(InputError, match="can be read once"):
        kmeans(batches, 3)
    assert len(list(batches)) == 4


@pytest.mark.parametrize("x", [X, X.split(100)], ids=["tensor", "batches"])
def test_fused_reaches_the_search(x):
    with pytest.raises(InputError, match="fused=True"):
        kmeans(x, 3, init=X[:3], fused=True)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (Changing([X], []), {}, "400 rows in the first pass, and 0 in a later"),
        (Changing([X], [X[:399]]), {}, "400 rows in the first pass, and 399"),
        (Changing([X], [X, X]), {}, "400 rows in the first pass, and more"),
        ([X[:0]], {}, "no rows"),
        ([X, X[:, :2]], {}, r"shape \(rows, 3\), not \(400, 2\)"),
        (Source(X[:, 0]), {}, r"shape \(rows, columns\)"),
        ([X, X.log()], {}, "NaN at row 40[01]"),
        ([(X, X, X, X)], {}, "not 4 items"),
        ([(X, None, torch.ones(3))], {}, "one for each row"),
        ([(X, None, -torch.ones(400))], {}, "negative"),
        ([(X, None, torch.zeros(400))], {}, "0 for every row"),
        ([X], {"sample_weight": torch.ones(400)}, "weights go into each batch"),
        ([X[:2]] * 600, {"init": X[:3]}, "only 2 distinct rows"),
        ([X], {"init": X[:4]}, "init must hold k centres"),
        (X, {"group": True}, "group must be a process group"),
    ],
)
def test_bad_input_names_its_cause(x, options, message):
    with pytest.raises(InputError, match=message):
        kmeans(x, 3, **options)
