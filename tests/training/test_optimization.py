"""The optimiser and the scheduler that a caller chooses, and the Trainer's tools that act on them."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, LambdaCallback, ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.tuner import Tuner
from oracles import array, seeded
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.testing import assert_close

from rbf_torch import InputError
from rbf_torch.training import RBFModule, TensorBatches, TensorDataModule

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

X = torch.randn(96, 2, generator=seeded())
Y = X[:, 0].sin() + 0.5 * X[:, 1]
SGD = {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.1, "momentum": 0.5}}
STEP = {"class_path": "StepLR", "init_args": {"step_size": 1, "gamma": 0.5}}


def batches(y=Y):
    return TensorBatches(X, y, batch_size=48, seed=0)


def started(**options):
    module = RBFModule(2, 1, 6, seed=0, **options)
    module.initialize(X, Y)
    return module


def descended(module, optimizer, n_steps, after_backward=lambda parameters: None):
    """The network after so many steps on all rows, in a plain loop."""
    network = copy.deepcopy(module.network)
    optimizer = optimizer(network.parameters())
    for _ in range(n_steps):
        optimizer.zero_grad()
        (network(X)[:, 0] - Y).square().mean().backward()
        after_backward(network.parameters())
        optimizer.step()
    return network.state_dict()


def rates_of(trainer, module, epochs, *loaders, **options):
    rates = []
    watch = LambdaCallback(on_train_batch_start=lambda run, *_: rates.append(run.optimizers[0].param_groups[0]["lr"]))
    trainer(epochs, watch, **options).fit(module, batches(), *loaders)
    return rates


@pytest.mark.parametrize(
    ("options", "plain"),
    [
        ({"optimizer": "sgd", "scheduler": None}, partial(optim.SGD, lr=0.03)),
        ({"optimizer": optim.RMSprop, "scheduler": "constant"}, partial(optim.RMSprop, lr=0.03)),
        ({"optimizer": SGD}, partial(optim.SGD, lr=0.1, momentum=0.5)),
        ({"optimizer": lambda parameters: optim.SGD(parameters, 0.2)}, partial(optim.SGD, lr=0.2)),
        ({"optimizer": partial(optim.SGD, lr=0.1, weight_decay=0.1)}, partial(optim.SGD, lr=0.1, weight_decay=0.1)),
        ({"optimizer": partial(optim.AdamW, lr=0.1)}, partial(optim.AdamW, lr=0.1)),
    ],
)
def test_an_optimiser_takes_the_steps_of_a_plain_loop(trainer, options, plain):
    module = started(**options)
    expected = descended(module, plain, 4)
    trainer(4).fit(module, TensorBatches(X, Y))
    assert_close(module.network.state_dict(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", lambda parameters: optim.SGD(parameters, 0.1)])
def test_weight_decay_stays_with_beta(trainer, optimizer):
    module, run = started(optimizer=optimizer, weight_decay=0.3), trainer(1)
    run.fit(module, batches())
    decayed = [parameter for g in run.optimizers[0].param_groups if g["weight_decay"] for parameter in g["params"]]
    assert [*map(id, decayed)] == [id(module.network.head.weight)]


@pytest.mark.parametrize(
    ("scheduler", "shares"),
    [
        ("cosine", (1 + np.cos(np.pi * np.arange(6) / 6)) / 2),
        (None, [1] * 6),
        (STEP, [1, 1, 0.5, 0.5, 0.25, 0.25]),
        (STEP | {"interval": "step"}, 0.5 ** np.arange(6)),
        (lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.5), [1, 1, 0.5, 0.5, 0.25, 0.25]),
        (lambda o: {"scheduler": lr_scheduler.ExponentialLR(o, 0.5), "interval": "step"}, 0.5 ** np.arange(6)),
        (
            partial(lr_scheduler.OneCycleLR, max_lr=0.03, pct_start=0.5, div_factor=3, anneal_strategy="linear"),
            [1 / 3, 2 / 3, 1, 2 / 3, 1 / 3, 0],
        ),
    ],
)
def test_a_scheduler_sets_the_rates(trainer, scheduler, shares):
    assert rates_of(trainer, started(scheduler=scheduler), 3) == pytest.approx(0.03 * np.array(shares), abs=1e-5)


def test_a_plateau_is_looked_for_whenever_there_is_a_validation(trainer):
    scheduler = partial(lr_scheduler.ReduceLROnPlateau, patience=0, factor=0.5)
    module = started(scheduler=scheduler, optimizer="sgd")  # which moves away from the validation's targets
    rates = rates_of(trainer, module, 6, batches(-Y), check_val_every_n_epoch=2)
    assert rates == pytest.approx([0.03] * 8 + [0.015] * 4)
    assert rates_of(trainer, started(scheduler="plateau"), 2) == [0.03] * 4


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": SGD, "scheduler": STEP | {"interval": "step"}},
        {"optimizer": optim.NAdam, "scheduler": partial(lr_scheduler.StepLR, step_size=1)},
        {"optimizer": partial(optim.Adam, lr=0.1, betas=(0.8, 0.9)), "scheduler": "cosine"},
    ],
)
def test_a_checkpoint_alone_resumes_to_the_end_of_an_unbroken_run(trainer, tmp_path, options):
    module = started(loss="huber", **options)
    trainer(4, ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)).fit(module, batches())
    resumed = RBFModule.load_from_checkpoint(tmp_path / "epoch=1.ckpt", weights_only=True)
    trainer(4).fit(resumed, batches(), ckpt_path=tmp_path / "epoch=1.ckpt", weights_only=True)
    assert_close(resumed.state_dict(), module.state_dict())


def test_an_optimiser_of_ones_own_is_passed_again(trainer, reloaded):
    module = reloaded(started(optimizer=lambda parameters: optim.SGD(parameters, 0.1)), batches())
    with pytest.raises(InputError, match="Pass optimizer= to load_from_checkpoint"):
        trainer(1).fit(module, batches())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adamm"}, "Did you mean 'Adam'"),
        ({"optimizer": optim.SGD([torch.zeros(1)])}, "a class, or a function"),
        ({"optimizer": lambda parameters: None}, "must return one"),
        ({"optimizer": partial(optim.SGD, momentum=-1)}, "momentum"),
        ({"optimizer": "lbfgs", "weight_decay": 0.1}, "alpha instead"),
        ({"optimizer": {"class_path": "collections.Counter"}}, "only name what is in torch"),
        ({"scheduler": "cosin"}, "Did you mean 'cosine'"),
        ({"scheduler": "StepLR"}, "step_size"),
        ({"scheduler": lambda optimizer: 0.5}, "must return one"),
        ({"optimizer": partial(optim.SGD, lr=1e6)}, "diverged.*rate of your optimiser"),
    ],
)
def test_a_bad_choice_names_its_fix(trainer, options, message):
    with pytest.raises(InputError, match=message):
        trainer(3).fit(started(**options), batches())


def test_accumulated_batches_make_the_steps_of_one_large_batch(trainer):
    options = {"loss": "huber", "alpha": 2.0, "members": 2, "optimizer": "sgd", "learning_rate": 0.3}
    whole, accumulated = started(**options), started(**options)
    trainer(4).fit(whole, TensorBatches(X, Y))
    trainer(4, accumulate_grad_batches=2).fit(accumulated, batches())
    assert whole.network.beta.any()
    assert_close(accumulated.state_dict(), whole.state_dict())


def precision(name, device):
    """On the CPU the Trainer would turn float16 into bfloat16, which needs no scaler."""
    if name != "16-mixed":
        return {"precision": name}
    return {"plugins": [MixedPrecision(name, device.type, torch.amp.GradScaler(device.type))]}


@pytest.mark.parametrize("name", ["32-true", "bf16-mixed", "16-mixed"])
def test_gradients_are_clipped_at_their_true_size_in_any_precision(trainer, device, name):
    adam = partial(optim.Adam, eps=0.01, betas=(0.9, 0.9))  # with such an eps it shows a gradient's size
    module = started(optimizer=adam, scheduler=None, freeze=["mu", "gamma", "projection"])
    clip = partial(nn.utils.clip_grad_norm_, max_norm=0.05)

    def at_our_rates(parameters):
        *_, weight, bias = parameters
        return adam([{"params": [weight], "lr": 0.02}, {"params": [bias], "lr": 0.03}])

    expected = descended(module, at_our_rates, 3, clip)
    trainer(3, gradient_clip_val=0.05, **precision(name, device)).fit(module, TensorBatches(X, Y))
    assert_close(module.network.state_dict(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("clips", [(None, 1.0), (1.0, None)])
def test_a_run_in_float16_resumes_with_clipping_turned_on_or_off(trainer, device, tmp_path, clips):
    path = None
    for epochs, clip in zip((2, 15), clips, strict=True):
        module = RBFModule(2, 1, 8, backbone=nn.Linear(2, 2), seed=0)
        run = trainer(epochs, gradient_clip_val=clip, **precision("16-mixed", device))
        run.fit(module, batches(), ckpt_path=path)
        run.save_checkpoint(path := tmp_path / "last.ckpt")
    assert (module(X)[:, 0] - Y).std() < 0.5 * Y.std()


def test_a_subclass_may_clip_by_itself_in_mixed_precision(trainer):
    class Clips(RBFModule):
        def configure_gradient_clipping(self, optimizer, **_):
            self.clip_gradients(optimizer, 1e-20, "value")

    module = Clips(2, 1, 6)
    trainer(1, precision="bf16-mixed").fit(module, batches())
    assert 0 < module.network.beta.abs().max() < 1e-6


def test_early_stopping_and_the_best_checkpoint_follow_the_loss_in_use(trainer, tmp_path):
    noise, saver = torch.randn(96), ModelCheckpoint(tmp_path, monitor="val_loss")
    run = trainer(50, stopping := EarlyStopping("val_loss", patience=2), saver)
    run.fit(started(loss="mae"), batches(), batches(noise))
    best = RBFModule.load_from_checkpoint(saver.best_model_path, "cpu", weights_only=True)
    assert run.current_epoch < 30
    assert stopping.best_score.item() == pytest.approx(np.abs(array(best(X)[:, 0] - noise)).mean(), rel=1e-5)


def test_an_average_of_the_weights_keeps_the_class_weights(trainer):
    y = (Y > 1).long()
    module = RBFModule(2, 2, 8, task="classification", class_weight="balanced", loss="focal", members=2)
    trainer(10, EMAWeightAveraging(decay=0.5, update_starting_at_step=5)).fit(module, batches(y), batches(y))
    assert_close(module._loss_choice.class_weights.weights, 48 / y.bincount())
    assert module(X[y == 1]).argmax(1).all()


@pytest.mark.parametrize("optimizer", ["sgd", SGD, lambda parameters: optim.SGD(parameters, 1e-9)])
def test_the_rate_that_is_found_is_the_one_in_use(trainer, optimizer):
    module, run = started(optimizer=optimizer, scheduler=None), trainer(30)
    data = TensorDataModule(X, Y, validation_share=0)
    found = Tuner(run).lr_find(module, datamodule=data, min_lr=0.01, max_lr=0.5, num_training=15).suggestion()
    run.fit(module, data)
    assert [group["lr"] for group in run.optimizers[0].param_groups] == [found]
