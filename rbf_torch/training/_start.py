"""What a module must learn from the training batches before its first step, on every rank alike."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.data import sized_len
from torch import Tensor
from torch.utils.data import DataLoader

from rbf_torch import checks, distributed
from rbf_torch.data import require_rereadable
from rbf_torch.errors import InputError
from rbf_torch.training._loaders import group_of
from rbf_torch.training._streamed import CountedBatches, StreamedBatches
from rbf_torch.training._tensor_batches import TensorBatches


def unpacked(batch: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    if not isinstance(batch, Sequence) or len(batch) not in (2, 3) or not isinstance(batch[0], Tensor):
        raise InputError(
            "Each batch must be a tuple of tensors, (x, y) or (x, y, sample_weight). Lightning may take a list for "
            "several loaders, so wrap a list of batches in DataLoader(batches, batch_size=None)."
        )
    if len(batch) == 3 and batch[2].shape != batch[0].shape[:1]:
        raise InputError(f"sample_weight must have shape (rows,), not {tuple(batch[2].shape)}. Flatten it.")
    return batch[0], batch[1], batch[2] if len(batch) == 3 else None


def starting_rows(trainer: Trainer, most: int, encode: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """encode(x) and y for a sample of about `most` training rows of all ranks together, on the CPU."""
    loader: Any = trainer.train_dataloader
    group = group_of(trainer)
    parts, n_rows = [], 0
    with distributed.together(group):
        is_streamed = isinstance(loader, StreamedBatches | CountedBatches)
        for x, y, weights in map(unpacked, loader._sample(most) if is_streamed else _first_batches(trainer, most)):
            if weights is not None:
                checks.as_weights(weights, (len(x),), first_row=n_rows)
            parts.append((encode(x).to("cpu", copy=True), y.to("cpu", copy=True)))
            n_rows += len(x)
    parts = [part for of_rank in distributed.gathered(parts, group) for part in of_rank]
    if not parts:
        raise InputError("No training batch came. The batches are read several times, so __iter__ must start anew.")
    return torch.cat([x for x, _ in parts]), torch.cat([y for _, y in parts])


def known_sizes(trainer: Trainer) -> tuple[int, int]:
    """The rows of all ranks, and of a batch, as far as the loader tells without being read. Otherwise 1."""
    loader: Any = trainer.train_dataloader
    if isinstance(loader, TensorBatches):
        return loader.n_rows, loader.n_rows // trainer.world_size // loader._batches_in_pass
    if isinstance(loader, StreamedBatches | CountedBatches):
        # Shards may be uneven, so a rank's first batch is the first to show its size.
        return loader.n_rows, loader.n_rows // len(loader) if trainer.world_size == 1 else 1
    if isinstance(loader, DataLoader) and loader.batch_size and (n_rows := sized_len(loader.dataset)):
        return n_rows, min(loader.batch_size, math.ceil(n_rows / trainer.world_size))
    return 1, 1


def count_rows(trainer: Trainer) -> int:
    """The training rows of all ranks together."""
    loader: Any = trainer.train_dataloader
    if isinstance(loader, TensorBatches):
        return loader.n_rows
    if isinstance(loader, StreamedBatches | CountedBatches):
        return round(loader.n_rows * trainer.num_training_batches / len(loader))
    if math.isinf(trainer.num_training_batches):
        raise InputError("alpha needs the number of rows. Give the data loader a length, or set limit_train_batches.")
    require_rereadable(loader, "The training batches are read once before training")
    n_rows = sum(len(unpacked(batch)[0]) for batch in itertools.islice(loader, int(trainer.num_training_batches)))
    _rewind(loader)
    return sum(distributed.gathered(n_rows, group_of(trainer)))


def _first_batches(trainer: Trainer, most: int) -> Iterator[Any]:
    """Of a loader that shuffles, or whose order was found to be as good as random."""
    loader, n_rows = trainer.train_dataloader, 0
    require_rereadable(loader, "The training batches are read once before training")
    if isinstance(loader, TensorBatches):
        most = min(most, loader.n_rows)
    for batch in [] if loader is None else loader:
        yield batch
        n_rows += len(batch[0])
        if (trainer.world_size == 1 and n_rows >= most) or n_rows > most / trainer.world_size:
            break
    _rewind(loader)


def _rewind(loader: Any) -> None:
    """Persistent workers have a single iterator, which Lightning already holds for the first epoch."""
    if getattr(loader, "persistent_workers", False):
        iter(loader)
