"""The caller's loaders, for those that Lightning alone would train badly on, or hang on.

Lightning lets a module see its loader and replace each batch, but not replace the loader. So where the rows need
mixing or recutting, Lightning's batches only count the steps, and each one gives way to a batch of `StreamedBatches`.
"""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.data import sized_len
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset, SequentialSampler

from rbf_torch import distributed
from rbf_torch.data import BadBatch, is_batch, require_rereadable, tensor_batch
from rbf_torch.errors import InputError, warn
from rbf_torch.training._streamed import NO_ROWS, StreamedBatches
from rbf_torch.training._survey import Survey, Tensors, tensor_batches
from rbf_torch.training._tensor_batches import TensorBatches, first_batches
from rbf_torch.training._trainer import USE_THE_HELPER, group_of

_FEWEST_ROWS = 32_768  # that tell whether a source is sorted
_MOST_BATCHES, _MOST_BYTES = 2**16, 2**30  # that are read of a source that may have no end
_UNSET_EPOCHS = (None, -1, 1000)  # Lightning puts 1000 where it is given no limit


@dataclass(frozen=True)
class Epoch:
    """What an epoch of a training loader holds.

    Attributes:
        batches: To train on.
        n_batches: On each rank, within the trainer's limit. Infinite if it is unknown.
        n_rows: In those batches on all ranks together, if that is known.
        is_counted: The loader was read to its end.
        replaces: These batches are not those that Lightning reads.
        needs_limit: Lightning would read another number of batches.
    """

    batches: Any
    n_batches: float
    n_rows: int | None = None
    is_counted: bool = False
    replaces: bool = False
    needs_limit: bool = False

    def sizes(self, world_size: int) -> tuple[int, int]:
        """The rows of a batch and of all ranks, as far as they are known without reading. Otherwise 1."""
        batches = self.batches
        if isinstance(batches, TensorBatches):
            return batches._rows_in_batch, batches.n_rows
        if self.n_rows:  # shards may be uneven, so a rank's first batch is the first to show its size
            return self.n_rows // int(self.n_batches) if world_size == 1 else 1, self.n_rows
        if isinstance(batches, DataLoader) and batches.batch_size and (n_rows := sized_len(batches.dataset)):
            return min(batches.batch_size, math.ceil(n_rows / world_size)), n_rows
        return 1, 1

    def sample(self, n_rows: int, world_size: int) -> Iterator[Tensors]:
        """This rank's part of about so many rows. Batches that were not found sorted are as good as random."""
        if isinstance(self.batches, StreamedBatches):
            return self.batches._sample(n_rows)
        batches = self.batches if isinstance(self.batches, TensorBatches) else map(parsed, self.batches)
        return first_batches(batches, n_rows if world_size == 1 else n_rows // world_size + 1)

    def count_rows(self, group: distributed.Group) -> int:
        """Of all ranks together."""
        if self.n_rows is not None:
            return self.n_rows
        if math.isinf(self.n_batches):
            raise InputError(
                "alpha needs the number of rows. Give the data loader a length, or set limit_train_batches."
            )
        with distributed.together(group):
            n_rows = sum(len(parsed(batch)[0]) for batch in itertools.islice(self.batches, int(self.n_batches)))
        return sum(distributed.gathered(n_rows, group))

    def replacements(self, number: int) -> Iterator[Tensors]:
        """For the epoch of this number."""
        if set_epoch := getattr(getattr(self.batches, "sampler", None), "set_epoch", None):
            set_epoch(number)
        while True:
            batches = tensor_batches(self.batches)
            if (first := next(batches, None)) is None:
                raise InputError(NO_ROWS)
            yield from itertools.chain([first], batches)


def parsed(batch: Any) -> Tensors:
    try:
        tensors = tensor_batch(batch)
    except BadBatch as error:
        raise InputError(
            f"{error} Lightning may take a list for several loaders, "
            "so wrap a list of batches in DataLoader(batches, batch_size=None)."
        ) from None
    if len(tensors) == 3 and tensors[2].ndim != 1:
        raise InputError(f"sample_weight must have shape (rows,), not {tuple(tensors[2].shape)}. Flatten it.")
    return tensors


def plan_epoch(
    trainer: Trainer, limit: float, *, may_mix: bool, is_read_ahead: bool, seed: Callable[[], int], most_steps: float
) -> Epoch:
    """Of the trainer's loader: as it is if it is fit to train on, and otherwise with its rows mixed or recut.

    Args:
        limit: The caller's `limit_train_batches`.
        most_steps: That recut rows may take.
    """
    loader, group = _with_own_iterator(trainer.train_dataloader), group_of(trainer)
    n_used = _batches_used(trainer, limit)
    is_run_in_epochs = trainer.max_epochs not in _UNSET_EPOCHS and math.isinf(n_used)
    with distributed.together(group):
        if is_read_ahead:
            require_rereadable(loader, "The training batches are read once before training")
        elif is_run_in_epochs and trainer.max_epochs != 1:
            require_rereadable(loader, "The training batches are read once in each epoch")
    if isinstance(loader, StreamedBatches):
        n_rows = round(loader.n_rows * trainer.num_training_batches / len(loader))
        return Epoch(loader, trainer.num_training_batches, n_rows=n_rows)

    is_opaque = not may_mix or _is_opaque(loader)
    are_opaque, are_shuffled, lengths = _of_ranks(group, is_opaque, _is_shuffled(loader), sized_len(loader))
    if not (any(are_opaque) or (all(are_shuffled) and len(set(lengths)) == 1)):
        may_be_endless = None in lengths and not is_run_in_epochs
        if survey := _surveyed(loader, group, n_used, may_be_endless=may_be_endless):
            return _surveyed_epoch(trainer, loader, survey, limit, seed, most_steps)
    n_rows = loader.n_rows if isinstance(loader, TensorBatches) else None  # type: ignore[assignment]
    return Epoch(loader, trainer.num_training_batches, n_rows=n_rows)


def lent_batch(loader: Any, group: distributed.Group) -> Tensors | None:
    """For a rank with no rows to score, a row of another's, or it would miss the reduction of the metrics."""
    if group is None:
        return None
    is_plain = not _is_opaque(loader) and sized_len(loader) is None  # Lightning itself refuses a length of 0
    with distributed.together(group), torch.random.fork_rng(devices=[]):
        first = next(iter(_with_own_iterator(loader)), None) if is_plain else ()
    are_empty = distributed.gathered(first is None, group)
    if all(are_empty) or not any(are_empty):
        return None
    with distributed.together(group):
        row = tuple(part[:1].cpu().clone() for part in tensor_batch(first)) if first else None
    rows = distributed.gathered(row, group)
    return next(filter(None, rows), None) if first is None else None


def _surveyed(loader: Any, group: distributed.Group, n_used: float, *, may_be_endless: bool) -> Survey | None:
    """Of the whole source. None if it is not worth reading to its end, seems to have none, or is not (x, y)."""
    survey = Survey(loader)

    def is_too_long(survey: Survey) -> bool:
        return may_be_endless and (survey.n_batches >= _MOST_BATCHES or survey.n_bytes >= _MOST_BYTES)

    def covers_the_run(survey: Survey) -> bool:
        return is_too_long(survey) or (survey.n_batches >= n_used and survey.n_rows >= _FEWEST_ROWS)

    for is_enough in (covers_the_run, is_too_long):
        with distributed.together(group):
            try:
                survey.read(is_enough)
                is_foreign = False
            except BadBatch:  # a subclass's own training step may understand it
                is_foreign = True
        needs_help = survey.is_sorted or not survey.is_ready or isinstance(loader, list | tuple)
        are_foreign, have_ended, need_help = _of_ranks(group, is_foreign, survey.has_ended, needs_help)
        if any(are_foreign) or not any(have_ended + need_help):
            return None
        if all(have_ended):
            return survey
    warn(
        "The training batches are in some order or unevenly sharded, but may have no end, so they are used as they "
        "come. If they do end, pass rbf_torch.training.StreamedBatches(batches)."
    )
    return None


def _surveyed_epoch(
    trainer: Trainer, loader: Any, survey: Survey, limit: float, seed: Callable[[], int], most_steps: float
) -> Epoch:
    group, is_list = group_of(trainer), isinstance(loader, list | tuple)
    n_offered = _rows_of_list(loader) if is_list else survey.n_batches
    is_ready = survey.is_ready and not is_list
    rows, counts, offers, are_sorted, are_regular, are_ready = _of_ranks(
        group, survey.n_rows, survey.n_batches, n_offered, survey.is_sorted, survey.is_regular, is_ready
    )
    if sum(rows) == 0:
        raise InputError(NO_ROWS)
    if min(offers) == 0:
        raise InputError(
            f"Lightning takes no step on a rank with no rows, or on a list with an empty batch. {USE_THE_HELPER}."
        )
    n_wanted = math.ceil(sum(counts) / len(counts))
    n_steps = int(min(n_wanted, *offers, most_steps))
    if n_steps < 0.75 * n_wanted:
        cause = "the shortest shard has batches" if min(counts) == n_steps else "a list's batches have rows"
        warn(
            f"Lightning takes only as many steps as {cause}, so an epoch's rows come in {n_steps:,} larger batches "
            f"instead of {n_wanted:,}, and may train less well. {USE_THE_HELPER} to keep the number of steps."
        )

    needs_limit = not all(are_ready) or set(counts) != {n_steps}
    is_taken = trainer.datamodule is not None and is_overridden("on_before_batch_transfer", trainer.datamodule)  # type: ignore[attr-defined]
    if is_taken and needs_limit:
        raise InputError(
            f"The data module's on_before_batch_transfer keeps these batches from being recut. {USE_THE_HELPER}."
        )
    batches = loader
    if set(counts) != {n_steps} or (any(are_sorted) and all(are_regular) and not is_taken):
        batches = StreamedBatches(loader, seed=seed())
        batches._join(group, survey, n_steps)
    elif any(are_sorted):
        fix = USE_THE_HELPER if all(are_regular) else "Shuffle them, or give all batches one shape and dtype"
        warn(f"The training rows are in some order, which harms training, and cannot be shuffled here. {fix}.")

    n_batches = min(n_steps, limit) if isinstance(limit, int) else max(int(n_steps * limit), 1)
    n_rows = round(sum(rows) * n_batches / n_steps)
    return Epoch(batches, n_batches, n_rows, True, needs_limit or batches is not loader, needs_limit)


def _rows_of_list(batches: Any) -> int:
    """Lightning takes each tensor of a list for a loader of its rows, and stops at an empty one."""
    lengths = [len(batch[0]) for batch in batches]
    return max(lengths, default=0) if all(lengths) else 0


def _batches_used(trainer: Trainer, limit: float) -> float:
    """The most that the run takes from one pass."""
    by_steps = math.inf if trainer.max_steps == -1 else trainer.max_steps * trainer.accumulate_grad_batches
    return min(by_steps, limit if isinstance(limit, int) else math.inf)


def _with_own_iterator(loader: Any) -> Any:
    """Persistent workers have a single iterator, which Lightning already holds."""
    if isinstance(loader, DataLoader) and loader.persistent_workers:
        loader = copy.copy(loader)
        vars(loader)["persistent_workers"] = False
    return loader


def _is_opaque(loader: Any) -> bool:
    """Several loaders, or one that reading ahead would disturb. A list of batches is one loader."""
    if isinstance(loader, list | tuple) and len(loader):
        return not (isinstance(loader[0], list | tuple) and is_batch(loader[0]))
    is_one = isinstance(loader, Iterable) and not isinstance(loader, Mapping | CombinedLoader)
    return not is_one or isinstance(loader, Iterator) or hasattr(loader, "state_dict")


def _is_shuffled(loader: Any) -> bool:
    """Whether the order of its rows is up to a sampler, the caller's or the one that Lightning adds under DDP."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return isinstance(loader, TensorBatches)
    if loader.batch_sampler is None:  # its items are whole batches, which no sampler mixes
        return isinstance(loader.sampler, DistributedSampler)
    return type(loader.batch_sampler) is not BatchSampler or type(loader.batch_sampler.sampler) is not SequentialSampler


def _of_ranks(group: distributed.Group, *values: Any) -> list[list[Any]]:
    """For each value, a list of all ranks'."""
    return [list(column) for column in zip(*distributed.gathered(values, group), strict=True)]
