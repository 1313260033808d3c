"""Keeping the ranks of a process group in step, so that an error on one leaves no other waiting."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.errors import InputError

Value = TypeVar("Value")


def rank_in(group: ops.Group) -> int:
    return 0 if group is None else group.rank()


@contextmanager
def failing_together(group: ops.Group) -> Iterator[None]:
    """An error inside, on any rank, is raised on all. The work inside must not communicate."""
    if group is not None and not isinstance(group, torch.distributed.ProcessGroup):
        raise InputError(
            f"group must be a process group that this rank belongs to, not {group!r:.40}. "
            "Pass torch.distributed.group.WORLD, or None for this process alone."
        )
    with ops.together(group):
        yield


def from_first_rank(work: Callable[[], Value], group: ops.Group) -> Value:
    """What rank 0 gets from the work, on every rank. Tensors in it must be on the CPU."""
    with failing_together(group):
        value: Any = work() if rank_in(group) == 0 else None
    return ops.gathered(value, group)[0]


def require_same(settings: Mapping[str, Any], group: ops.Group) -> None:
    """Ranks with different settings would wait for each other at different places. None matches anything."""
    of_ranks = ops.gathered(settings, group)
    for name in settings:
        values = [of_rank.get(name) for of_rank in of_ranks]
        if len({value for value in values if value is not None}) > 1:
            raise InputError(f"The ranks differ in {name}: {values}. It must be the same on all of them.")


def sum_of_ranks(tensor: Tensor, group: ops.Group) -> Tensor:
    """`ops.summed` from any device. A rank with no batches works on the CPU, which NCCL does not serve."""
    needs_cuda = group is not None and not tensor.is_cuda and torch.distributed.get_backend(group) == "nccl"
    return ops.summed(tensor.cuda() if needs_cuda else tensor, group).to(tensor.device)
