import itertools
import pickle
from types import SimpleNamespace

import pytest
import torch
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback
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
        lambda source: [(x.numpy(), y.numpy()) for x, y in source],
        lambda source: StreamedBatches([(x.numpy(), y.numpy(), None) for x, y in source]),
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


@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_list_gives_its_batches_in_each_epoch_and_validates_and_resumes(tmp_path, accumulate):
    def fit(module, epochs, **options):
        run = Trainer(
            accelerator="cpu",
            max_epochs=epochs,
            callbacks=[watch := Watch()],
            accumulate_grad_batches=accumulate,
            logger=False,
            enable_progress_bar=False,
            default_root_dir=tmp_path,
        )
        run.fit(module, list(Source(X, Y, batch_size=500)), Source(X, Y, batch_size=4000), **options)
        return run, torch.cat(watch.targets)

    run, targets = fit(module := RBFModule(2, 1, 4), 2)
    assert torch.equal(targets, Y.repeat(2))
    assert run.global_step == 2 * -(-8 // accumulate)
    assert run.callback_metrics["val_rmse"] == pytest.approx((module(X)[:, 0] - Y).square().mean().sqrt().item(), 1e-4)
    assert (run.limit_train_batches, run.reload_dataloaders_every_n_epochs) == (1.0, 0)
    assert torch.equal(fit(RBFModule(2, 1, 4), 4, ckpt_path=run.checkpoint_callback.best_model_path)[1], Y.repeat(2))


def test_a_list_of_more_batches_than_a_batch_has_rows_comes_in_fewer_steps_with_a_warning(fit):
    with pytest.warns(RBFWarning, match="20 larger batches instead of 200.*StreamedBatches"):
        watch = fit(RBFModule(2, 1, 4), list(Source(X, Y, batch_size=20)), max_epochs=1)
    assert torch.equal(torch.cat(watch.targets).sort().values, Y[ORDER])


def test_reloaded_batches_are_mixed_anew(fit):
    class Growing(LightningDataModule):
        def train_dataloader(self):
            rows = ORDER[: 1000 * (1 + self.trainer.current_epoch)]
            return Source(X[rows], Y[rows], batch_size=500)

    watch = fit(RBFModule(2, 1, 4), Growing(), max_epochs=2, reload_dataloaders_every_n_epochs=1)
    assert torch.equal(torch.cat(watch.targets[2:]).sort().values, Y[ORDER[:2000]])
    assert watch.targets[-1].min() < Y[ORDER[100]]


def test_a_data_module_that_takes_the_hook_gets_a_warning_for_sorted_rows(fit):
    class Own(LightningDataModule):
        def train_dataloader(self):
            return Source(X[ORDER], Y[ORDER], batch_size=2000)

        def on_before_batch_transfer(self, batch, dataloader_idx):
            return batch

    with pytest.warns(RBFWarning, match="in some order.*StreamedBatches"):
        fit(RBFModule(2, 1, 4), Own(), max_epochs=1)


def test_a_source_whose_passes_disturb_each_other_gets_a_warning(fit):
    class OneHandle:
        def __iter__(self):
            self.position = 0
            while (start := self.position) < len(X):
                self.position += 200
                yield X[start : start + 200], Y[start : start + 200]

    with pytest.warns(RBFWarning, match="ended after 1 of the 20 batches.*StreamedBatches"):
        fit(RBFModule(2, 1, 4), OneHandle(), max_epochs=1)
    assert len(fit(RBFModule(2, 1, 4), StreamedBatches(OneHandle()), max_epochs=1).targets) == 20


def test_a_fit_that_was_stopped_leaves_none_of_its_batches_to_the_next():
    def stop_once(*_):
        if len(watch.targets) == 1:
            raise ZeroDivisionError

    module, watch = RBFModule(2, 1, 4), Watch()
    callbacks = [watch, LambdaCallback(on_train_batch_end=stop_once)]
    run = Trainer(accelerator="cpu", barebones=True, max_epochs=2, callbacks=callbacks)
    with pytest.raises(ZeroDivisionError):
        run.fit(module, list(Source(X[ORDER], Y[ORDER], batch_size=2000)))
    assert torch.equal(pickle.loads(pickle.dumps(module))(X), module(X))
    run.fit(module, DataLoader(TensorDataset(X, Y), 1000))
    assert torch.equal(torch.cat(watch.targets[-4:]), Y)


def test_streamed_batches_are_counted_anew_in_each_fit(fit):
    source = [(X[:500], Y[:500])]
    batches, module = StreamedBatches(source), RBFModule(2, 1, 4)
    fit(module, batches, max_epochs=1)
    source.append((X[500:], Y[500:]))
    assert len(torch.cat(fit(module, batches, max_epochs=1).targets)) == len(X)


@pytest.mark.slow
def test_a_sorted_loader_with_persistent_workers_gives_each_row_once_in_an_epoch(fit):
    loader = DataLoader(TensorDataset(X[ORDER], Y[ORDER]), 500, num_workers=1, persistent_workers=True)
    targets = torch.cat(fit(RBFModule(2, 1, 4), loader, max_epochs=2).targets).view(2, -1)
    assert torch.equal(targets.sort().values, Y[ORDER].expand(2, -1))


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
def test_an_iterator_is_refused_before_the_module_reads_it(fit, is_initialized):
    module, batches = RBFModule(2, 1, 4), iter(Source(X, Y, batch_size=1000))
    if is_initialized:
        module.initialize(X, Y)
    with pytest.raises(InputError, match="can be read once"):
        fit(module, batches, max_epochs=2)
    assert len(list(batches)) == 3  # Lightning fetches one ahead


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: Changing([(X, Y)], []), "__iter__ must start anew"),
        (lambda: StreamedBatches(Changing([(X, Y[ORDER])], [(X[:9], Y[:9])])), "4,000 rows in the first pass, and 9"),
        (lambda: StreamedBatches(Changing([(X, Y[ORDER])], [(X, Y)] * 2)), "and more"),
        (lambda: StreamedBatches(Changing([(X, Y[ORDER])], [(X.double(), Y)])), "changed in shape or dtype"),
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
