"""Sums and lists over the ranks of a process group. A group of None is this process alone."""

from typing import Any, TypeVar

import torch.distributed
from torch import Tensor

Group = Any  # a torch.distributed.ProcessGroup, which some builds of torch lack, or None
Value = TypeVar("Value")


def summed(tensor: Tensor, group: Group) -> Tensor:
    """The sum of every rank's tensor. It may overwrite the one that is given."""
    if group is not None:
        tensor = tensor.contiguous()
        torch.distributed.all_reduce(tensor, group=group)
    return tensor


def gathered(value: Value, group: Group) -> list[Value]:
    """Every rank's value, in the order of the ranks."""
    values = [value] * (1 if group is None else group.size())
    if group is not None:
        torch.distributed.all_gather_object(values, value, group=group)
    return values
