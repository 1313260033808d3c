"""Batches that are dicts, and prediction from every kind of source."""

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from oracles import seeded
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import rbf_torch as rbf
from rbf_torch.errors import RBFWarning
from rbf_torch.tables import TableDataModule
from rbf_torch.training import RBFModule, StreamedBatches, TensorDataModule

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

X = torch.randn(128, 2, generator=seeded())
Y = X[:, 0].sin() + 0.5 * X[:, 1]
WEIGHTS = 0.5 + torch.rand(128, generator=seeded(1))


def tuples(order=slice(None)):
    return list(zip(*(part[order].split(32) for part in (X, Y, WEIGHTS)), strict=True))


def dicts(keys=("x", "y", "sample_weight"), order=slice(None)):
    return [dict(zip(keys, batch, strict=True)) | {"names": ["a"] * 32} for batch in tuples(order)]


def fitted(trainer, batches, validation=None, **options):
    module, run = RBFModule(2, 1, 6, alpha=1.0, seed=0, **options), trainer(2)
    run.fit(module, batches, validation)
    return module.state_dict(), run.callback_metrics


@pytest.mark.parametrize("keys", [("x", "y", "sample_weight"), ("pixel_values", "labels", "weight")])
@pytest.mark.parametrize("wrap", [list, lambda batches: DataLoader(batches, batch_size=None), StreamedBatches])
@pytest.mark.parametrize("order", [slice(None), Y.argsort()], ids=["mixed", "sorted"])
def test_dicts_train_and_score_as_tuples_do(trainer, keys, wrap, order):
    assert_close(fitted(trainer, wrap(dicts(keys, order)), dicts(keys)), fitted(trainer, wrap(tuples(order)), tuples()))


def test_a_dataset_of_dicts_trains_and_callbacks_see_its_other_keys(trainer):
    rows, seen = [{"image": x, "label": int(y > 0), "id": n} for n, (x, y) in enumerate(zip(X, Y, strict=True))], []
    watch = LambdaCallback(on_train_batch_start=lambda run, module, batch, _: seen.extend(batch["id"].tolist()))
    for source in (DataLoader(rows, 32, shuffle=True), list(DataLoader(rows, 32))):
        trainer(1, watch).fit(RBFModule(2, 2, 6, task="classification", class_weight="balanced"), source)
    assert sorted(seen) == sorted([*range(128)] * 2)


def test_a_subclass_that_reads_the_dicts_gets_them_even_if_they_are_sorted(trainer):
    class Reads(RBFModule):
        def training_step(self, batch):
            return super().training_step((batch["x"], batch["y"]))

    with pytest.warns(RBFWarning, match="reads their dicts"):
        trainer(1).fit(Reads(2, 1, 6), dicts(order=Y.argsort()))


class Joins(nn.Module):
    def forward(self, first, second):
        return torch.cat([first, second], 1)


@pytest.mark.parametrize("members", [1, 2])
def test_several_inputs_go_to_the_backbone_by_name(trainer, members):
    batches = [{"first": x[:, :1], "second": x[:, 1:], "y": y, "weight": weights} for x, y, weights in tuples()]
    options = {"members": members, "backbone": Joins()}
    assert_close(fitted(trainer, batches, batches, **options), fitted(trainer, tuples(), tuples(), members=members))
    module = RBFModule(2, 1, 6, **options)
    nn.init.normal_(module.network.head.weight)
    assert_close(torch.cat(trainer(1).predict(module, batches)), module.network(X))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"x": X, "price": Y}, r"keys \['x', 'price'\].*'y', 'target'"),
        ({"y": Y}, "its inputs under"),
        ({"a": X, "b": X, "y": Y}, "backbone that takes them by name"),
        ({"x": X, "y": Y[:5]}, "same number"),
    ],
)
def test_a_dict_that_cannot_be_read_names_the_keys_to_use(trainer, batch, message):
    with pytest.raises(rbf.InputError, match=message):
        trainer(1).fit(RBFModule(2, 1, 6), [batch] if "x" in batch else DataLoader([batch], batch_size=None))


def test_the_closed_form_takes_dicts_too():
    def predictions(batches):
        network = rbf.RBFNetwork(rbf.RBFLayer(2, 6).initialize(batches, generator=seeded()), 1)
        rbf.fit_ridge(network, batches, alpha=0.1)
        return network.predict(batches)

    assert_close(predictions(dicts()), predictions(tuples()))


@pytest.mark.parametrize(
    "source",
    [
        lambda: TensorDataModule(X, Y, WEIGHTS, batch_size=50),
        lambda: DataLoader(X, 50),
        lambda: DataLoader(TensorDataset(X, Y, Y, Y), 50),
        lambda: DataLoader([{"x": x} for x in X], 50),
        lambda: [(x.numpy(), y.numpy()) for x, y, _ in tuples()],
        dicts,
    ],
)
def test_a_trainer_predicts_every_row_in_its_order(trainer, source):
    module = RBFModule(2, 1, 6, warp=4)
    module.initialize(X, Y)
    nn.init.normal_(module.network.head.weight)
    assert_close(torch.cat(trainer(1).predict(module, source())), module(X))


def test_a_trainer_predicts_a_tables_rows(trainer):
    data = TableDataModule(dataset="iris", batch_size=32)
    module, run = RBFModule(data.in_features, data.out_features, 8, task=data.task), trainer(4)
    run.fit(module, data)
    assert (torch.cat(run.predict(module, data)).argmax(1) == data.table.y).float().mean() > 0.85
