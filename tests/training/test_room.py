import re

import pytest
import torch
from lightning import Trainer
from oracles import seeded
from sources import Source
from test_memory import LargestTensor
from torch.utils.data import DataLoader, TensorDataset

import rbf_torch as rbf
from rbf_torch import InputError
from rbf_torch.training import RBFModule, TensorBatches

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

X = torch.randn(2048, 4, generator=seeded())
LOADERS = {
    "tensors": lambda size: TensorBatches(X, X[:, 0], batch_size=size),
    "loader": lambda size: DataLoader(TensorDataset(X, X[:, 0]), size, shuffle=True),
    "source": lambda size: Source(X, X[:, 0], batch_size=size),
}


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("rbf_torch.memory._SMALL_ESTIMATE", 0)
    monkeypatch.setattr("rbf_torch.memory.free_memory", lambda device: 2**18)


def fit(module, loader):
    Trainer(accelerator="cpu", barebones=True, max_epochs=1).fit(module, loader)


def advised(refusal):
    return int(re.search(r"at most ([\d,]+)", str(refusal.value))[1].replace(",", ""))


def test_a_network_that_no_machine_holds_is_refused_before_it_is_built():
    with pytest.raises(InputError, match=r"1,000,000,000,000 centres .* Use at most"):
        RBFModule(100, 1, 10**12)


@pytest.mark.parametrize("loader", LOADERS.values(), ids=LOADERS)
def test_too_large_a_batch_is_refused_before_the_start_with_a_size_that_runs(little_memory, loader):
    module = RBFModule(4, 1, 64)
    with pytest.raises(InputError, match="Use batches of at most") as refusal:
        fit(module, loader(2048))
    assert not module.initialized
    assert advised(refusal) * 64 * 4 < 2**18
    fit(module, loader(advised(refusal)))


def test_batches_of_unknown_size_are_refused_before_their_step(little_memory):
    with pytest.raises(InputError, match="batches of 2,048 row"):
        fit(RBFModule(4, 1, 64, mix_batches=False), LOADERS["source"](2048))


def test_too_many_centres_are_refused_with_a_number_that_runs(little_memory):
    with pytest.raises(InputError, match=r"Use at most \S+ centres") as refusal:
        fit(RBFModule(4, 1, "all"), LOADERS["tensors"](256))
    fit(RBFModule(4, 1, advised(refusal)), LOADERS["tensors"](256))


def test_nothing_from_a_source_grows_with_rows_times_centres(monkeypatch):
    monkeypatch.setattr("rbf_torch.ops._devices._CPU_ELEMENTS", 2**16)
    x = torch.randn(10_000, 4)
    source, module = Source(x, x[:, 0].sort().values, batch_size=500), RBFModule(4, 1, 256)
    with LargestTensor() as largest:
        rbf.kmeans(source, 256, init=x[:256], max_iter=1)
        fit(module, source)
        module.network.layer.initialize(source, centers="random")
        module.network.predict([x])
    assert len(x) <= largest.elements < len(x) * 256 / 8
