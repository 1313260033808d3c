"""The rule that tells copies of a row from rows that are equal by chance.

A copy must not vouch for its row, or validation rewards learning the noise. Rows that are equal by chance must
stay apart: new rows will repeat them too, and leaving all out together would take the evidence for their target along.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rbf_torch.data._near_rows import equal_labels, near_labels

# In interquartile ranges. The second is less, or a precise second measurement of y would pass for a copy.
_ROUNDING_OF_X, _ROUNDING_OF_PAIRS = 2**-5, 2**-7
_FEW_LEVELS, _MOST_LEVELS = 10, 100
_MOST_PLACES_FOR_LEVELS = 8192
_FEW_PLACES, _FEW_PAIRS = 24, 64
_FEWEST_COPIED_VALUES = 10
_MOST_PLACES_OF_A_COPY = 4  # a value of y that is found at more, such as 0, is just common
_LONG_ODDS = 10_000
_DISPUTED_SHARE = 0.25
_COMMON_PLACE = 32  # rows


@dataclass(frozen=True)
class Grouping:
    groups: Tensor  # (N,) rows with the same number must stay on one side of a split
    observations: Tensor  # (N,) how many each row adds to those before it: 0 for a copy


def find_copies(x: Tensor, y: Tensor, *, counts: Tensor | None = None, exact: bool = False) -> Grouping | None:
    """The copies among rows x (N, d) with targets y (N, out), on the CPU, or None if each row stands alone.

    Below, a place is a distinct x, and a pair is a distinct x and y. A place with several pairs is disputed.

    Args:
        counts: (N,) how often each row occurs.
        exact: The numbers are codes, such as those of letters, which no rounding has changed.
    """
    x, y = x.detach().cpu(), y.detach().cpu()
    is_rounded = x.is_floating_point() and not exact
    first, place_of_row = near_labels(x, _ROUNDING_OF_X * is_rounded)
    times = np.ones(len(x), np.int64) if counts is None else counts.cpu().numpy()
    # Along one or two columns, rows may lie so close that only y shows which were rounded.
    suspects = np.flatnonzero((np.bincount(place_of_row)[place_of_row] > 1) | (x.shape[1] <= 2))
    if len(first) == times.sum() and not len(suspects):
        return None
    rows, first_of_pair = torch.cat([x[suspects].double(), y[suspects].double()], 1), np.arange(len(x))
    first, pair_of_row = near_labels(rows, _ROUNDING_OF_PAIRS * is_rounded)
    first_of_pair[suspects] = suspects[first[pair_of_row]]
    first, pair_of_row = np.unique(first_of_pair, return_inverse=True)
    _, first_pair, place = np.unique(place_of_row[first], return_index=True, return_inverse=True)
    if len(first_pair) == times.sum():
        return None
    places, place_of_row = x[first[first_pair]], place[pair_of_row]
    totals = np.bincount(pair_of_row, times).astype(np.int64)
    value = equal_labels(y[first])[1]
    has_fine_y = value.max() + 1 > max(len(first) / 2, _FEW_LEVELS)

    observed = totals // _times_pasted(totals, has_fine_y)
    rows_at, is_disputed = np.bincount(place, observed), np.bincount(place) > 1
    recurs = (is_disputed & (rows_at >= _COMMON_PLACE)) | _repeats_by_chance(places, rows_at, is_disputed, has_fine_y)
    if has_fine_y and _has_copied_values(observed, value, is_disputed[place] & recurs[place]):
        observed[np.bincount(value)[value] <= _MOST_PLACES_OF_A_COPY] = 1
    # Where x is measured again, the share of each class is evidence.
    observed[~recurs[place] & (has_fine_y | ~is_disputed[place])] = 1
    if recurs[rows_at > 1].all() and (observed == totals).all():
        return None

    size, before = (totals // observed)[pair_of_row], _count_before(pair_of_row, times)
    own_group = len(places) + (observed.cumsum() - observed)[pair_of_row] + before // size
    groups = np.where(recurs[place_of_row], own_group, place_of_row)
    return Grouping(torch.from_numpy(groups), torch.from_numpy((before + times - 1) // size - (before - 1) // size))


def _times_pasted(totals: np.ndarray, has_fine_y: bool) -> int:
    """Chance gives many counts no common factor. A short truth table, such as XOR's, is repeated by design."""
    factor = int(np.gcd.reduce(totals))
    if len(totals) > (_FEW_PLACES if has_fine_y else _FEW_PAIRS):
        return factor
    return factor if len(np.unique(totals)) > 2 and factor ** (len(totals) - 1) > _LONG_ODDS else 1


def _repeats_by_chance(places: Tensor, rows_at: np.ndarray, is_disputed: np.ndarray, has_fine_y: bool) -> bool:
    """Whether the columns are so coarse that new rows will fall on the places that are there."""
    starts, n_levels, is_coarse = _columns(places[:: 1 + len(places) // _MOST_PLACES_FOR_LEVELS].double().numpy())
    if is_disputed.sum() >= _DISPUTED_SHARE * (rows_at > 1).sum():
        if is_coarse:
            return True
    elif has_fine_y and max(n_levels) > _FEW_LEVELS and len(places) > _FEW_PLACES:
        return False  # a measured y does not come again, even on a grid
    if is_coarse and (math.prod(n_levels) == len(places) or max(n_levels) < len(places) <= _FEW_PLACES):
        return True
    expected = rows_at @ _chances_of_a_match(places, starts[len(starts) // 2])
    return bool(rows_at.sum() - len(places) <= 1.5 * expected + 2 * expected**0.5)


def _chances_of_a_match(places: Tensor, middle: int) -> np.ndarray:
    """For each place, the share of such places that are taken."""
    if places.shape[1] == 1 and len(places) > 1:
        steps = np.diff(np.sort(places[:, 0].double().numpy()))
        taken = steps.min() / steps.mean()
        return np.full(len(places), taken if taken < 0.9 else 0)  # a scale with no gaps was laid out, not drawn
    # The two halves of a row are taken to be independent, which single columns seldom are.
    left, right = (np.bincount(half)[half] for _, half in map(equal_labels, places.tensor_split([middle], 1)))
    return np.where((left > 1) & (right > 1), np.minimum(left * right / len(places), 1), 0)


def _columns(places: np.ndarray) -> tuple[list[int], list[int], bool]:
    """Where each column starts, if one-hot columns count as one, its number of values, and whether all have few."""
    starts: list[int] = []
    n_levels: list[int] = []
    is_coarse, is_taken = True, np.ones(len(places), bool)  # by an earlier one-hot column of the same run
    for index, column in enumerate(places.T):
        values = np.unique(column)
        is_hot = column == values[-1] if len(values) == 2 else np.ones_like(is_taken)
        if not (is_taken & is_hot).any():
            is_taken |= is_hot
            n_levels[-1] += not is_taken.all()
            continue
        starts.append(index)
        n_levels.append(len(values))
        is_taken = is_hot
        if len(values) > _FEW_LEVELS:
            are_steps = values[-1] - values[0] <= 2 * len(values) * np.diff(values).min()  # as hours or ages are
            is_coarse &= len(values) <= _MOST_LEVELS and bool(are_steps or 10 * len(values) <= len(places))
    return starts, n_levels, is_coarse


def _has_copied_values(observed: np.ndarray, value: np.ndarray, is_open: np.ndarray) -> bool:
    """Whether values of y repeat at their own place far more often than at others, which chance would not do."""
    places_of_value = np.bincount(value)
    n_copied = (is_open & (observed > 1) & (places_of_value[value] == 1)).sum()
    return bool(n_copied >= _FEWEST_COPIED_VALUES + 3 * (places_of_value > 1).sum())


def _count_before(labels: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each row, the sum of `times` over the earlier rows with its label."""
    order, before = labels.argsort(kind="stable"), np.empty_like(times)
    running = times[order].cumsum() - times[order]
    before[order] = running - running[np.searchsorted(labels[order], labels[order])]
    return before
