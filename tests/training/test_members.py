import pytest
import torch
from lightning import Trainer
from torch.testing import assert_close

import rbf_torch as rbf
from rbf_torch.training import RBFModule, TensorDataModule
from rbf_torch.training._members import fold_of

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.mark.parametrize("x", [torch.randn(4000, 3), torch.cartesian_prod(*[torch.arange(16)] * 3)])
def test_folds_are_even_and_belong_to_the_rows(x):
    folds, order = fold_of(x, 8), torch.randperm(len(x))
    assert (folds.bincount() / len(x) - 1 / 8).abs().max() < 0.025
    assert torch.equal(fold_of(x[order], 8), folds[order])


def test_the_loss_is_the_mean_of_the_members_each_without_its_fold():
    x, y = torch.randn(60, 2), torch.randn(60, 1)
    module = RBFModule(2, 1, 5, members=3)
    module.initialize(x, y)
    torch.nn.init.normal_(module.network.head.weight)
    z, beta = module.network.layer(x), module.network.beta
    outputs = torch.stack([3 * z[:, member::3] @ beta[member::3] for member in range(3)])
    errors = (outputs - y).square()[..., 0] * (fold_of(x, 3) != torch.arange(3)[:, None])
    assert_close(module.training_step((x, y)), errors.sum() / (2 * 60))
    assert_close(module(x), outputs.mean(0))


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_members_learn_and_come_back_from_a_checkpoint(task, tmp_path):
    x = torch.randn(1200, 2)
    values = (2 * x[:, :1]).sin() + x[:, 1:]
    y = values if task == "regression" else (values[:, 0] > 0).long()
    module = RBFModule(2, 1 if task == "regression" else 2, 16, task=task, members=4, seed=0)
    trainer = Trainer(max_epochs=40, logger=False, enable_checkpointing=False, enable_progress_bar=False, devices=1)
    trainer.fit(module, TensorDataModule(x[:1000], y[:1000]))
    trainer.save_checkpoint(tmp_path / "m.ckpt")
    outputs = RBFModule.load_from_checkpoint(tmp_path / "m.ckpt", weights_only=True).cpu()(x[1000:])
    assert module.network.layer.n_centers == 64
    if task == "regression":
        assert (outputs - y[1000:]).std() < 0.2
    else:
        assert (outputs.argmax(1) == y[1000:]).float().mean() > 0.93


@pytest.mark.parametrize(
    "options", [{"members": 0}, {"members": 2, "n_centers": "all"}, {"members": 2, "normalize": True}]
)
def test_what_cannot_be_split_is_refused(options):
    with pytest.raises(rbf.InputError, match="members"):
        RBFModule(2, 1, **options)
