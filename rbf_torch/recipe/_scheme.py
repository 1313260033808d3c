"""Which rows may vouch for a model: any, those of other groups, later ones, or a set that is given."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.data import Rows
from rbf_torch.errors import InputError, warn
from rbf_torch.task import Task

Fold = tuple[Rows, Rows]  # training and validation rows

_FOLDS = 4
_FEWEST_ROWS_ON_A_SIDE, _FEW_GROUPS = 10, 5
_FEWEST_VALIDATION_ROWS, _MOST_VALIDATION_ROWS = 1_000, 20_000


@dataclass(frozen=True)
class Scheme:
    """The rows' `blocks` say which belong together."""

    task: Task
    is_timed: bool = False  # the blocks are numbered in the order of time, and the last ones validate
    given: Rows | None = None  # validate every choice, and are never fitted

    def is_plain(self, rows: Rows) -> bool:
        """Whether any row may vouch for any other, as leave-one-out assumes."""
        return self.given is None and rows.blocks is None

    def checked(self, rows: Rows) -> Rows:
        """The rows, with copies in one block. Blocks that leave too little to fit or to score are refused."""
        if rows.blocks is None:
            return rows
        earliest = rows.blocks.cpu().new_zeros(rows.n_groups)
        numbers = rows.group_numbers.cpu()
        earliest.scatter_reduce_(0, numbers, rows.blocks.cpu(), "amin", include_self=False)
        rows = replace(rows, blocks=(blocks := earliest[numbers]).to(rows.x.device))
        if self.given is not None:
            return rows
        sizes, unit = blocks.unique(return_counts=True)[1], "time" if self.is_timed else "group"
        if len(rows) - sizes.max() < min(_FEWEST_ROWS_ON_A_SIDE, len(rows) / 4):
            raise InputError(
                f"{sizes.max():,} of the {len(rows):,} rows that count have the same {unit}, which leaves too few to "
                f"fit or to score. Use a finer column, or leave out --{'time' if self.is_timed else 'groups'}."
            )
        if len(sizes) < _FEW_GROUPS and not self.is_timed:
            warn(f"With only {len(sizes)} groups, the score is a rough guide to new ones.")
        return rows

    def split(self, rows: Rows, n_held_out: int, generator: torch.Generator) -> Fold:
        """Shuffled rows to fit, and about so many others."""
        if self.given is not None:
            return rows.split(0, False, generator)[0], self.given
        if rows.blocks is None or n_held_out == 0 or len(rows.blocks.unique()) < 2:
            return rows.split(n_held_out, self.task.is_stratified, generator)
        rows = rows.split(0, False, generator)[0]
        assert rows.blocks is not None
        _, blocks, sizes = rows.blocks.unique(return_inverse=True, return_counts=True)
        order = (
            torch.arange(len(sizes), device=sizes.device).flip(0)
            if self.is_timed
            else ops.permutation(len(sizes), sizes.device, generator)
        )
        n_blocks = 1 + int((sizes[order].cumsum(0)[:-1] - n_held_out).abs().argmin())
        is_held_out = torch.isin(blocks, order[:n_blocks])
        if self.task.n_classes and len(rows.y[~is_held_out].argmax(1).unique()) < 2:
            raise InputError(
                f"Once {'the latest rows' if self.is_timed else 'some groups'} are held out, the others have a single "
                "class. Add rows of the other classes there, or use --validation."
            )
        return rows[~is_held_out], rows[is_held_out].one_of_each()

    def folds(self, rows: Rows, generator: torch.Generator) -> list[Fold]:
        """For shuffled rows: one split of many, or four folds of few. Time allows only one."""
        n_blocks = _FOLDS if rows.blocks is None else len(rows.blocks.unique())
        if rows.n_groups >= 5 * _FEWEST_VALIDATION_ROWS:
            count = min(max(rows.n_groups // 8, _FEWEST_VALIDATION_ROWS), _MOST_VALIDATION_ROWS)
            return [self.split(rows, count, generator)]
        if self.is_timed or self.given is not None or n_blocks < 2:
            return [self.split(rows, rows.n_groups // 5, generator)]
        return rows.folds(min(_FOLDS, n_blocks), self.task.is_stratified)


def blocks_of(groups: Tensor | None, time: Tensor | None, n_rows: int) -> Tensor | None:
    """(N,) a number for each group or moment. With both, the groups are numbered in the order of their first rows."""
    labels = {
        name: _ranks(name, given, n_rows) for name, given in (("time", time), ("groups", groups)) if given is not None
    }
    if len(labels) < 2:
        return next(iter(labels.values()), None)
    starts = labels["time"].new_zeros(int(labels["groups"].max()) + 1)
    starts.scatter_reduce_(0, labels["groups"], labels["time"], "amin", include_self=False)
    if starts.double().quantile(0.8) <= labels["time"].double().quantile(0.25):
        warn(
            "Most groups begin at about the same time, so the score is that of new groups, and not of later rows. "
            "To score later rows of the same groups, leave out --groups."
        )
    return starts.argsort(stable=True).argsort()[labels["groups"]]


def _ranks(name: str, values: Tensor, n_rows: int) -> Tensor:
    values = checks.as_tensor(name, values).cpu()
    if values.shape != (n_rows,):
        raise InputError(f"{name} has shape {tuple(values.shape)}. Give a number for each of the {n_rows:,} rows.")
    checks.require_finite(name, values)
    distinct, ranks = values.unique(return_inverse=True)
    if len(distinct) < 2:
        raise InputError(f"{name} is the same in every row, so none can be held out. Add other rows, or leave it out.")
    return ranks
