"""Which rows validate a fit. Rows of one group are never on both sides, and each class keeps its share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch.data._equal_rows import equal_labels


@dataclass(frozen=True)
class Split:
    """The numbers of the rows on each side."""

    training: Tensor
    validation: Tensor
    distinct_validation: Tensor  # the first row of each group


def hold_out(order: Tensor, n_groups: int, groups: Tensor | None = None, classes: Tensor | None = None) -> Split:
    """Hold out the first `n_groups` groups of the rows in this order (N,), which both sides keep.

    Args:
        groups: (N,) equal for rows that stay together. None makes each row a group.
        classes: (N,) class numbers. The groups are then taken evenly from each class. If they are at most a fifth,
            at least two classes are left to train on.

    >>> hold_out(torch.arange(4), 1, groups=torch.tensor([7, 8, 7, 9])).validation
    tensor([0, 2])
    """
    first, group_of_row = numbered_groups(None if groups is None else groups[order], len(order), order.device)
    position = torch.arange(len(first), device=order.device)
    is_held_out = position < n_groups
    if classes is not None:
        # Evenly spaced along the groups sorted by class, and never the first or the last.
        evenly_spaced = (position * n_groups + len(first) // 2) % len(first) + n_groups >= len(first)
        is_held_out = _dealt_by_class(evenly_spaced, classes[order[first]])
    validates = is_held_out[group_of_row]
    return Split(order[~validates], order[validates], order[first[is_held_out]])


def fold_numbers(
    n_rows: int, count: int, groups: Tensor | None, classes: Tensor | None, device: torch.device
) -> Tensor:
    """(N,) the fold in which each row validates. The groups are dealt out in turn, so the rows must be shuffled."""
    first, group_of_row = numbered_groups(groups, n_rows, device)
    fold = torch.arange(len(first), device=device) % count
    return (fold if classes is None else _dealt_by_class(fold, classes[first]))[group_of_row]


def numbered_groups(groups: Tensor | None, n_rows: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The first row of each group, and for each row the number of its group, in order of appearance."""
    if groups is None:
        return (torch.arange(n_rows, device=device),) * 2
    first, labels = equal_labels(groups.cpu()[:, None])
    return torch.from_numpy(first).to(device), torch.from_numpy(labels).to(device)


def _dealt_by_class(values: Tensor, classes: Tensor) -> Tensor:
    """The values, handed out in their order to the first class, then to the second, and so on."""
    return values.scatter(0, classes.argsort(stable=True), values)
