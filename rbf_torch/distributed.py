"""Collectives over the ranks of a process group. A group of None is this process alone, and sends nothing.

Every rank must make the same calls in the same order. Work between them that may fail goes inside `together`,
so that an error on one rank leaves no other waiting.
"""

import datetime
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar, cast

import torch.distributed
from torch import Tensor

from rbf_torch.errors import InputError

Group = Any  # a torch.distributed.ProcessGroup, which some builds of torch lack, or None
Value = TypeVar("Value")

_LONGEST_WAIT = datetime.timedelta(hours=24)  # for one rank's search. A rank that dies is noticed at once


@contextmanager
def torchrun_group(is_wanted: bool) -> Iterator[Group]:
    """All the processes that torchrun started, or else None."""
    if not is_wanted:
        yield None
        return
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        raise InputError("--distributed needs torchrun, as in: torchrun --nproc-per-node 2 -m rbf_torch fit ...")
    with ExitStack() as stack:
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
            stack.callback(torch.distributed.destroy_process_group)
        yield torch.distributed.group.WORLD


def own_device(device: str | torch.device, group: Group) -> str | torch.device:
    """Under torchrun, "cuda" with no number is a GPU for each rank."""
    if group is None or str(device) != "cuda" or not torch.cuda.is_available():
        return device
    return f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % torch.cuda.device_count()}"


def working_on(device: torch.device | None) -> AbstractContextManager[object]:
    """Makes a GPU this thread's current one for a while. NCCL sends from there whatever is not on a GPU already."""
    return torch.cuda.device(device) if device is not None and device.type == "cuda" else nullcontext()


def device_type_of(group: Group) -> str:
    """Where the group's collectives run. That is the CPU if the group serves it.

    A rank's own tensors cannot decide this. One with no batches works on the CPU, and in a group of
    "cpu:gloo,cuda:nccl" it would wait in gloo for the others in NCCL.
    """
    # Unlike the back end's name, this always has the form "cpu:gloo,cuda:nccl".
    served = [pair.split(":")[0] for pair in torch.distributed.get_backend_config(group).split(",")]
    return "cpu" if "cpu" in served else served[0]


def rank_in(group: Group) -> int:
    return 0 if group is None else group.rank()


def gathered(value: Value, group: Group) -> list[Value]:
    """Every rank's value, in the order of the ranks. It is pickled, so tensors in it belong on the CPU."""
    values = [value] * (1 if group is None else group.size())
    if group is not None:
        torch.distributed.all_gather_object(values, value, group=group)
    return values


def summed(tensor: Tensor, group: Group) -> Tensor:
    """The sum of every rank's tensor. It may overwrite the one that is given."""
    if group is None:
        return tensor
    total = _to_send(tensor, group)
    torch.distributed.all_reduce(total, group=group)
    return total.to(tensor.device)


def broadcast(tensor: Tensor, group: Group) -> Tensor:
    """The first rank's tensor, where unlike machines might round differently. It may overwrite the one given."""
    if group is None:
        return tensor
    first = _to_send(tensor, group)
    torch.distributed.broadcast(first, group=group, group_src=0)
    return first.to(tensor.device)


@contextmanager
def together(group: Group) -> Iterator[None]:
    """Work of this rank alone, with no collective in it. If it raises on one rank, it raises on all."""
    if group is not None and not isinstance(group, torch.distributed.ProcessGroup):
        raise InputError(
            f"group must be a process group that this rank belongs to, not {group!r:.40}. "
            "Pass torch.distributed.group.WORLD, or None for this process alone."
        )
    try:
        yield
    except Exception as error:
        gathered((isinstance(error, InputError), str(error) or type(error).__name__), group)
        raise
    for rank, failure in enumerate(gathered(None, group)):
        if failure is not None:
            is_input, message = failure
            raise (InputError if is_input else RuntimeError)(f"On rank {rank}: {message}")


def from_first_rank(work: Callable[[], Value], group: Group) -> Value:
    """Only the first rank does the work, and every rank gets its result or its error."""
    with together(group):
        value: Any = work() if rank_in(group) == 0 else None
    return gathered(value, group)[0]


def copy_of_first(value: Value | None, device: str | torch.device, group: Group) -> Value:
    """The first rank's value. The others get a copy, with its tensors on their own device."""
    packed = io.BytesIO()
    if group is not None:
        torch.save(value, packed)
    first = gathered(packed.getvalue(), group)[0]
    return cast(Value, value) if rank_in(group) == 0 else torch.load(io.BytesIO(first), device, weights_only=False)


def require_same(settings: Mapping[str, Any], group: Group) -> None:
    """Ranks with different settings would wait for each other at different places. None matches anything."""
    of_ranks = gathered(settings, group)
    for name in settings:
        values = [of_rank.get(name) for of_rank in of_ranks]
        known = [value for value in values if value is not None]
        if any(value != known[0] for value in known[1:]):
            raise InputError(f"The ranks differ in {name}: {values}. It must be the same on all of them.")


def _to_send(tensor: Tensor, group: Group) -> Tensor:
    kind = device_type_of(group)
    return (tensor if tensor.device.type == kind else tensor.to(kind)).contiguous()
