import itertools
from types import SimpleNamespace

import pytest
import torch
from lightning import Callback, Trainer
from oracles import seeded
from scipy.stats import spearmanr
from sources import Changing, Source
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from rbf_torch import InputError, RBFWarning
from rbf_torch.training import RBFModule, StreamedBatches
from rbf_torch.training._survey import Survey

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

X = torch.randn(4000, 2, generator=seeded())
Y = (2 * X[:, 0]).sin() + 0.5 * X[:, 1]
ORDER = Y.argsort()


class Watch(Callback):
    def __init__(self):
        self.targets, self.rates = [], []

    def on_train_batch_start(self, trainer, module, batch, _):
        self.targets.append(batch[1].cpu())
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])


class Endless:
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        return itertools.cycle(self.source)


@pytest.fixture
def fit(device):
    def fit(module, source, **options):
        watch = Watch()
        Trainer(accelerator=device.type, devices=1, barebones=True, callbacks=[watch], **options).fit(module, source)
        return watch

    return fit


@pytest.mark.parametrize("buffer_bytes", [2**26, 3000, 200])
def test_an_epoch_holds_each_row_once_in_an_order_of_its_own(buffer_bytes, tmp_path):
    numbers = torch.arange(1000)
    tensors = torch.randn(1000, 3, 2).bfloat16().mT, numbers, numbers % 3 == 0
    batches = StreamedBatches(Source(*tensors), batch_size=30, buffer_bytes=buffer_bytes, folder=tmp_path)
    first, second = ([torch.cat(parts) for parts in zip(*batches, strict=True)] for _ in range(2))
    assert_close(first, [tensor[first[1]] for tensor in tensors], rtol=0, atol=0)
    assert first[1].sort().values.tolist() == numbers.tolist()
    assert abs(spearmanr(first[1], numbers).statistic) < 0.12
    assert (first[1] == second[1]).sum() < 20
    assert (len(batches), {len(x) for x, *_ in batches}) == (34, {29, 30})
    batches.set_epoch(0)
    assert torch.equal(torch.cat([y for _, y, _ in batches]), first[1])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_sorted_source_gives_as_good_a_model_as_a_shuffled_one(fit, task):
    y, n_outputs = (Y, 1) if task == "regression" else (torch.bucketize(Y, torch.tensor([-0.5, 0.5])), 3)

    def error(source, **options):
        module = RBFModule(2, n_outputs, 24, task=task, seed=0, **options)
        fit(module, source, max_epochs=3)
        outputs = module(X).detach()
        return (outputs[:, 0] - y).std() if task == "regression" else nn.functional.cross_entropy(outputs, y)

    shuffled, source = error(Source(X, y, batch_size=100)), Source(X[ORDER], y[ORDER], batch_size=100)
    assert error(source) < 1.25 * shuffled
    assert error(StreamedBatches(source, buffer_bytes=2000)) < 1.25 * shuffled
    assert error(source, mix_batches=False) > 2 * shuffled


@pytest.mark.parametrize(
    "source",
    [
        list,
        lambda source: [(x.numpy(), y.numpy(), None) for x, y in source],
        lambda source: DataLoader(source, batch_size=None),
        lambda source: DataLoader(list(source), batch_size=None, shuffle=True),
        lambda source: DataLoader(TensorDataset(*source.tensors), 500),
    ],
)
@pytest.mark.parametrize("limit", [{"max_epochs": 1}, {"max_steps": 4}])
def test_every_form_of_a_sorted_source_is_mixed(fit, source, limit):
    watch = fit(RBFModule(2, 1, 4), source(Source(X[ORDER], Y[ORDER], batch_size=500)), **limit)
    assert len(watch.targets) == limit.get("max_steps", 8)
    assert min(y.std() for y in watch.targets) > 0.8 * Y.std()


def test_a_shuffled_source_keeps_its_order_and_gets_one_cycle_and_its_penalty(fit):
    modules = [RBFModule(2, 1, 4, alpha=50.0, seed=0) for _ in range(2)]
    source = Source(X, Y, batch_size=500)
    watch = fit(modules[0], source, max_epochs=2)
    assert torch.equal(torch.cat(watch.targets), Y.repeat(2))
    assert watch.rates[0] < 0.1 * max(watch.rates) > watch.rates[-1]
    fit(modules[1], DataLoader(list(source), batch_size=None), max_epochs=2)
    assert_close(modules[0].state_dict(), modules[1].state_dict())


def test_a_long_list_of_shuffled_batches_is_one_loader(fit):
    assert len(fit(RBFModule(2, 1, 4), [(X, Y)] * 10, max_steps=2).targets) == 2


def test_centres_start_from_all_of_a_long_sorted_source(fit):
    means = 30.0 * torch.arange(8)[:, None].expand(8, 2)
    x = (means[:, None] + torch.randn(8, 12_000, 2)).view(-1, 2)
    module = RBFModule(2, 1, 8, freeze=["mu"])
    fit(module, Source(x, torch.randn(len(x)), batch_size=2000), max_steps=1)
    assert_close(module.network.layer.mu.sort(0).values, means, atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("y", "is_ordered"),
    [(Y, False), (Y.exp() ** 6, False), (0 * Y + 0.1, False), (Y[ORDER], True), (torch.arange(4000) > 3900, True)],
)
def test_order_is_told_from_chance(y, is_ordered):
    assert Survey(Source(X, y, batch_size=7)).read().is_sorted == is_ordered


@pytest.mark.parametrize("limit", [{"max_steps": 3}, {"max_epochs": 1, "limit_train_batches": 3}])
def test_a_source_with_no_end_is_trained_on(fit, limit, monkeypatch):
    monkeypatch.setattr("rbf_torch.training._loaders._MOST_BATCHES", 50)
    assert len(fit(RBFModule(2, 1, 4), Endless(Source(X, Y, batch_size=2000)), **limit).targets) == 3
    with pytest.warns(RBFWarning, match="may have no end.*StreamedBatches"):
        fit(RBFModule(2, 1, 4), Endless(Source(X[ORDER], Y[ORDER], batch_size=2000)), **limit)


def test_sorted_batches_of_several_shapes_get_a_warning(fit):
    source = [
        (x[..., None].repeat(1, 1, 1 + index), y) for index, (x, y) in enumerate(Source(X, Y[ORDER], batch_size=999))
    ]
    with pytest.warns(RBFWarning, match="cannot be shuffled"):
        fit(RBFModule(2, 1, 4, backbone=nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten())), source, max_epochs=1)


@pytest.mark.parametrize("is_initialized", [False, True])
def test_an_iterator_is_refused_before_it_is_read(fit, is_initialized):
    module, batches = RBFModule(2, 1, 4), iter(Source(X, Y, batch_size=1000))
    if is_initialized:
        module.initialize(X, Y)
    with pytest.raises(InputError, match="can be read once"):
        fit(module, batches, max_epochs=2)
    assert len(list(batches)) == 4


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: Changing([(X, Y)], []), "and 0 in a later"),
        (lambda: Changing([(X, Y[ORDER])], [(X[:9], Y[:9])]), "4,000 rows in the first pass, and 9"),
        (lambda: Changing([(X, Y[ORDER])], [(X, Y)] * 2), "and more"),
        (lambda: Changing([(X, Y[ORDER])], [(X.double(), Y)]), "changed in shape or dtype"),
        (lambda: Source(X[:0], Y[:0]), "no rows"),
        (lambda: StreamedBatches(iter([])), "can be read once"),
        (lambda: StreamedBatches(X), "TensorBatches"),
        (lambda: StreamedBatches([X]), r"\(x, y\)"),
        (lambda: StreamedBatches([(X, Y[:9])]), r"\[4000, 9\] rows"),
        (lambda: StreamedBatches([(X, Y), (X, Y, Y)]), "having weights"),
        (lambda: StreamedBatches([(X, Y)], buffer_bytes=99, folder="no such folder"), "folder that exists"),
    ],
)
def test_bad_input_names_its_cause(fit, source, message):
    with pytest.raises(InputError, match=message):
        fit(RBFModule(2, 1, 4), source(), max_epochs=2)


def test_a_full_disk_is_refused_before_anything_is_written(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="TMPDIR"):
        len(StreamedBatches([(X, Y)], buffer_bytes=99))
