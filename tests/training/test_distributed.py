"""Two gloo processes on 127.0.0.1. Run as a script, this file is one of them, and rank 1 dies at its end."""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import oracles
import pytest
import torch
import two_ranks
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from oracles import array, seeded
from scipy.special import expit
from sklearn.utils.class_weight import compute_sample_weight
from sources import Source
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from rbf_torch import InputError
from rbf_torch.training import RBFModule, StreamedBatches, TensorDataModule

pytestmark = pytest.mark.slow

X = torch.randn(202, 2, generator=seeded())
Y = (2 * X[:, :1]).sin()
CUTS = {"even": 101, "uneven": 40, "first is empty": 0, "second is empty": 202}
FROZEN = {"centers": X[:4], "gamma": 1.0, "freeze": ["mu", "gamma", "projection"], "alpha": 2.0}
CLASSES = (X[:, 0] > 0.5).long()
CHOSEN = {
    "task": "classification",
    "loss": nn.BCEWithLogitsLoss(),
    "optimizer": partial(torch.optim.SGD, lr=0.5),
    "metrics": {"recall": "Recall"},
    "class_weight": "balanced",
}


class Dies(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_rank == 1 and trainer.current_epoch == 1:
            os._exit(9)


class PlainDescent(RBFModule):
    """Unlike Adam, it shows the size of a gradient."""

    def configure_optimizers(self):
        return torch.optim.SGD(self.network.head.parameters(), 0.5)


def trainer(epochs, **options):
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
    }
    return Trainer(max_epochs=epochs, **quiet | {"accelerator": "cpu", "devices": 2, "strategy": "ddp"} | options)


def train_on_this_rank(folder):
    def trained(module, data, epochs, **options):
        trainer(epochs, **options).fit(module, data)
        return module.state_dict()

    rank = int(os.environ["LOCAL_RANK"])
    torch.manual_seed(rank)
    loader = DataLoader(TensorDataset(X, Y), 32, shuffle=True)
    states = {
        "loader": trained(RBFModule(2, 1, 8, warp=4, input_noise=0.1, dropout=0.1), loader, 2),
        "all": trained(
            RBFModule(2, 1, "all", freeze=["mu"]), TensorDataModule(X[:201], Y[:201], validation_share=0), 1
        ),
        ("strided", "descent"): trained(PlainDescent(2, 1, **FROZEN), TensorDataModule(X, Y, validation_share=0), 3),
    }
    order = Y[:, 0].argsort()
    # Each rank holds one class, so only counts of both can balance them.
    own = rank == CLASSES
    dicts = [{"x": x, "label": y} for x, y in Source(X[own], CLASSES[own])]
    module, run = RBFModule(2, 1, **FROZEN, **CHOSEN), trainer(3)
    run.fit(module, StreamedBatches(dicts, batch_size=101), dicts)
    states["chosen"] = module.network.state_dict(), run.callback_metrics["val_recall"]
    predictions = run.strategy.all_gather(torch.cat(run.predict(module, TensorDataModule(X, CLASSES))))
    states["predicted"] = predictions.transpose(0, 1).flatten(0, 1), module(X).detach()
    for cut, n_rows in CUTS.items():
        x, y = (tensor[order].tensor_split([n_rows])[rank] for tensor in (X, Y))
        states[cut, "descent"] = trained(PlainDescent(2, 1, **FROZEN), StreamedBatches(Source(x, y), batch_size=101), 3)
        states[cut, "all"] = trained(RBFModule(2, 1, "all", freeze=["mu"]), list(Source(x, y, batch_size=16)), 1)
        module, run = RBFModule(2, 1, 8), trainer(6)
        run.fit(module, Source(x, y, batch_size=8), Source(x, y, batch_size=16))
        states[cut, "source"] = module.state_dict()
        states[cut, "rmse"] = run.callback_metrics["val_rmse"], (module(X) - Y).square().mean().sqrt().detach()
    # From here on, the second rank has no rows.
    module, run = (
        RBFModule(2, 2, 8, task="classification", backbone=nn.BatchNorm1d(2)),
        trainer(1, use_distributed_sampler=False),
    )
    loader = DataLoader(TensorDataset(x, y[:, 0].gt(0).long()), 32)
    run.fit(module, loader, loader)
    states["sized"] = dict(module.named_parameters()), run.test(module, loader, verbose=False)
    errors = []
    for fault in (iter([(X, Y)]), [(X, Y, -Y[:, 0].abs())], [(X.double(), Y)]):
        try:
            trained(RBFModule(2, 1, 8), fault if rank else Source(X, Y, Y[:, 0].abs()), 2)
        except InputError as error:
            errors.append(str(error))
    torch.save((states, errors), folder / f"{rank}.pt")
    saver = ModelCheckpoint(folder / "checkpoints", save_top_k=-1)
    trained(RBFModule(2, 1, 8), Source(X, Y), 2, callbacks=[Dies(), saver], enable_checkpointing=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    codes = two_ranks.run(__file__, folder)
    logs = [(folder / f"{rank}.log").read_text() for rank in range(2)]
    assert all((folder / f"{rank}.pt").exists() for rank in range(2)), [log[-3000:] for log in logs]
    states, errors = zip(*(torch.load(folder / f"{rank}.pt") for rank in range(2)), strict=True)
    return {"folder": folder, "codes": codes, "logs": logs, "states": states, "errors": errors}


@pytest.fixture(scope="module")
def ranks(run):
    return run["states"]


def test_ranks_with_different_seeds_hold_the_same_model(ranks):
    assert_close(*ranks, atol=0, rtol=0)
    assert ranks[0]["loader"]["network.head.weight"].any()


def test_all_rows_of_both_ranks_become_centres(ranks):
    assert sorted(ranks[0]["all"]["network.layer.mu"].tolist()) == sorted(X[:201].tolist())


@pytest.mark.parametrize("cut", [*CUTS, "strided"])
def test_alpha_and_each_row_count_the_same_however_the_rows_are_sharded(ranks, cut):
    z, y = np.exp(-array(oracles.squared_distances(X, X[:4]))), array(Y)
    beta, bias = np.zeros((4, 1)), 0.0
    for _ in range(3):
        residuals = z @ beta + bias - y
        beta, bias = beta - (z.T @ residuals + 2.0 * beta) / len(z), bias - residuals.mean()
    assert pytest.approx(beta, abs=1e-5) == array(ranks[0][cut, "descent"]["network.head.weight"]).T


@pytest.mark.parametrize("cut", CUTS)
def test_shards_of_sorted_rows_are_all_sampled_learned_and_scored(ranks, cut):
    assert sorted(ranks[0][cut, "all"]["network.layer.mu"].tolist()) == sorted(X.tolist())
    logged, rmse = map(float, ranks[0][cut, "rmse"])
    assert rmse < 0.5 * Y.std()
    assert logged == pytest.approx(rmse, rel=0.2 if "empty" in cut else 1e-4)


def test_a_chosen_loss_optimiser_metric_and_class_weights_span_the_ranks(ranks):
    z, y = np.exp(-array(oracles.squared_distances(X, X[:4]))), array(CLASSES)
    beta, bias, weights = np.zeros(4), 0.0, compute_sample_weight("balanced", y)
    for _ in range(3):
        slopes = weights * (expit(z @ beta + bias) - y)
        beta, bias = beta - 0.5 * (z.T @ slopes + 2 * 2.0 * beta) / len(z), bias - 0.5 * slopes.mean()
    state, recall = ranks[0]["chosen"]
    assert pytest.approx(beta, abs=1e-5) == array(state["head.weight"])[0]
    assert recall.item() == pytest.approx((z @ beta + bias > 0)[y == 1].mean())


def test_the_ranks_predict_every_second_row(ranks):
    assert_close(*ranks[0]["predicted"])


def test_bad_input_on_one_rank_is_an_error_on_both(run):
    for errors in run["errors"]:
        for cause, error in zip(["can be read once", "negative", "in dtype"], errors, strict=True):
            assert cause in error


def test_a_rank_that_dies_ends_the_other_with_an_error(run):
    assert run["codes"][0] != 0
    assert run["codes"][1] == 9
    assert "RuntimeError" in run["logs"][0]
    (checkpoint,) = (run["folder"] / "checkpoints").iterdir()
    assert checkpoint.name.startswith("epoch=0")
    assert RBFModule.load_from_checkpoint(checkpoint, weights_only=True).network.head.weight.any()


if __name__ == "__main__":
    train_on_this_rank(Path(sys.argv[1]))
