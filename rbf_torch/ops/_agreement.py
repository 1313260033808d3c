"""Keeping the ranks of a process group in step: all fail or none does, and all hold the same numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed
from torch import Tensor

from rbf_torch.errors import InputError
from rbf_torch.ops._groups import Group, gathered


@contextmanager
def together(group: Group) -> Iterator[None]:
    """Work of this rank alone, with no collective in it. If it raises on one rank, it raises on all."""
    try:
        yield
    except Exception as error:
        gathered((isinstance(error, InputError), str(error) or type(error).__name__), group)
        raise
    for rank, failure in enumerate(gathered(None, group)):
        if failure is not None:
            is_input, message = failure
            raise (InputError if is_input else RuntimeError)(f"On rank {rank}: {message}")


def from_first_rank(tensor: Tensor, group: Group) -> Tensor:
    """The first rank's tensor, where unlike machines might round differently. It may overwrite the one given."""
    if group is not None:
        tensor = tensor.contiguous()
        torch.distributed.broadcast(tensor, group=group, group_src=0)
    return tensor
