"""The search for the bump that, times a given unit, best fits a residual. Histograms score every bump at once."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rbf_torch import ops
from rbf_torch.fitting.parts._problem import Problem
from rbf_torch.nn.parts import N_BINS, GrownUnits, binned, bump

_SPIKE_WIDTHS, _STEP_WIDTHS = (0.3, 2, 4, 8, 16, 32), (0.3, 6)  # in bins
_SHARE_OF_COLUMNS, _MOST_COLUMNS_IN_ALL_FOLDS = 0.6, 80  # that one search looks at
_MOST_OUTPUTS = 3  # more are searched through so many random mixtures
_SHRINKAGE = 10.0  # rows' worth, of a category's mean target towards that of all


class BumpSearch:
    """For several folds at once. `weights` (folds, N) are 0 at the rows that a fold may not see."""

    def __init__(self, problem: Problem, weights: Tensor) -> None:
        device, n_folds = problem.device, len(weights)
        self._generator, self._n_numbers = problem.device_generator(), problem.cells.ranks.shape[1]
        self._shapes = _shapes(device)
        heights = bump(torch.arange(N_BINS, dtype=torch.float32, device=device), self._shapes).exp2()
        self._heights = heights * (heights > 1e-5)  # so that no product of a few is a denormal number
        self._positions = _positions(problem, weights)
        of_numbers = binned(problem.cells.ranks.mT).expand(n_folds, -1, -1)
        self._bins = torch.cat([of_numbers, self._positions[:, problem.cells.levels.mT]], 1).to(torch.uint8)

        # With each fold's rows sorted by bin, a histogram is a sum over bags of rows. The unseen rows go last.
        ordered, rows = self._bins.where(weights[:, None] > 0, N_BINS).sort(stable=True)
        n_seen = int((weights > 0).sum(1).max())
        self._rows = rows[..., :n_seen].int()
        edges = torch.arange(N_BINS, dtype=torch.uint8, device=device).repeat(*ordered.shape[:2], 1)
        self._starts = torch.searchsorted(ordered, edges).int()

    def best(self, parents: Tensor, residuals: Tensor, curvature: Tensor, penalty: float, children: Tensor) -> Tensor:
        """The numbers (folds, P) of the best bumps for parents (folds, P, N). Their products go into `children`."""
        (n_folds, n_parents, _), n_columns, device = parents.shape, self._bins.shape[1], parents.device
        n_searched = min(max(round(_SHARE_OF_COLUMNS * n_columns), 2), n_columns, _MOST_COLUMNS_IN_ALL_FOLDS // n_folds)
        columns = ops.permutation(n_columns, device, self._generator)[:n_searched]
        if (n_outputs := residuals.shape[1]) > _MOST_OUTPUTS:
            mixing = parents.new_empty(_MOST_OUTPUTS, n_outputs).normal_(generator=self._generator)
            residuals = ops.matmul(mixing, residuals)
        slopes, curvatures = self._histograms(parents, residuals, curvature, columns)

        # The gain of a child beside its parent, whose weight is refitted too.
        heights = self._heights.mT
        shared = ops.matmul(curvatures, heights)
        overlap = shared / (curvatures.sum(3, keepdim=True) + 1e-9)
        gains = ops.matmul(slopes, heights).addcmul_(overlap[:, None], slopes.sum(4, keepdim=True), value=-1).square_()
        gains = gains.sum(1) if gains.shape[1] > 1 else gains[:, 0]
        of_child = ops.matmul(curvatures, heights.square())
        gains /= of_child.addcmul_(overlap, shared, value=-1).clamp_min_(0).add_(penalty)

        # Chance has a say in the column, or equal parents would get equal children.
        chance = parents.new_empty(n_folds, n_parents, n_searched).uniform_(generator=self._generator).sqrt_()
        place = (gains.amax(3) * chance).argmax(2)
        shape, column = gains.take_along_dim(place[..., None, None], 2)[:, :, 0].argmax(2), columns[place]
        folds = torch.arange(n_folds, device=device)[:, None]
        bins = self._bins.flatten(0, 1).index_select(0, (column + n_columns * folds).flatten()).view(parents.shape)
        # Fold by fold, here and below, so that the work stays in the cache.
        for of_fold, heights, own in zip(children, self._heights[shape], bins, strict=True):
            torch.gather(heights, 1, own.long(), out=of_fold)
        children *= parents
        axis = column + (column >= self._n_numbers) * folds * (n_columns - self._n_numbers)
        return 1 + axis * len(self._shapes) + shape

    def units(self, factors: Tensor) -> GrownUnits:
        """From the numbers (M, depth) of their bumps, where 0 is the flat one."""
        used, factors = factors.unique(return_inverse=True)
        numbers, n_shapes = (used - 1).clamp_min(0), len(self._shapes)
        axes, shapes = (numbers // n_shapes).int(), self._shapes[numbers % n_shapes] * (used > 0)[:, None]
        return GrownUnits({"positions": self._positions, "axes": axes, "shapes": shapes, "factors": factors.int()})

    def _histograms(self, parents: Tensor, residuals: Tensor, curvature: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
        """Sums of parent·residual (folds, out, P, columns, bins), and parent²·curvature (folds, P, columns, bins)."""
        rows, factors = self._rows.index_select(1, columns), torch.cat([residuals, curvature], 1).mT.contiguous()
        firsts = rows.shape[2] * torch.arange(len(columns), dtype=torch.int32, device=rows.device)
        starts, sums = self._starts[:, columns] + firsts[:, None], []
        for fold, of_fold in enumerate(parents):
            by_row = of_fold.mT.contiguous()
            terms = factors[fold, :, :, None] * by_row[:, None]
            terms[:, -1] *= by_row
            bags = rows[fold].flatten(), terms.flatten(1), starts[fold].flatten()
            sums.append(functional.embedding_bag(*bags, mode="sum").mT)
        by_bin = torch.stack(sums).view(len(parents), -1, parents.shape[1], len(columns), N_BINS)
        return by_bin[:, :-1].contiguous(), by_bin[:, -1].contiguous()


def _shapes(device: torch.device) -> Tensor:
    """Spikes of several widths, and steps up and down. Wide ones lie further apart."""

    def places(width: float) -> range:
        return range(0, N_BINS, math.ceil(width * 0.6))

    shapes = [(place, place, 1 / width) for width in _SPIKE_WIDTHS for place in places(width)]
    for width in _STEP_WIDTHS:
        shapes += [(*ends, 1 / width) for place in places(width) for ends in ((0, place), (place, N_BINS - 1))]
    return torch.tensor(shapes, dtype=torch.float32, device=device)


def _positions(problem: Problem, weights: Tensor) -> Tensor:
    """(folds, levels): a bin for each category, in the order of its mean target. Each fold takes another output."""
    n_folds, levels, starts = len(weights), problem.cells.levels, problem.columns.starts.tolist()
    y = (problem.y - problem.mean).mT[torch.arange(n_folds) % problem.y.shape[1]]
    terms, positions = torch.cat([y * weights, weights]).mT[None], [weights[:, :0]]
    for column, start, stop in zip(levels.mT, starts, starts[1:], strict=False):
        sums, counts = ops.sum_by_label(terms, column[None, None] - start, stop - start)[0, 0].mT.float().chunk(2)
        order = (sums / (counts + _SHRINKAGE)).argsort(dim=1, stable=True)
        room = counts.gather(1, order).clamp(0.01, len(levels) / N_BINS)
        ranks = ops.running_sums(room) - room / 2 - room[:, :1] / 2
        positions.append(torch.empty_like(ranks).scatter_(1, order, binned(ranks / ranks[:, -1:])))
    return torch.cat(positions, 1)
