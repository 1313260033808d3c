"""Adam with a rate for each kind of parameter, under a one-cycle schedule."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from rbf_torch.errors import InputError

_WARM_UP_SHARE = 0.3
_FIRST_FACTOR = 0.04

Part = tuple[Iterable[Tensor], float, float]  # some parameters, their peak rate and their weight decay


def one_cycle_adam(trainer: Trainer, parts: Iterable[Part]) -> OptimizerLRScheduler:
    """Frozen parameters are left out."""
    groups = defaultdict(list)  # few, because each group costs as much as its arithmetic
    for parameters, rate, decay in parts:
        for parameter in parameters:
            if parameter.requires_grad:
                groups[rate, decay].append(parameter)
    if not groups:
        raise InputError("Every parameter is frozen, so there is nothing to train. Leave one out of `freeze`.")
    optimizer = torch.optim.AdamW(
        [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()],
        # A centre's gradient shrinks by orders of magnitude as the fit closes in, and Adam must follow that.
        betas=(0.9, 0.95),
        fused=not trainer.gradient_clip_val,  # Lightning cannot clip for a fused optimiser in mixed precision
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, partial(_one_cycle, trainer.estimated_stepping_batches))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def follow_settings(trainer: Trainer, parts: Iterable[Part]) -> None:
    """Fit the schedule to the run that starts now.

    A resumed optimiser has the checkpoint's rates, a tuner changes the rate or the batches after the schedule is made,
    and a trainer's second `fit` has only the steps that its first left.
    """
    wanted = {id(parameter): (rate, decay) for parameters, rate, decay in parts for parameter in parameters}
    for config in trainer.lr_scheduler_configs:
        schedule: Any = config.scheduler
        if getattr(getattr(schedule, "lr_lambdas", [None])[0], "func", None) is not _one_cycle:
            continue  # a subclass brought its own
        is_first_fit = schedule.last_epoch == trainer.global_step
        n_steps = trainer.estimated_stepping_batches if is_first_fit else schedule.last_epoch + _steps_left(trainer)
        cycle = partial(_one_cycle, n_steps)
        for index, group in enumerate(schedule.optimizer.param_groups):
            rate, group["weight_decay"] = wanted[id(group["params"][0])]
            group["lr"], schedule.lr_lambdas[index] = rate * cycle(schedule.last_epoch), cycle
            group["initial_lr"] = schedule.base_lrs[index] = rate


def _steps_left(trainer: Trainer) -> float:
    by_steps = math.inf if trainer.max_steps == -1 else trainer.max_steps - trainer.global_step
    if trainer.max_epochs is None or trainer.max_epochs == -1 or math.isinf(trainer.num_training_batches):
        return by_steps
    in_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
    return min(by_steps, in_epoch * (trainer.max_epochs - trainer.current_epoch))


def _one_cycle(n_steps: float, step: int) -> float:
    """The share of the peak rate. Unlike torch's OneCycleLR, it lets a resumed run be longer."""
    if not 0 < n_steps < math.inf:
        return 0.1  # with no end in sight there is no cycle
    done = min(step / n_steps, 1)
    if done < _WARM_UP_SHARE:
        return 1 - (1 - _FIRST_FACTOR) * math.cos(math.pi / 2 * done / _WARM_UP_SHARE) ** 2
    return math.cos(math.pi / 2 * (done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE)) ** 2
