"""`fit_ridge` on two gloo processes on 127.0.0.1. Run as a script, this file is one of them."""

import os
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import oracles
import pytest
import torch
import torch.distributed as dist
from oracles import array, seeded
from torch.testing import assert_close

import rbf_torch as rbf
from rbf_torch.solvers.cg import _memory

pytestmark = pytest.mark.slow

X = torch.randn(150, 3, dtype=torch.float64, generator=seeded())
X = X[X[:, 0].argsort()]  # so that the shards are unlike
Y = 1000 + X[:, :2].sin() + 0.2 * torch.randn(150, 2, dtype=torch.float64, generator=seeded(1))
WEIGHTS = 0.2 + torch.rand(150, dtype=torch.float64, generator=seeded(2))
WORDS = ["a" * (n % 7) + "b" * (n % 5) + "c" * (n % 3) for n in range(150)]

SHARDS = {
    "uneven": (slice(37), slice(37, None)),
    "strided": (slice(0, None, 2), slice(1, None, 2)),
    "empty tensor": (slice(0), slice(None)),
    "empty list": (slice(None), None),
}
CASES = {
    "loo": {"cv": "loo"},
    "gcv": {"cv": "gcv", "weighted": False},
    "no bias": {"alpha": 0.1, "bias": False},
    "kernel penalty": {"penalty": "kernel", "alpha": [0.01, 0.1, 1.0]},
    "kernel ridge": {"penalty": "kernel", "step": 1},
    "batches": {"batch_size": 16},
    "backbone": {"backbone": torch.nn.Tanh(), "alpha": 0.1},
    "strings": {"strings": True, "alpha": 0.1},
    "cg": {"solver": "cg", "alpha": 0.1},
    "cg in batches": {"solver": "cg", "batch_size": 64, "penalty": "kernel", "step": 15},
    "cg on all rows": {"solver": "cg", "penalty": "kernel", "step": 1, "alpha": 1.0},
    "cg on all rows, plain penalty": {"solver": "cg", "step": 1, "alpha": 1.0},
    "cg on strings": {"solver": "cg", "strings": True, "alpha": 0.1},
}


def shards_for(case):
    """Conjugate gradients talk at each step, which is slow on a busy machine."""
    return {name: SHARDS[name] for name in ("uneven", "empty list")} if case.startswith("cg") else SHARDS


def network_of(step=6, bias=True, gamma=0.5):
    return rbf.RBFNetwork(rbf.RBFLayer.from_centers(X[::step], gamma=gamma), 2, bias=bias)


@mock.patch.object(_memory, "_MOST_CENTERS_FOR_SQUARES", 100)  # so that all rows get the low-rank preconditioner
def fitted(cut, group, step=6, bias=True, weighted=True, batch_size=None, strings=False, **options):
    network, x = network_of(step, bias), WORDS if strings else X
    if strings:
        network = rbf.RBFNetwork(rbf.SimilarityLayer(WORDS[:9], "edit", gamma=0.3, dtype=torch.float64), 2)
    if cut is None:
        fit = rbf.fit_ridge(network, [], group=group, **options)
    elif batch_size:
        batches = list(zip(*(part[cut].split(batch_size) for part in (X, Y, WEIGHTS)), strict=True))
        fit = rbf.fit_ridge(network, batches, group=group, **options)
    else:
        weights = WEIGHTS[cut] if weighted else None
        fit = rbf.fit_ridge(network, x[cut], Y[cut], sample_weight=weights, group=group, **options)
    return {**network.head.state_dict(), "alpha": fit.alpha, "alphas": fit.alphas, "errors": fit.errors}


def failure(group, x=X, y=Y, gamma=0.5, **options):
    """The error's type and message, and whether the head was left alone."""
    network = network_of(gamma=gamma)
    before = network.beta.clone()
    try:
        rbf.fit_ridge(network, x, y, group=group, **options)
    except Exception as error:
        return type(error).__name__, str(error), torch.equal(network.beta, before)
    return None


class Broken:
    def __init__(self, fail, good_passes=0):
        self.fail, self.good_passes = fail, good_passes

    def __iter__(self):
        yield X, Y
        self.good_passes -= 1
        if self.good_passes < 0:
            self.fail()


def run_this_rank(folder, rank, port):
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", timedelta(seconds=60), 2, rank)
    group = dist.group.WORLD
    results = {
        (shards, case): fitted(cuts[rank], group, **options)
        for case, options in CASES.items()
        for shards, cuts in shards_for(case).items()
    }
    results["alone"] = fitted(SHARDS["uneven"][rank], None, alpha=0.1)
    faults = {
        "nan": {"x": X.index_fill(0, torch.tensor(3), torch.nan)},
        "width": {"x": X[:, :2]},
        "layer": {"gamma": 0.6},
        "alpha": {"alpha": 0.1},
        "choice": {"cv": "lo"},
        "reader": {"x": Broken(lambda: 1 / 0), "y": None},
    }
    for name, fault in faults.items():
        results[name] = failure(group, **(fault if rank == 1 else {}))
    for culprit in (0, 1):
        batches = Broken(lambda: 1 / 0, 4) if rank == culprit else [(X, Y)]
        results["reader in a step", culprit] = failure(group, batches, None, solver="cg")
    results["no rows"] = failure(group, [], None)
    results["no weight"] = failure(group, sample_weight=torch.zeros(150))
    torch.save(results, folder / f"{rank}.pt")
    results["death"] = failure(group, Broken(lambda: rank and os._exit(3), 4), None, solver="cg")
    results["after a death"] = failure(group)
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()  # or gloo may abort as Python exits


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    env = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [subprocess.Popen([sys.executable, __file__, folder, str(rank), str(port)], env=env) for rank in (0, 1)]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 3]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", CASES)
def test_ranks_get_the_result_of_one_process(ranks, case):
    expected = fitted(slice(None), None, **CASES[case])
    for shards in shards_for(case):
        assert_close(ranks[0][shards, case], ranks[1][shards, case], atol=0, rtol=0)
        assert_close(ranks[0][shards, case], expected, atol=1e-6, rtol=1e-9, msg=f"{shards}: {{}}".format)


def test_without_a_group_each_process_is_alone(ranks):
    for results, cut in zip(ranks, SHARDS["uneven"], strict=True):
        z = array(oracles.activations(network_of().layer, X[cut]))
        beta, _ = oracles.ridge(z, array(Y[cut]), 0.1, array(WEIGHTS[cut]))
        assert pytest.approx(beta, abs=1e-8) == array(results["alone"]["weight"]).T


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("nan", "NaN at row 3"),
        ("width", "(rows, 3)"),
        ("layer", "differ in their layer"),
        ("alpha", "differ in their alpha"),
        ("choice", "Did you mean 'loo'"),
        ("no rows", "no rows on any rank"),
        ("no weight", "0 for every row"),
    ],
)
def test_bad_input_on_one_rank_is_an_error_on_all(ranks, fault, words):
    for results in ranks:
        kind, message, head_is_kept = results[fault]
        assert (kind, words in message, head_is_kept) == ("InputError", True, True)


def test_a_failing_reader_stops_the_other_rank(ranks):
    assert ranks[0]["reader"] == ("RuntimeError", "On rank 1: division by zero", True)
    assert ranks[1]["reader"] == ("ZeroDivisionError", "division by zero", True)


@pytest.mark.parametrize("culprit", [0, 1])
def test_a_failure_amid_conjugate_gradients_stops_the_other_rank(ranks, culprit):
    expected = ("RuntimeError", f"On rank {culprit}: division by zero", True)
    assert ranks[1 - culprit]["reader in a step", culprit] == expected


@pytest.mark.parametrize("moment", ["death", "after a death"])
def test_when_a_rank_dies_the_other_raises_and_keeps_its_head(ranks, moment):
    kind, _, head_is_kept = ranks[0][moment]
    assert (kind.endswith("Error"), head_is_kept) == (True, True)


if __name__ == "__main__":
    run_this_rank(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
