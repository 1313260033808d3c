"""Lightning as a plain function call, for code that trains on a user's behalf."""

import logging
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from rbf_torch.training._batches import TensorBatches


def train_quietly(
    module: LightningModule, batches: TensorBatches, device: torch.device, after_step: Callable[[int], None]
) -> None:
    """Train for one epoch of the batches, in this process, with no output and no files.

    The module is on the device afterwards. `after_step` gets the number of steps so far, and Ctrl-C is
    a KeyboardInterrupt as anywhere else.
    """
    on_interrupt = signal.getsignal(signal.SIGINT)
    with _silence():
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            max_epochs=1,
            limit_val_batches=0,
            barebones=True,
            callbacks=[_AfterStep(after_step)],
            plugins=[LightningEnvironment()],  # or it would join a SLURM or MPI job that it runs inside
        )
        try:
            trainer.fit(module, batches)
        except SystemExit:
            # Lightning exits with 0 on SIGTERM. On Ctrl-C it exits too, and ignores any further one.
            if trainer.received_sigterm:
                sys.exit(128 + signal.SIGTERM)
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
        finally:
            module.to(device)


class _AfterStep(Callback):
    def __init__(self, report: Callable[[int], None]) -> None:
        self._report = report

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._report(trainer.global_step)


@contextmanager
def _silence() -> Iterator[None]:
    """Lightning's advice is about a Trainer that the user never sees."""
    logs = [logging.getLogger(f"lightning.{part}.utilities.rank_zero") for part in ("pytorch", "fabric")]
    logs.append(logging.getLogger("lightning.pytorch.accelerators.cuda"))
    levels = [log.level for log in logs]
    try:
        for log in logs:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
