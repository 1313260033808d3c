"""Two gloo processes on 127.0.0.1. Run as a script, this file is one of them, and rank 1 dies at its end."""

import os
import sys
from pathlib import Path

import pytest
import torch
import two_ranks
from oracles import seeded
from sources import Changing, Source
from torch.testing import assert_close

import rbf_torch as rbf

X = torch.randn(500, 3, generator=seeded(), dtype=torch.float64) + torch.arange(500.0)[:, None] / 100
WEIGHTS = torch.rand(500, generator=seeded(1), dtype=torch.float64)
MANY = (30.0 * torch.arange(8)[:, None, None] + torch.randn(8, 5000, 2, generator=seeded())).view(-1, 2)
CUTS = {"uneven": 123, "first is empty": 0, "second is empty": 500}
CASES = {
    "to the end": {"init": X[:7]},
    "tol": {"init": X[:7], "tol": 0.01},
    "empty clusters": {"init": X[:1].expand(7, 3)},
    "cosine": {"init": X[:7], "distance": "cosine"},
    "a named start": {},
}
FAULTS = {
    "NaN at row 0": {"x": X * torch.nan},
    "can be read once": {"x": iter([X])},
    "and 0 in a later": {"x": Changing([X], [])},
    "differ in the number of columns": {"x": X[:, :2]},
    "differ in k": {"k": 4},
    "k must be": {"k": 0},
    "shape (rows, columns)": {"x": X[None]},
    "broken file": {"x": Changing([X], (open("broken file") for _ in range(1)))},  # noqa: SIM115
}


def work_on_this_rank(folder):
    torch.distributed.init_process_group("gloo")
    group, found = torch.distributed.group.WORLD, {}
    rank = group.rank()
    for cut, n_rows in CUTS.items():
        x, weights = (tensor.tensor_split([n_rows])[rank] for tensor in (X, WEIGHTS))
        for case, options in CASES.items():
            options = options | {"k": 7, "group": group}
            found[cut, case] = vars(rbf.kmeans(x, sample_weight=weights, generator=seeded(rank), **options))
            found[cut, case, "batches"] = vars(rbf.kmeans(Source(x, x, weights), generator=seeded(rank), **options))
        layer = rbf.RBFLayer(3, 7, dtype=torch.float64)
        found[cut, "layer"] = layer.initialize(x, generator=seeded(rank), group=group).state_dict()
    shard = MANY.tensor_split([30_000])[rank]
    found["many"] = vars(rbf.kmeans(shard.double() if rank else shard, 8, generator=seeded(rank), group=group))
    found["alone"] = rbf.kmeans([shard], 1).centers
    for message, fault in FAULTS.items():
        try:
            rbf.kmeans(**{"x": X, "k": 3, "group": group} | (fault if rank else {}))
        except Exception as error:
            found[message] = str(error)
    try:
        rbf.RBFLayer(3, 7).initialize(X[:, : 3 - rank], group=group)
    except rbf.InputError as error:
        found["width"] = str(error)
    torch.save(found, folder / f"{rank}.pt")
    rbf.kmeans(Changing([X], (os._exit(9) for _ in range(1))) if rank else X, 3, group=group)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    return folder, two_ranks.run(__file__, folder)


@pytest.fixture(scope="module")
def ranks(run):
    assert all((run[0] / f"{rank}.pt").exists() for rank in "01"), [log.read_text() for log in run[0].glob("*.log")]
    return [torch.load(run[0] / f"{rank}.pt") for rank in "01"]


def joined(first, second):
    assert_close(first | {"labels": None}, second | {"labels": None}, rtol=0, atol=0)
    return first | {"labels": torch.cat([first["labels"], second["labels"]])}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("case", CASES)
def test_two_ranks_give_what_one_process_does(ranks, cut, case):
    expected = vars(rbf.kmeans(X, 7, sample_weight=WEIGHTS, generator=seeded(), **CASES[case]))
    for key in ((cut, case), (cut, case, "batches")):
        assert_close(joined(ranks[0][key], ranks[1][key]), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("cut", CUTS)
def test_a_layer_is_set_from_the_rows_of_both(ranks, cut):
    expected = rbf.RBFLayer(3, 7, dtype=torch.float64).initialize(X, generator=seeded())
    assert_close(ranks[0][cut, "layer"], ranks[1][cut, "layer"], rtol=0, atol=0)
    assert_close(ranks[0][cut, "layer"], expected.state_dict())


def test_a_sample_of_both_shards_seeds_every_cluster(ranks):
    centers = joined(ranks[0]["many"], ranks[1]["many"])["centers"]
    assert_close(centers[centers[:, 0].argsort()], MANY.double().view(8, -1, 2).mean(1))


def test_no_group_is_this_process_alone(ranks):
    assert_close([rank["alone"][0] for rank in ranks], [shard.mean(0) for shard in MANY.tensor_split([30_000])])


def test_bad_input_on_one_rank_is_an_error_on_both(ranks):
    for rank in ranks:
        assert [message for message in FAULTS if message not in rank.get(message, "")] == []
        assert "(rows, 3), not (500, 2)" in rank["width"]
    assert ranks[0]["NaN at row 0"].startswith("On rank 1")


def test_a_rank_that_dies_ends_the_other_with_an_error(run):
    assert run[1][0] != 0
    assert run[1][1] == 9
    assert "RuntimeError" in (run[0] / "0.log").read_text()


if __name__ == "__main__":
    work_on_this_rank(Path(sys.argv[1]))
