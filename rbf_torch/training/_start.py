"""What a module must learn from the training batches before its first step, on every rank alike."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from rbf_torch import checks
from rbf_torch.errors import InputError
from rbf_torch.training._batches import TensorBatches


def unpacked(batch: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    if not isinstance(batch, Sequence) or len(batch) not in (2, 3) or not isinstance(batch[0], Tensor):
        raise InputError(
            "Each batch must be a tuple of tensors, (x, y) or (x, y, sample_weight). Lightning takes a list for "
            "several loaders, so wrap a list of batches in DataLoader(batches, batch_size=None)."
        )
    if len(batch) == 3 and batch[2].shape != batch[0].shape[:1]:
        raise InputError(f"sample_weight must have shape (rows,), not {tuple(batch[2].shape)}. Flatten it.")
    return batch[0], batch[1], batch[2] if len(batch) == 3 else None


def first_rows(trainer: Trainer, most: float, encode: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """encode(x) and y for about the first `most` training rows of all ranks together, on the CPU."""
    loader = trainer.train_dataloader
    if isinstance(loader, TensorBatches):
        most = min(most, loader.n_rows)
    parts, n_rows = [], 0
    for x, y, weights in _batches(trainer):
        if weights is not None:
            checks.as_weights(weights, (len(x),), first_row=n_rows)
        parts.append((encode(x).cpu(), y.cpu()))
        n_rows += len(x)
        if (trainer.world_size == 1 and n_rows >= most) or n_rows > most / trainer.world_size:
            break
    _rewind(loader)
    parts = [part for of_rank in _gathered(trainer, parts) for part in of_rank]
    return torch.cat([x for x, _ in parts]), torch.cat([y for _, y in parts])


def count_rows(trainer: Trainer) -> int:
    """The training rows of all ranks together."""
    loader = trainer.train_dataloader
    if isinstance(loader, TensorBatches):
        return loader.n_rows
    if math.isinf(trainer.num_training_batches):
        raise InputError("alpha needs the number of rows. Give the data loader a length, or set limit_train_batches.")
    n_rows = sum(len(x) for x, _, _ in itertools.islice(_batches(trainer), int(trainer.num_training_batches)))
    _rewind(loader)
    return sum(_gathered(trainer, n_rows))


def _batches(trainer: Trainer) -> Iterable[tuple[Tensor, Tensor, Tensor | None]]:
    if isinstance(trainer.train_dataloader, Iterator):
        raise InputError(
            "The training batches are read once before training, and an iterator cannot be read again. "
            "Pass a DataLoader."
        )
    return map(unpacked, trainer.train_dataloader or [])


def _rewind(loader: Any) -> None:
    """Persistent workers have a single iterator, which Lightning already holds for the first epoch."""
    if getattr(loader, "persistent_workers", False):
        iter(loader)


def _gathered(trainer: Trainer, value: Any) -> list[Any]:
    values = [value] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(values, value)
    return values
