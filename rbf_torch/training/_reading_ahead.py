"""What a module must learn from a Trainer's batches before its first step, on every rank alike."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.data import sized_len
from torch.utils.data import DataLoader

from rbf_torch import checks, distributed
from rbf_torch.data import BadBatch, parse_batch, require_rereadable, tensor_batch
from rbf_torch.errors import InputError
from rbf_torch.training._streamed import CountedBatches, StreamedBatches
from rbf_torch.training._survey import Tensors
from rbf_torch.training._tensor_batches import TensorBatches, first_batches
from rbf_torch.training._trainer import group_of

_WHY = "The training batches are read once before training"


def parsed(batch: Any) -> tuple[Any, ...]:
    try:
        tensors = tensor_batch(batch, may_be_named=True)
    except BadBatch as error:
        if isinstance(batch, Mapping):
            raise
        raise InputError(
            f"{error} Lightning may take a list for several loaders, "
            "so wrap a list of batches in DataLoader(batches, batch_size=None)."
        ) from None
    if len(tensors) == 3 and tensors[2].ndim != 1:
        raise InputError(f"sample_weight must have shape (rows,), not {tuple(tensors[2].shape)}. Flatten it.")
    return tensors


def parsed_input(batch: Any) -> Any:
    """The x of a batch that needs no y. Any further items of a tuple, such as the rows' names, are passed over."""
    x = parse_batch(batch[:1] if isinstance(batch, list | tuple) else batch).x
    if isinstance(x, Mapping):
        return {name: checks.as_tensor(name, part) for name, part in x.items()}
    return checks.as_tensor("x", x) if hasattr(x, "shape") else x


def sample(trainer: Trainer, n_rows: int) -> Iterator[Tensors]:
    """This rank's part of about so many rows. Batches that were not found sorted are as good as random."""
    loader: Any = trainer.train_dataloader
    if isinstance(loader, StreamedBatches | CountedBatches):
        yield from loader._sample(n_rows)
        return
    require_rereadable(loader, _WHY)
    batches = loader if isinstance(loader, TensorBatches) else map(parsed, () if loader is None else loader)
    yield from first_batches(batches, n_rows if trainer.world_size == 1 else n_rows // trainer.world_size + 1)
    _rewind(loader)


def known_sizes(trainer: Trainer) -> tuple[int, int]:
    """The rows of a batch and of all ranks, as far as the loader tells without being read. Otherwise 1."""
    loader: Any = trainer.train_dataloader
    if isinstance(loader, TensorBatches):
        return loader._rows_in_batch, loader.n_rows
    if isinstance(loader, StreamedBatches | CountedBatches):
        # Shards may be uneven, so a rank's first batch is the first to show its size.
        return loader.n_rows // len(loader) if trainer.world_size == 1 else 1, loader.n_rows
    if isinstance(loader, DataLoader) and loader.batch_size and (n_rows := sized_len(loader.dataset)):
        return min(loader.batch_size, math.ceil(n_rows / trainer.world_size)), n_rows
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
    require_rereadable(loader, _WHY)
    with distributed.together(group_of(trainer)):
        n_rows = sum(len(parsed(batch)[0]) for batch in itertools.islice(loader, int(trainer.num_training_batches)))
    _rewind(loader)
    return sum(distributed.gathered(n_rows, group_of(trainer)))


def _rewind(loader: Any) -> None:
    """Persistent workers have a single iterator, which Lightning already holds for the first epoch."""
    if getattr(loader, "persistent_workers", False):
        iter(loader)
