"""Rows that are shared out among the ranks of a process group. Every rank must make each call."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from rbf_torch import distributed
from rbf_torch.data._batches import is_batches, parse_batch
from rbf_torch.data._rows import Rows
from rbf_torch.errors import InputError


def device_of_rank(x: Any, group: distributed.Group) -> torch.device | None:
    """The device of this rank's rows or of their first batch, if the group's collectives need to know it."""
    # What is wrong with the arguments shows later, where all ranks hear of it.
    with suppress(Exception):
        if group is not None and distributed.device_type_of(group) != "cpu" and not isinstance(x, Iterator):
            return (parse_batch(next(iter(x))).x if is_batches(x) else x).device
    return None


def total_rows(n_rows: int, group: distributed.Group) -> int:
    """The sum of the ranks' counts. A rank may have no rows, but not all of them."""
    total = sum(distributed.gathered(n_rows, group))
    if total == 0:
        raise InputError(f"x has no rows{'' if group is None else ' on any rank'}. Give it at least one.")
    return total


def gathered_rows(source: Iterable[Rows], group: distributed.Group) -> Rows:
    """The rows of all ranks, on the CPU."""
    with distributed.together(group):
        # A view would be sent with all that it is cut from.
        own = [[_cpu_copy(part) for part in (rows.x, rows.y, rows.weights)] for rows in source]
    xs, ys, weights = zip(*(batch for batches in distributed.gathered(own, group) for batch in batches), strict=True)
    x: Any = torch.cat(xs) if all(isinstance(x, Tensor) for x in xs) else [item for x in xs for item in x]
    if all(w is None for w in weights):
        return Rows(x, torch.cat(ys))
    filled = [y.new_ones(len(y)) if w is None else w for y, w in zip(ys, weights, strict=True)]
    return Rows(x, torch.cat(ys), torch.cat(filled))


def in_order_of(x: Tensor, rows: Rows) -> Rows | None:
    """Gathered rows in the order that their inputs have in x, or None if, in its dtype, they are other rows."""
    x = x.detach().cpu()
    labels = torch.cat([rows.x.cpu().to(x.dtype), x]).double().unique(dim=0, return_inverse=True)[1]
    of_rows, of_x = labels[: len(rows)].sort(stable=True), labels[len(rows) :].sort(stable=True)
    return rows[of_rows.indices[of_x.indices.argsort()]] if of_rows.values.equal(of_x.values) else None


def _cpu_copy(values: Any) -> Any:
    return values.to("cpu", copy=True) if isinstance(values, Tensor) else values
