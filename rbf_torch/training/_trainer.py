"""What a module that starts from its data needs of a Trainer and its callbacks."""

import math

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import LearningRateFinder, ModelPruning, StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import nn

from rbf_torch import distributed
from rbf_torch.errors import InputError


def group_of(trainer: Trainer) -> distributed.Group:
    return torch.distributed.group.WORLD if trainer.world_size > 1 else None


def steps_after(trainer: Trainer, n_batches: float, n_epochs_done: int = 0, n_steps_done: int = 0) -> float:
    """The optimiser's steps that are left of the run, in epochs of so many batches."""
    by_steps = math.inf if trainer.max_steps == -1 else trainer.max_steps - n_steps_done
    if trainer.max_epochs is None or trainer.max_epochs == -1 or math.isinf(n_batches):
        return by_steps
    return min(by_steps, math.ceil(n_batches / trainer.accumulate_grad_batches) * (trainer.max_epochs - n_epochs_done))


def has_rate_finder(trainer: Trainer) -> bool:
    """`Tuner.lr_find` adds this callback, which sets all callbacks aside for as long as its trial runs."""
    return any(isinstance(callback, LearningRateFinder) for callback in trainer.callbacks)  # type: ignore[attr-defined]


def has_own_batch_code(trainer: Trainer, base: type[LightningModule]) -> bool:
    """Whether a subclass of `base`, or the data module, reads the training batches itself."""
    hooks = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
    module, data = trainer.lightning_module, trainer.datamodule  # type: ignore[attr-defined]
    in_module = (is_overridden(hook, module, base) for hook in (*hooks, "training_step", "on_train_batch_start"))
    return any(in_module) or any(is_overridden(hook, data) for hook in hooks)


def renew_copies(module: LightningModule) -> None:
    """These callbacks copy the weights in `setup`, before the centres have their number or their place."""
    for callback in module.trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, StochasticWeightAveraging | WeightAveraging | ModelPruning):
            callback.setup(module.trainer, module, "fit")


def require_statistics_kept(trainer: Trainer, frozen: nn.Module) -> None:
    """SWA ends by clearing every batch norm, and one in evaluation mode never fills again."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, StochasticWeightAveraging) and callback.pl_module_contains_batch_norm(frozen):  # type: ignore[arg-type]
            raise InputError(
                "StochasticWeightAveraging would erase the statistics of the frozen backbone's batch norms. "
                "Pass WeightAveraging or EMAWeightAveraging instead, or leave 'backbone' out of `freeze`."
            )
