"""Two gloo processes on 127.0.0.1. Run as a script, this file is one of them."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracles
import pytest
import torch
from lightning import Trainer
from oracles import array, seeded
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from rbf_torch.training import RBFModule, TensorDataModule

X = torch.randn(202, 2, generator=seeded())
Y = (2 * X[:, :1]).sin()


def train_on_this_rank(folder):
    def trained(module, data, epochs):
        options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "barebones": True}
        Trainer(max_epochs=epochs, **options).fit(module, data)
        return module.state_dict()

    rank = int(os.environ["LOCAL_RANK"])
    torch.manual_seed(rank)
    loader = DataLoader(TensorDataset(X, Y), 32, shuffle=True)
    beta_alone = RBFModule(2, 1, centers=X[:4], gamma=1.0, freeze=["mu", "gamma", "projection"], alpha=2.0)
    states = {
        "loader": trained(RBFModule(2, 1, 8, warp=4, input_noise=0.1, dropout=0.1), loader, 2),
        "all": trained(
            RBFModule(2, 1, "all", freeze=["mu"]), TensorDataModule(X[:201], Y[:201], validation_share=0), 1
        ),
        "beta": trained(beta_alone, TensorDataModule(X, Y, validation_share=0), 400),
    }
    torch.save(states, folder / f"{rank}.pt")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    common |= {"PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [
        subprocess.Popen([sys.executable, __file__, folder], env=os.environ | common | {"LOCAL_RANK": str(rank)})
        for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def test_ranks_with_different_seeds_hold_the_same_model(ranks):
    assert_close(*ranks, atol=0, rtol=0)
    assert ranks[0]["loader"]["network.head.weight"].any()


def test_all_rows_of_both_ranks_become_centres(ranks):
    assert sorted(ranks[0]["all"]["network.layer.mu"].tolist()) == sorted(X[:201].tolist())


def test_alpha_means_the_same_on_two_ranks(ranks):
    beta, _ = oracles.ridge(np.exp(-array(oracles.squared_distances(X, X[:4]))), array(Y), 2.0)
    assert pytest.approx(beta, abs=1e-3) == array(ranks[0]["beta"]["network.head.weight"]).T


if __name__ == "__main__":
    train_on_this_rank(Path(sys.argv[1]))
