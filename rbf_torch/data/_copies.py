"""The rule that tells copies of a row from rows that are equal by chance.

A copy must not vouch for its row, or validation rewards learning the noise. Rows that are equal by chance must
stay apart: new rows will repeat them too, and leaving all out together would take the evidence for their target along.

Below, a place is a distinct x, and a pair is a distinct x and y. A place with several pairs is disputed.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rbf_torch.data._equal_rows import equal_labels, numbered
from rbf_torch.data._rounded_rows import joined, rounded_twins

_MEASURED_OFTEN, _COMMON_PLACE = 5, 32  # rows at a disputed place
_FEW_LEVELS, _MOST_LEVELS = 10, 100  # values of a coarse column
_LONGEST_TRUTH_TABLE = 64
_SAMPLE = 4096  # places


@dataclass(frozen=True)
class Grouping:
    groups: Tensor  # (N,) rows with the same number must stay on one side of a split
    observations: Tensor  # (N,) how many each row adds to those before it: 0 for a copy


def find_copies(x: Tensor, y: Tensor, *, counts: Tensor | None = None, exact: bool = False) -> Grouping | None:
    """The copies among rows x (N, d) with targets y (N, out), on the CPU, or None if each row stands alone.

    Args:
        counts: (N,) how often each row occurs.
        exact: The numbers are codes, such as those of letters, which no rounding has changed.
    """
    x, y = x.detach().cpu(), y.detach().cpu()
    times = np.ones(len(x), np.int64) if counts is None else counts.cpu().numpy()
    place_of_row, pair_of_row = _places_and_pairs(x, y, exact)
    if place_of_row.max(initial=-1) + 1 == times.sum():
        return None
    first = numbered(pair_of_row)[0]
    places, totals = x[numbered(place_of_row)[0]], np.bincount(pair_of_row, times).astype(np.int64)
    observed, recurs = _judge(places, place_of_row[first], equal_labels(y[first])[1], totals)
    if recurs[np.bincount(place_of_row, times) > 1].all() and (observed == totals).all():
        return None

    size, before = -(-totals // observed)[pair_of_row], _count_before(pair_of_row, times)
    own_group = len(places) + (observed.cumsum() - observed)[pair_of_row] + before // size
    groups = np.where(recurs[place_of_row], own_group, place_of_row)
    return Grouping(torch.from_numpy(groups), torch.from_numpy((before + times - 1) // size - (before - 1) // size))


def _places_and_pairs(x: Tensor, y: Tensor, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each row the numbers of its place and its pair, which it shares with its twins by rounding."""
    first, place = equal_labels(x)
    pair = place
    if len(first) < len(x):
        first, pair = numbered(place * len(x) + equal_labels(y)[1])
    if len(first) < len(x):
        x, y = x[first], y[first]
    if exact or (twins := rounded_twins(x, y)) is None:
        return place, pair
    return joined(place, first[twins]), joined(pair, first[twins])


def _judge(places: Tensor, place: np.ndarray, value: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many rows of each pair are observations, and for each place whether new rows will fall on it.

    Each pair comes with the number of its place, that of its y, and its count of rows.
    """
    starts, is_coarse = _columns(places[:: 1 + len(places) // _SAMPLE].double().numpy())
    is_disputed = np.bincount(place) > 1

    observed = np.maximum(totals // _times_pasted(totals, is_coarse), 1)
    are_few = len(places) <= 4 * np.median(np.bincount(place, observed))
    is_lookup = ~is_disputed & (are_few and is_coarse)  # as of each product's price
    observed[_is_copied_value(value, (observed > 1) & ~is_lookup[place])] = 1

    rows_at = np.bincount(place, observed)
    is_common = is_disputed & (rows_at >= _COMMON_PLACE)
    measurements = max(len(place) / len(places), np.median(rows_at * is_disputed))
    repeats, expected = (rows_at[~is_common] - 1).sum(), _expected_repeats(places, starts, rows_at)[~is_common].sum()
    if are_few or measurements >= _MEASURED_OFTEN or repeats <= 1.25 * expected + 2 * expected**0.5:
        return observed, np.ones(len(places), bool)

    # Columns that depend on each other repeat more than expected. Where that may be the cause, y must show the copies.
    is_open = (rows_at > 1) & ~is_common
    within, between = _disagreements(places, place, value, observed, is_open)
    needs_proof = (is_coarse or repeats < 10 * expected) and value.any()
    if within + needs_proof * (between + 1) ** 0.5 > between / 2:
        return observed, is_common | is_coarse
    return np.where(is_open[place], 1, observed), is_common


def _times_pasted(totals: np.ndarray, is_coarse: bool) -> int:
    """A factor of nearly all counts, which chance would not give. A truth table, such as XOR's, repeats by design."""
    sizes, n_pairs = np.unique(totals, return_counts=True)
    if is_coarse and len(sizes) <= 2 and len(totals) <= _LONGEST_TRUTH_TABLE:
        return 1
    usual = int(sizes[n_pairs.argmax()])
    factor = usual if (totals % usual == 0).mean() >= 0.97 else int(np.gcd.reduce(sizes))
    return factor if (len(totals) - 1) * math.log10(factor) > 4 else 1  # odds of 10,000 to 1


def _is_copied_value(value: np.ndarray, is_repeated: np.ndarray) -> np.ndarray:
    """The pairs whose y is rare, if values repeat at their own place far more often than at others.

    So it is with a measured y of many digits, which comes again only as a copy.
    """
    n_places = np.bincount(value)
    n_copied, n_shared = (is_repeated & (n_places[value] == 1)).sum(), (n_places > 1).sum()
    return (n_places[value] <= 4) & (n_copied >= 10 + 3 * n_shared)


def _expected_repeats(places: Tensor, starts: list[int], rows_at: np.ndarray) -> np.ndarray:
    """For each place, how many rows after its first chance would give it, to judge by the places around it."""
    if len(starts) > 1:
        # The two halves of a row are taken to be independent, which single columns seldom are.
        halves = [equal_labels(half)[1] for half in places.tensor_split([starts[len(starts) // 2]], 1)]
        left, right = (np.bincount(half, rows_at)[half] - rows_at for half in halves)
        rate = left * right / np.maximum(rows_at.sum() - left - right - rows_at, 1)
        has_gaps = math.prod(int(half.max()) + 1 for half in halves) > len(places)
    else:
        column = places[:, starts].double().numpy().ravel()
        if len(np.unique(column)) <= 2:
            return rows_at - 1  # the levels of one category, none of which is next to another
        order, steps = column.argsort(), np.diff(np.sort(column))
        is_next, rate = steps < 1.5 * steps.min(), np.zeros(len(places))
        rate[order[1:]] += is_next * rows_at[order[:-1]] / 2
        rate[order[:-1]] += is_next * rows_at[order[1:]] / 2
        has_gaps = not is_next.all()
    if not has_gaps and len(places) > _LONGEST_TRUTH_TABLE and np.exp(-rate).sum() > 3:
        return np.zeros(len(places))  # chance would have left places empty, so this grid was laid out
    rate = np.maximum(rate, 1e-9)
    return rate / -np.expm1(-rate) - 1  # the mean of a Poisson count that is not 0


def _disagreements(
    places: Tensor, place: np.ndarray, value: np.ndarray, observed: np.ndarray, is_open: np.ndarray
) -> tuple[float, float]:
    """Summed over open places, the chance that a row differs in y from another there, and from one at the nearest."""
    from scipy import sparse  # slow to load, and seldom needed

    rows_at, chosen = np.bincount(place, observed), np.flatnonzero(is_open)
    chosen, others = chosen[:: 1 + 16 * len(chosen) // _SAMPLE], np.arange(0, len(places), 1 + len(places) // _SAMPLE)
    distances = torch.cdist(places[chosen].double(), places[others].double()).numpy()
    nearest = others[np.where(chosen[:, None] == others, np.inf, distances).argmin(1)]
    shares, n = sparse.csr_array((observed / rows_at[place], (place, value))), rows_at[chosen]
    within, between = (1 - (shares[chosen] * shares[other]).sum(1) for other in (chosen, nearest))
    return float(within @ (n / (n - 1))), float(between.sum())


def _columns(places: np.ndarray) -> tuple[list[int], bool]:
    """Where each column that varies starts, if one-hot columns count as one, and whether all have few values."""
    starts: list[int] = []
    is_coarse, is_taken = True, np.ones(len(places), bool)  # by an earlier one-hot column of the same run
    for index, column in enumerate(places.T):
        values = np.unique(column)
        if len(values) == 1:
            continue
        is_hot = column == values[-1] if len(values) == 2 else np.ones_like(is_taken)
        if not (is_taken & is_hot).any():
            is_taken |= is_hot
            continue
        starts.append(index)
        is_taken = is_hot
        if len(values) > min(_FEW_LEVELS, len(places) - 1):
            are_steps = values[-1] - values[0] <= 2 * len(values) * np.diff(values).min()  # as hours or ages are
            is_coarse &= len(values) <= _MOST_LEVELS and bool(are_steps or 10 * len(values) <= len(places))
    return starts, is_coarse


def _count_before(labels: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each row, the sum of `times` over the earlier rows with its label."""
    order, before = labels.argsort(kind="stable"), np.empty_like(times)
    running = times[order].cumsum() - times[order]
    before[order] = running - running[np.searchsorted(labels[order], labels[order])]
    return before
