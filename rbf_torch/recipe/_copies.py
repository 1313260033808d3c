"""What a fit did about copies of rows, and the same for rows that are streamed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from rbf_torch.data import Rows, row_keys

Batches = Iterable[tuple[Tensor, Tensor]]

_MOST_REMEMBERED = 2**20  # with so many distinct rows for each centre, copies cannot make a head learn noise


@dataclass(frozen=True)
class Copies:
    """How many rows repeated another's x other than by chance."""

    dropped: int  # had its y too, and were not fitted
    grouped: int  # were fitted, but stayed with it in every split
    recurring: frozenset[int] = field(default=frozenset(), repr=False)  # keys of the x at which equal rows all count

    @classmethod
    def of(cls, given: Rows, kept: Rows) -> "Copies | None":
        if kept.n_groups == len(given):
            return None
        apart = kept.one_of_each()
        _, pairs, counts = _keys(apart.x, apart.y).unique(return_inverse=True, return_counts=True)
        recurring = frozenset(_keys(apart.x, apart.y[:, :0])[counts[pairs] > 1].unique().tolist())
        return cls(len(given) - len(kept), len(kept) - len(apart), recurring)


@dataclass(frozen=True)
class WithoutCopies:
    """Batches without the rows that came before in the same pass."""

    batches: Batches
    copies: Copies

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        seen: set[int] = set()
        for x, y in self.batches:
            if len(seen) > _MOST_REMEMBERED or not len(x):
                yield x, y
                continue
            kept, targets = [], y.reshape(len(x), -1)
            keys = zip(_keys(x, targets).tolist(), _keys(x, targets[:, :0]).tolist(), strict=True)
            for row, (key, place) in enumerate(keys):
                if key not in seen or place in self.copies.recurring:
                    kept.append(row)
                    seen.add(key)
            if kept:
                yield x[kept], y[kept]


def _keys(x: Tensor, y: Tensor) -> Tensor:
    return row_keys(x, y, torch.device("cpu"))
