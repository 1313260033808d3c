"""What Lightning's callbacks and tuner need from a module that starts from its data."""

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelPruning, StochasticWeightAveraging, WeightAveraging
from torch import nn

from rbf_torch.errors import InputError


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


def is_finding_rate(trainer: Trainer) -> bool:
    """Whether this is a trial of `Tuner.lr_find`, which raises the rate until training diverges, and then undoes it."""
    schedules = (config.scheduler for config in trainer.lr_scheduler_configs)
    return any(type(schedule).__module__.startswith("lightning.pytorch.tuner") for schedule in schedules)
