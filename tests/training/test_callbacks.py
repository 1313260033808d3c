"""Lightning's stages in any order, and its callbacks and tools that copy or restore the module."""

import copy
import itertools
import pickle

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import (
    BatchSizeFinder,
    EMAWeightAveraging,
    LambdaCallback,
    LearningRateFinder,
    ModelCheckpoint,
    ModelPruning,
    ModelSummary,
    StochasticWeightAveraging,
)
from lightning.pytorch.tuner import Tuner
from oracles import seeded
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import rbf_torch as rbf
from rbf_torch.errors import RBFWarning
from rbf_torch.training import RBFModule, TensorBatches, TensorDataModule

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

X = torch.randn(96, 2, generator=seeded())
Y = X[:, 0].sin() + 0.5 * X[:, 1]
MODULES = {
    "some centres": lambda: RBFModule(2, 1, 16, seed=0),
    "all, warp": lambda: RBFModule(2, 1, "all", warp=4, seed=0),
    "all, backbone": lambda: RBFModule(2, 1, "all", backbone=nn.BatchNorm1d(2), seed=0),
}
AVERAGES = {
    "SWA": lambda: StochasticWeightAveraging(0.01),
    "EMA": lambda: EMAWeightAveraging(decay=0.8, update_starting_at_step=30),
}


def batches():
    return TensorBatches(X, Y, batch_size=16, seed=0)


def is_trained(module):
    """The start leaves all of the targets' spread, and a plain fit of ten epochs a small part."""
    return module.initialized == 1 and (module.eval()(X)[:, 0] - Y).square().mean().sqrt() < 0.3 * Y.std()


@pytest.mark.parametrize("is_one_trainer", [True, False])
@pytest.mark.parametrize(("task", "n_centers"), [("regression", 8), ("regression", "all"), ("classification", 8)])
def test_other_stages_around_a_fit_do_not_change_it(trainer, task, n_centers, is_one_trainer):
    loader = DataLoader(TensorDataset(X, Y if task == "regression" else Y > 0), 48)
    plain, module = (RBFModule(2, 1, n_centers, task=task, warp=4, seed=0) for _ in range(2))
    trainer(2).fit(plain, loader)
    runs = itertools.repeat(trainer(2)) if is_one_trainer else (trainer(2) for _ in itertools.count())
    for stage in ("predict", "test", "validate", "fit", "validate", "predict"):
        getattr(next(runs), stage)(module, *[loader] * (2 if stage == "fit" else 1))
    assert_close(module.state_dict(), plain.state_dict())
    scores = trainer(1, inference_mode=False).test(module, loader)
    assert scores == trainer(1).test(plain, loader)


def test_a_validated_module_resumes_from_a_checkpoint(trainer, tmp_path):
    first, module, run = trainer(2), MODULES["all, warp"](), trainer(10)
    first.fit(MODULES["all, warp"](), batches())
    first.save_checkpoint(tmp_path / "first.ckpt")
    run.validate(module, batches())
    run.fit(module, batches(), batches(), ckpt_path=tmp_path / "first.ckpt")
    assert is_trained(module)


def test_a_trainers_second_fit_is_a_whole_cycle(trainer):
    module, run = MODULES["some centres"](), trainer(2)
    run.fit(module, batches())
    twin = copy.deepcopy(module)
    run.fit_loop.max_epochs = 5
    run.fit(module, TensorBatches(X, Y))
    trainer(3).fit(twin, TensorBatches(X, Y))
    assert run.optimizers[0].param_groups[0]["lr"] == pytest.approx(0, abs=1e-12)
    assert_close(module.state_dict(), twin.state_dict())


@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
@pytest.mark.parametrize("average", AVERAGES.values(), ids=AVERAGES)
def test_an_averaged_run_trains_and_resumes_to_the_same_end(trainer, tmp_path, make, average):
    module, resumed = make(), make()
    saver = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1, every_n_epochs=8)
    trainer(10, average(), saver).fit(module, batches())
    assert is_trained(module)
    trainer(10, average()).fit(resumed, batches(), ckpt_path=tmp_path / "epoch=7.ckpt")
    assert_close(resumed.eval()(X), module(X), atol=0.02, rtol=0)


@pytest.mark.parametrize("limits", [{"epochs": 1}, {"epochs": -1, "max_steps": 3}])
@pytest.mark.parametrize("n_centers", [8, "all"])
def test_an_average_that_has_not_begun_holds_the_start(trainer, n_centers, limits):
    module, started = (RBFModule(2, 1, n_centers, warp=4, seed=0) for _ in range(2))
    started.initialize(X, Y)
    run = trainer(
        limits["epochs"], EMAWeightAveraging(update_starting_at_step=99), max_steps=limits.get("max_steps", -1)
    )
    run.fit(module, TensorBatches(X, Y), batches())
    assert_close(module.state_dict(), started.state_dict())


def test_a_callback_of_ones_own_sees_the_start_when_the_fit_starts(trainer):
    class Snapshot(Callback):
        def on_fit_start(self, trainer, module):
            self.module = copy.deepcopy(module).cpu()

    trainer(1, snapshot := Snapshot()).fit(MODULES["all, backbone"](), TensorBatches(X, Y))
    assert snapshot.module.initialized
    assert_close(snapshot.module.network.layer.mu, nn.functional.batch_norm(X, None, None, training=True))


def test_initialize_makes_every_row_a_centre():
    module = RBFModule(2, 1, "all", freeze=["mu"])
    module.initialize(X, Y)
    assert torch.equal(module.network.layer.mu, X)
    assert not module.network.layer.mu.requires_grad


def test_swa_is_refused_where_it_would_erase_frozen_statistics(trainer):
    module, run = RBFModule(2, 1, 8, backbone=nn.BatchNorm1d(2), freeze=["backbone"]), trainer(2, AVERAGES["SWA"]())
    with pytest.raises(rbf.InputError, match="Pass WeightAveraging"):
        run.fit(module, batches())
    assert run.global_step == 0


@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_a_pruned_head_trains_and_stays_sparse(trainer, make):
    module = make()
    head = [(module.network.head, "weight")]
    trainer(12, ModelPruning("l1_unstructured", head, amount=lambda epoch: 0.25 * (epoch == 1))).fit(module, batches())
    assert (module.network.beta == 0).float().mean() == 0.25
    assert is_trained(module)


def test_pruned_centres_go_back_to_their_start_and_can_be_fitted_again(trainer):
    module = RBFModule(2, 1, "all")
    pruning = ModelPruning("l1_unstructured", [(module.network.layer, "mu")], amount=4, make_pruning_permanent=False)
    trainer(1, pruning).fit(module, TensorBatches(X, Y))
    assert torch.equal(module.network.layer.mu_orig, X)
    trainer(10).fit(module, batches())
    assert is_trained(module)
    assert (module.network.layer.mu == 0).sum() == 4


@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_the_rate_finder_may_diverge_and_leaves_no_trace(trainer, make):
    module, plain, run = make(), make(), trainer(4)
    options = {"max_lr": 1e20, "num_training": 14, "early_stop_threshold": None, "update_attr": False}
    losses = Tuner(run).lr_find(module, batches(), **options).results["loss"]
    assert not losses[-1] < 100
    run.fit(module, batches())
    trainer(4).fit(plain, batches())
    assert_close(module.state_dict(), plain.state_dict())


def test_a_rate_that_is_found_within_the_fit_starts_its_cycle(trainer):
    module, rates = MODULES["all, warp"](), []
    watch = LambdaCallback(on_train_batch_start=lambda run, *_: rates.append(run.optimizers[0].param_groups[0]["lr"]))
    trainer(10, LearningRateFinder(0.01, num_training_steps=30), watch, AVERAGES["EMA"]()).fit(module, batches())
    assert [rates[0] / 0.04, max(rates)] == pytest.approx([module.hparams.learning_rate] * 2)
    assert is_trained(module)


def test_a_found_rate_that_cannot_train_gets_a_warning(trainer):
    module, run = MODULES["some centres"](), trainer(3)
    Tuner(run).lr_find(module, batches(), max_lr=1e-5, num_training=15)
    with pytest.warns(RBFWarning, match="too little to train in 18 steps.*min_lr=0.01"):
        run.fit(module, batches())


def test_the_batch_size_of_a_data_module_can_be_scaled_and_the_cycle_follows(trainer):
    module, data = MODULES["all, warp"](), TensorDataModule(X, Y, batch_size=4, validation_share=0)
    run = trainer(20, BatchSizeFinder(init_val=32, max_trials=1))
    run.fit(module, data)
    assert (data.batch_size, run.global_step) == (32, 60)
    assert run.optimizers[0].param_groups[0]["lr"] == pytest.approx(0, abs=1e-12)
    assert is_trained(module)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_from_before_or_after_a_fit_trains_by_itself(trainer, duplicate):
    original = MODULES["all, warp"]()
    original.example_input_array = X[:2]
    module = duplicate(original)
    trainer(10, ModelSummary(-1)).fit(module, batches())
    trainer(1).validate(module, batches())
    expected, later = module(X), duplicate(module)
    assert torch.equal(later(X), expected)
    trainer(10).fit(later, batches(), batches())
    assert is_trained(later)
    assert torch.equal(module(X), expected)
    assert not original.initialized
