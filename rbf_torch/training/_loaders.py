"""Stands between Lightning and the caller's loaders, for those that it would train badly on, or hang on.

This file alone reads private parts of Lightning, two in all. No public hook sees a loader before Lightning has taken
a list of batches for several loaders, or refused a rank with no rows, and released programs pass both.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.data import sized_len
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler

from rbf_torch import distributed
from rbf_torch.data import BadBatch, is_batch, require_rereadable
from rbf_torch.errors import InputError, warn
from rbf_torch.training._streamed import CountedBatches, StreamedBatches
from rbf_torch.training._survey import Survey, Tensors, tensor_batches
from rbf_torch.training._tensor_batches import TensorBatches
from rbf_torch.training._trainer import group_of

_FEWEST_ROWS = 32_768  # that tell whether a source is ordered
_MOST_BATCHES, _MOST_BYTES = 2**16, 2**30  # that are read of a source that may have no end
_UNSET_EPOCHS = (None, -1, 1000)  # Lightning puts 1000 where it is given no limit


def pass_loaders_through(trainer: Trainer, training: Callable[[Any], Any] | None) -> None:
    """Have the trainer take its loaders from `training` and `for_scoring`, or with None stop that."""
    _intercept(trainer.fit_loop, training)
    _intercept(trainer.predict_loop, training and _as_one_loader)
    for loop in (trainer.fit_loop.epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop):
        _intercept(loop, training and (lambda loader: for_scoring(_as_one_loader(loader), trainer)))


def _intercept(loop: Any, replace: Callable[[Any], Any] | None) -> None:
    source = loop._data_source
    vars(source).pop("dataloader", None)
    if replace is not None:
        load = source.dataloader
        source.dataloader = lambda: _or_failure(lambda: replace(load()))


def _or_failure(load: Callable[[], Any]) -> Any:
    """Lightning patches torch's DataLoader while it asks for a loader, and an error there would leave it broken."""
    try:
        return load()
    except (Exception, KeyboardInterrupt) as error:
        return _Failure(error)


class _Failure:
    """Raises when Lightning checks that the loader can be iterated, which it does next."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __iter__(self) -> Iterator[Tensors]:
        raise self._error


def for_training(
    loader: Any, trainer: Trainer, *, may_mix: bool, keeps_dicts: bool, is_read_ahead: bool, seed: Callable[[], int]
) -> Any:
    """The loader if it is fit to train on as it is, and otherwise its batches counted, or its rows shuffled.

    Shuffled rows come as tuples, so with `keeps_dicts` batches that are dicts are not shuffled.
    """
    group = group_of(trainer)
    with distributed.together(group):
        if is_read_ahead:
            require_rereadable(loader, "The training batches are read once before training")
        elif _is_run_in_epochs(trainer) and trainer.max_epochs != 1:
            require_rereadable(loader, "The training batches are read once in each epoch")
    is_ours, is_opaque, is_dealt, lengths = _of_ranks(
        group,
        isinstance(loader, StreamedBatches),
        not may_mix or _is_opaque(loader),
        _is_dealt_at_random(loader, trainer),
        None if isinstance(loader, StreamedBatches) else sized_len(loader),
    )
    if any(is_ours):
        if not all(is_ours):
            raise InputError("Only some ranks were given StreamedBatches. Give the others StreamedBatches([]).")
        loader._join(group)
        return loader
    if any(is_opaque) or (all(is_dealt) and len(set(lengths)) == 1):
        return _as_one_loader(loader)
    if (
        survey := _surveyed(loader, trainer, may_be_endless=None in lengths and not _is_run_in_epochs(trainer))
    ) is None:
        return _as_one_loader(loader)

    n_rows, n_batches, is_sorted, is_regular, has_dicts = _of_ranks(
        group, survey.n_rows, survey.n_batches, survey.is_sorted, survey.is_regular, survey.has_dicts
    )
    stays_whole = keeps_dicts and any(has_dicts)
    if len(set(n_batches)) > 1 or sum(n_rows) == 0 or (any(is_sorted) and all(is_regular) and not stays_whole):
        batches = StreamedBatches(loader, seed=seed())
        batches._join(group, survey)
        return batches
    if any(is_sorted):
        obstacle = "your own code reads their dicts" if stays_whole else "they differ in shape or dtype"
        warn(
            f"The training rows are in some order, which harms training, and the batches cannot be shuffled here as "
            f"{obstacle}. Shuffle the rows{'' if stays_whole else ', or give them one form'}."
        )
    if group is None and survey.is_ready and lengths[0] is not None and not isinstance(loader, list | tuple):
        return loader
    return CountedBatches(loader, survey.n_batches, sum(n_rows), is_alone=group is None)


def for_scoring(loader: Any, trainer: Trainer) -> Any:
    """A rank with no batch would miss the reduction of the metrics, so it is lent a row, as a sampler pads."""
    group = group_of(trainer)
    if group is None:
        return loader
    is_plain = not (_is_opaque(loader) or (isinstance(loader, list | tuple) and len(loader)))
    with distributed.together(group), torch.random.fork_rng(devices=[]):
        length = sized_len(loader) if is_plain else None
        is_empty = is_plain and (next(iter(loader), None) is None if length is None else length == 0)
    are_plain, are_empty, lengths = _of_ranks(group, is_plain, is_empty, length)
    if not all(are_plain) or all(are_empty) or not any(are_empty):
        return loader
    lender = are_empty.index(False)
    with distributed.together(group):
        row = [part[:1].cpu().clone() for part in next(tensor_batches(loader))] if group.rank() == lender else []
    lent = tuple(distributed.gathered(row, group)[lender])
    if not is_empty:
        return loader
    # Lightning communicates about a length, so either all ranks have one or none.
    return _OneBatch(lent) if lengths[lender] is None else TensorBatches(*lent)


def _as_one_loader(loader: Any) -> Any:
    """Lightning would take a list of batches for several loaders."""
    return _Listed(loader) if _is_list_of_batches(loader) else loader


class _Listed:
    def __init__(self, batches: Sequence[Any]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._batches)


class _OneBatch:
    def __init__(self, batch: Tensors) -> None:
        self._batch = batch

    def __iter__(self) -> Iterator[Tensors]:
        yield self._batch


def _surveyed(loader: Any, trainer: Trainer, *, may_be_endless: bool) -> Survey | None:
    """Of the whole source. None if it is not worth reading to its end, seems to have none, or is not (x, y)."""
    group, survey, n_used = group_of(trainer), Survey(loader), _batches_used(trainer)

    def is_too_long(survey: Survey) -> bool:
        return may_be_endless and (survey.n_batches >= _MOST_BATCHES or survey.n_bytes >= _MOST_BYTES)

    def covers_the_run(survey: Survey) -> bool:
        return is_too_long(survey) or (survey.n_batches >= n_used and survey.n_rows >= _FEWEST_ROWS)

    for is_enough in (covers_the_run, is_too_long):
        with distributed.together(group):
            try:
                survey.read(is_enough)
                is_foreign = False
            except BadBatch:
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


def _batches_used(trainer: Trainer) -> float:
    """The most that the run takes from one pass."""
    by_steps = math.inf if trainer.max_steps == -1 else trainer.max_steps * trainer.accumulate_grad_batches
    return min(by_steps, trainer.limit_train_batches if isinstance(trainer.limit_train_batches, int) else math.inf)


def _is_run_in_epochs(trainer: Trainer) -> bool:
    return trainer.max_epochs not in _UNSET_EPOCHS and math.isinf(_batches_used(trainer))


def _is_opaque(loader: Any) -> bool:
    """Several loaders, or one that reading ahead would disturb. A list of batches is one loader."""
    if isinstance(loader, list | tuple) and len(loader):
        return not _is_list_of_batches(loader)
    is_one = isinstance(loader, Iterable) and not isinstance(loader, Mapping | CombinedLoader)
    return not is_one or isinstance(loader, Iterator) or hasattr(loader, "state_dict")


def _is_list_of_batches(loader: Any) -> bool:
    first = loader[0] if isinstance(loader, list | tuple) and len(loader) else None
    return isinstance(first, list | tuple | Mapping) and is_batch(first)


def _is_dealt_at_random(loader: Any, trainer: Trainer) -> bool:
    """Whether the order of its rows is up to a sampler, the caller's or the one that Lightning adds under DDP."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return isinstance(loader, TensorBatches)
    if trainer.world_size > 1 and trainer._accelerator_connector.use_distributed_sampler:
        return True
    if loader.batch_sampler is None:  # its items are whole batches, which no sampler mixes
        return False
    return type(loader.batch_sampler) is not BatchSampler or type(loader.batch_sampler.sampler) is not SequentialSampler


def _of_ranks(group: distributed.Group, *values: Any) -> list[list[Any]]:
    """For each value, a list of all ranks'."""
    return [list(column) for column in zip(*distributed.gathered(values, group), strict=True)]
