"""A training step reads no value from its device, so a fault in one is reported some steps later."""

from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from ops.test_synchronisation import waits_and_calls
from oracles import seeded
from torch import nn

from rbf_torch import ColumnWarp, InputError
from rbf_torch.nn import Model
from rbf_torch.task import Task
from rbf_torch.training import RBFModule, TensorBatches, loop

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

X = torch.randn(64, 2, generator=seeded())
TARGETS = {"regression": X.sin(), "classification": (X[:, 0] > 0).long(), "multilabel": X > 0}


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("regression", {}),
        ("regression", {"warp": 4, "alpha": 1.0, "dropout": 0.1, "input_noise": 0.1, "loss": nn.L1Loss()}),
        ("classification", {"members": 2, "class_weight": "balanced", "loss": "hinge", "basis": "matern52"}),
        ("multilabel", {"class_weight": [1, 2], "widths": "full", "projection": 1, "optimizer": "sgd"}),
    ],
)
def test_more_steps_of_a_trainer_add_no_waits(trainer, device, task, options):
    def fit(n_steps):
        tensors = (part.to(device) for part in (X, TARGETS[task], torch.ones(64)))
        module = RBFModule(2, 2, 4, task=task, seed=0, **options)
        module.initialize(X, TARGETS[task])
        trainer(1).fit(module, TensorBatches(*tensors, n_batches=n_steps))

    few, many = (waits_and_calls(partial(fit, n_steps), device)[0] for n_steps in (2, 6))
    assert not many - few


def test_more_steps_of_the_loop_add_no_waits(device):
    def train(n_steps):
        settings, x = loop.Settings(2, 2, alpha=1.0, dropout=0.1), X.to(device)
        network, warp = loop.new_network(settings, 4, device=device), ColumnWarp(2, 4, device=device).initialize(x)
        model = Model(network, Task.named("regression", 2), warp=warp)
        loop.train(model, settings, TensorBatches(x, x, n_batches=n_steps), seed=0)

    few, many = (waits_and_calls(partial(train, n_steps), device)[0] for n_steps in (2, 6))
    assert not many - few


@pytest.mark.parametrize(("part", "place"), [(0, "x has NaN at row 5, column 1"), (1, "y has NaN at row 5, column 1")])
def test_a_gap_is_named_by_its_step_even_if_the_source_fills_the_same_tensors_again(trainer, part, place):
    class Refills:
        def __len__(self):  # or Lightning would read a batch ahead
            return 6

        def __iter__(self):
            batch = [X.clone(), X.clone()]
            for step in range(6):
                batch[part][5, 1] = torch.nan if step == 3 else 0
                yield batch

    module = RBFModule(2, 2, 4, mix_batches=False)
    module.initialize(X, X)
    with pytest.raises(InputError, match=f"step 3, {place}"):
        trainer(1).fit(module, Refills())


def test_a_long_epoch_that_diverged_does_not_run_to_its_end():
    settings, steps = loop.Settings(2, 2, learning_rate=1e6), []
    model = Model(loop.new_network(settings, 4), Task.named("regression", 2))
    with pytest.raises(InputError, match="diverged at step 1:"):
        loop.train(model, settings, TensorBatches(X, X, n_batches=10**6), seed=0, after_step=steps.append)
    assert len(steps) <= 500


def test_divergence_is_reported_before_a_validation_can_stop_the_run(trainer):
    run = trainer(1, EarlyStopping("val_loss"), val_check_interval=4)
    with pytest.raises(InputError, match="diverged"):
        run.fit(RBFModule(2, 2, 4, learning_rate=1e12), TensorBatches(X, X, n_batches=20), TensorBatches(X, X))
    assert run.global_step == 4


def test_the_logged_training_loss_is_the_mean_of_the_last_epochs_steps(trainer):
    module, run = RBFModule(2, 2, 4, learning_rate=1e-12), trainer(2)
    run.fit(module, TensorBatches(X, X, batch_size=16))
    assert run.callback_metrics["train_loss"].item() == pytest.approx(X.square().mean().item(), rel=1e-5)
