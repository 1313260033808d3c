"""The optimiser and the scheduler that a caller chose, made for the parameters of one fit."""

import inspect
import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from lightning import Trainer
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, optim
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from rbf_torch.errors import InputError
from rbf_torch.training._choices import made, parameters_of, resolved
from rbf_torch.training._schedules import Cosine, OneCycle, Schedule
from rbf_torch.training._trainer import steps_after
from rbf_torch.training.loop import BETAS, Descent

_SCHEDULES = {"one_cycle": OneCycle, "cosine": Cosine, "constant": Schedule}
_WHEN = ("interval", "frequency", "monitor")  # Lightning's keys, which may stand beside a scheduler's class_path


class Optimization:
    """The arguments `optimizer` and `scheduler`, which are checked at once."""

    def __init__(self, optimizer: Any, scheduler: Any) -> None:
        self._optimizer = _OptimizerChoice(optimizer)
        if scheduler == "auto":
            scheduler = None if self._optimizer.has_own_rate else "one_cycle"
        self._scheduler = _SchedulerChoice(scheduler)

    def configure(self, descent: Descent, trainer: Trainer, n_steps: float) -> Any:
        """What `configure_optimizers` returns."""
        optimizer = self._optimizer.make(descent, trainer)
        scheduler = self._scheduler.make(optimizer, trainer, n_steps)
        return {"optimizer": optimizer} | ({} if scheduler is None else {"lr_scheduler": scheduler})

    def refit(self, descent: Descent, trainer: Trainer) -> None:
        """A resumed optimiser has the checkpoint's rates, a tuner changes the rate or the batches after the schedule
        is made, and a trainer's second `fit` has only the steps that its first left."""
        n_batches = trainer.num_training_batches
        for schedule in (config.scheduler for config in trainer.lr_scheduler_configs):
            if isinstance(schedule, Schedule):
                n_left = steps_after(trainer, n_batches, trainer.current_epoch, trainer.global_step)
                is_first_fit = schedule.last_epoch == trainer.global_step
                n_steps = steps_after(trainer, n_batches) if is_first_fit else schedule.last_epoch + n_left
                schedule.refit(n_steps, self._optimizer.renew_groups(schedule, descent, trainer))
        if not any(hasattr(config.scheduler, "base_lrs") for config in trainer.lr_scheduler_configs):
            self._optimizer.spread_tuned_rate(descent, trainer)
        descent.record.may_leap = any(isinstance(optimizer, optim.LBFGS) for optimizer in trainer.optimizers)
        if self._optimizer.has_own_rate:
            descent.record.fix = "Lower the learning rate of your optimiser"


class _OptimizerChoice:
    """The argument `optimizer`.

    Attributes:
        has_own_rate: It states an `lr`, or is a function that we cannot look into. Either is used as it is written.
    """

    def __init__(self, given: Any) -> None:
        self._make = resolved("optimizer", "AdamW" if given is None else given)
        if not callable(self._make):
            raise InputError(
                f"optimizer must be a name, a class, or a function of the parameters, not {type(given).__name__}. "
                "Pass 'sgd', or functools.partial(torch.optim.SGD, momentum=0.9), for instance."
            )
        self._kind, self._stated = getattr(self._make, "func", self._make), getattr(self._make, "keywords", {})
        self._is_class = inspect.isclass(self._kind)
        self.has_own_rate = "lr" in self._stated or not self._is_class

    def make(self, descent: Descent, trainer: Trainer) -> optim.Optimizer:
        groups = defaultdict(list)  # few, because each group costs as much as its arithmetic
        for parameter, options in self._options(descent, trainer).items():
            groups[tuple(options.items())].append(parameter)
        given: list[Any] = [{"params": parameters, **dict(options)} for options, parameters in groups.items()]
        if self._is_class:
            optimizer = made("optimizer", self._make, given, **self._defaults(descent, trainer) | self._stated)
        else:
            optimizer = self._make(groups[()] if [*groups] == [()] else given)
        if not isinstance(optimizer, optim.Optimizer):
            raise InputError(f"The function given as optimizer must return one, not {type(optimizer).__name__}.")
        optimizer.register_load_state_dict_pre_hook(_keep_fusion)
        return optimizer

    def _defaults(self, descent: Descent, trainer: Trainer) -> dict[str, Any]:
        if self.has_own_rate or "lr" not in parameters_of(self._kind):
            return {}
        defaults: dict[str, Any] = {"lr": descent.settings.learning_rate}
        if self._kind in (optim.Adam, optim.AdamW):
            is_fused = not (_clips_in_mixed_precision(trainer) or self._stated.keys() & {"foreach", "differentiable"})
            defaults |= {"betas": BETAS, "fused": is_fused}
        return defaults

    def _options(self, descent: Descent, trainer: Trainer) -> dict[Tensor, dict[str, float]]:
        """For each trained parameter, what the module's settings decide of its group."""
        settings = descent.settings
        is_tuned = settings.learning_rate != trainer.lightning_module.hparams_initial["learning_rate"]
        is_adam = self._is_class and issubclass(self._kind, optim.Adam | optim.AdamW)
        has_decay = self._is_class and "weight_decay" in parameters_of(self._kind)
        if settings.weight_decay and self._is_class and not has_decay:
            raise InputError(f"{self._kind.__name__} has no weight decay. Use weight_decay=0, and alpha instead.")
        # By default AdamW would pull the centres to 0.
        sets_decay = has_decay and not (self.has_own_rate or "weight_decay" in self._stated)
        options: dict[Tensor, dict[str, float]] = {}
        for parameter, (rate, decay) in descent.trained_rates(for_adam=is_adam and not self.has_own_rate).items():
            options[parameter] = {"lr": rate} if is_tuned or not self.has_own_rate else {}
            options[parameter] |= {"weight_decay": decay} if decay or sets_decay else {}
        return options

    def spread_tuned_rate(self, descent: Descent, trainer: Trainer) -> None:
        """Lightning's rate finder gives all groups one rate, and the backbone and the widths need their own."""
        options = self._options(descent, trainer)
        for group in trainer.optimizers[0].param_groups if trainer.global_step == 0 else ():
            if group["lr"] == descent.settings.learning_rate:
                group["lr"] = options.get(group["params"][0], {}).get("lr", group["lr"])

    def renew_groups(self, schedule: Schedule, descent: Descent, trainer: Trainer) -> list[float]:
        """Put the present settings in place of those that the groups were made or resumed with. Returns the peaks."""
        options, groups = self._options(descent, trainer), schedule.optimizer.param_groups
        for group, peak in zip(groups, schedule.base_lrs, strict=True):
            group.update({"lr": self._stated.get("lr", peak)} | options.get(group["params"][0], {}))
        return [group["lr"] for group in groups]


class _SchedulerChoice:
    """The argument `scheduler`."""

    def __init__(self, given: Any) -> None:
        self._when = {}
        if isinstance(given, Mapping):
            self._when = {name: given[name] for name in _WHEN if name in given}
            given = {name: value for name, value in given.items() if name not in _WHEN}
        names = _SCHEDULES | {"plateau": ReduceLROnPlateau}
        if isinstance(given, Mapping) and given.keys() == {"class_path"} and given["class_path"] in names:
            given = given["class_path"]
        is_ours = isinstance(given, str) and given in names
        self._make = names[given] if is_ours else resolved("scheduler", given, ["auto", *names])
        if not (self._make is None or callable(self._make)):
            raise InputError(
                f"scheduler must be a name, None, or a function of the optimiser, not {type(given).__name__}. "
                "Pass 'cosine', or functools.partial(torch.optim.lr_scheduler.StepLR, step_size=10), for instance."
            )

    def make(self, optimizer: optim.Optimizer, trainer: Trainer, n_steps: float) -> dict[str, Any] | None:
        """In the form that Lightning takes."""
        make: Any = self._make
        if make is None:
            return None
        kind, stated = getattr(make, "func", make), getattr(make, "keywords", {})
        if make in _SCHEDULES.values():
            make = partial(make, n_steps=n_steps)
        elif kind is OneCycleLR and not stated.keys() & {"total_steps", "epochs"} and 0 < n_steps < math.inf:
            make = partial(make, total_steps=int(n_steps))
        scheduler = made("scheduler", make, optimizer) if inspect.isclass(kind) else make(optimizer)
        config = dict(scheduler) if isinstance(scheduler, Mapping) else {"scheduler": scheduler}
        if not isinstance(config.get("scheduler"), LRScheduler):
            raise InputError(
                "The function given as scheduler must return one of torch's, or Lightning's dict with one."
            )
        if isinstance(config["scheduler"], ReduceLROnPlateau):
            watched = {"monitor": "val_loss", "frequency": trainer.check_val_every_n_epoch or 1}
            return (watched if trainer.enable_validation else {"monitor": "train_loss"}) | config | self._when
        is_by_step = isinstance(config["scheduler"], Schedule | OneCycleLR | CyclicLR)
        return {"interval": "step" if is_by_step else "epoch"} | config | self._when


def _clips_in_mixed_precision(trainer: Trainer) -> bool:
    """Lightning cannot do so for a fused optimiser, which unscales the gradients itself."""
    clips = trainer.gradient_clip_val or is_overridden("configure_gradient_clipping", trainer.lightning_module)
    return bool(clips) and isinstance(trainer.precision_plugin, MixedPrecision)


def _keep_fusion(optimizer: optim.Optimizer, state: dict[str, Any]) -> dict[str, Any]:
    """A run may resume with other precision or clipping, and so must not take the checkpoint's `fused`."""
    fused = {name: value for name, value in optimizer.defaults.items() if name == "fused"}
    return state | {"param_groups": [group | fused for group in state["param_groups"]]}
