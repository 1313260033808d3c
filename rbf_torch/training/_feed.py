"""Has a Trainer take the steps of the planned epoch, for the length of one fit."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from lightning import LightningModule

from rbf_torch import distributed
from rbf_torch.errors import InputError, warn
from rbf_torch.training._loaders import Epoch, plan_epoch
from rbf_torch.training._streamed import count_streams_anew
from rbf_torch.training._survey import Tensors
from rbf_torch.training._trainer import USE_THE_HELPER, group_of, wait_until_loaded

_AT_ONCE = -1  # as `reload_dataloaders_every_n_epochs`, it makes a reload due although no epoch has passed


class Feed:
    """`RBFModule` calls each method from the hook of the same name, on all ranks alike."""

    def __init__(self, module: LightningModule, *, may_mix: bool, is_read_ahead: bool, seed: Callable[[], int]) -> None:
        self._module = module
        self.trainer: Any = module.trainer  # some of a Trainer's arguments become attributes that it does not declare
        self._options: dict[str, Any] = {"may_mix": may_mix, "is_read_ahead": is_read_ahead, "seed": seed}
        self._limit = self.trainer.limit_train_batches
        self._reloads = self.trainer.reload_dataloaders_every_n_epochs  # type: ignore[attr-defined]
        self._loader: Any = None
        self._epoch = Epoch(None, math.inf)
        self._replacements: dict[int, Iterator[Tensors]] = {}  # of the current epoch alone
        self._first_step = -math.inf  # of the epoch, unless it was resumed
        count_streams_anew(self._training_ranks)

    def epoch(self, most_steps: float = math.inf) -> Epoch:
        """Of the loader that the trainer has now."""
        if self._loader is not self.trainer.train_dataloader:
            self._loader = self.trainer.train_dataloader
            self._epoch = plan_epoch(self.trainer, self._limit, most_steps=most_steps, **self._options)
        return self._epoch

    def on_train_start(self) -> None:
        trainer = self.trainer
        wait_until_loaded(trainer)
        self._follow(self.epoch())
        if self._epoch.needs_limit:  # Lightning reads its limit only as it loads the batches
            lengths = distributed.gathered(isinstance(self._loader, list) and len(self._loader), group_of(trainer))
            if trainer.ckpt_path and len(set(lengths)) > 1:
                raise InputError(f"Lightning cannot resume on lists of unlike lengths. {USE_THE_HELPER}.")
            trainer.reload_dataloaders_every_n_epochs = _AT_ONCE

    def on_train_epoch_start(self) -> None:
        trainer, self._first_step = self.trainer, self.trainer.global_step
        if trainer.reload_dataloaders_every_n_epochs == 0:
            return
        wait_until_loaded(trainer)
        if trainer.reload_dataloaders_every_n_epochs != _AT_ONCE:
            self._loader = None
            self._follow(self.epoch(trainer.num_training_batches if self._epoch.needs_limit else math.inf))
        trainer.reload_dataloaders_every_n_epochs = self._reloads
        lengths = distributed.gathered(trainer.num_training_batches, group_of(trainer))
        if self._epoch.needs_limit and len(lengths) > 1 and set(lengths) != {self._epoch.n_batches}:
            raise InputError(f"The reloaded batches would give the ranks unlike numbers of steps. {USE_THE_HELPER}.")

    def on_train_epoch_end(self) -> None:
        trainer, n_batches = self.trainer, self._epoch.n_batches
        n_taken = (trainer.global_step - self._first_step) * trainer.accumulate_grad_batches
        is_whole = not (trainer.should_stop or trainer.global_step == trainer.max_steps)
        if self._epoch.is_counted and is_whole and n_taken < n_batches / 2:
            warn(
                f"An epoch ended after {n_taken:,} of the {n_batches:,} batches that were counted. Each __iter__ of "
                "the source must start anew, bring the same rows, and leave other passes undisturbed. "
                f"{USE_THE_HELPER} to have one pass at a time."
            )
        if self._reloads:
            count_streams_anew(self._training_ranks)

    def teardown(self) -> None:
        self.trainer.limit_train_batches, self.trainer.reload_dataloaders_every_n_epochs = self._limit, self._reloads
        vars(self._module).pop("on_before_batch_transfer", None)
        count_streams_anew(None)

    def _follow(self, epoch: Epoch) -> None:
        self.trainer.limit_train_batches = int(epoch.n_batches) if epoch.needs_limit else self._limit
        self._replacements = {}
        if epoch.replaces:  # as a method of the module, the hook would make Lightning warn of every data module
            vars(self._module)["on_before_batch_transfer"] = self.on_before_batch_transfer

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer.training and self._epoch.replaces:
            if (number := self.trainer.current_epoch) not in self._replacements:
                self._replacements = {number: self._epoch.replacements(number)}
            batch = self.trainer.precision_plugin.convert_input(next(self._replacements[number]))
        return type(self._module).on_before_batch_transfer(self._module, batch, dataloader_idx)

    def _training_ranks(self) -> distributed.Group:
        """Batches for validation are each rank's own affair, and so are any after a fit that failed."""
        return group_of(self.trainer) if self.trainer.training else None
