"""Where a layer's centres start: by k-means, at random rows, on a grid, or within each class."""

import math
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks
from rbf_torch.data import distinct_rows
from rbf_torch.errors import InputError
from rbf_torch.solvers.kmeans import quick_centers, random_centers

PLACEMENTS = ("kmeans", "random", "grid")
_MOST_UNEVEN = 4  # the points on a grid's longest side over those on its shortest


def checked_centers(centers: str | Tensor, n_centers: int, in_features: int) -> str | Tensor:
    """The name of a way to place the centres, or the centres themselves."""
    if isinstance(centers, str):
        checks.require_choice("centers", centers, PLACEMENTS)
        return centers
    given = checks.as_rows("centers", centers, in_features)
    if len(given) != n_centers:
        raise InputError(
            f"centers has {len(given)} rows but the layer has {n_centers} centres. "
            "RBFLayer.from_centers builds a layer of the right size."
        )
    return given


def starting_centers(
    x: Tensor, weights: Tensor | None, centers: str | Tensor, n_centers: int, generator: torch.Generator | None
) -> Tensor:
    if not isinstance(centers, str):
        return centers
    if centers == "kmeans":
        return quick_centers(x, n_centers, sample_weight=weights, generator=generator)
    return random_centers(x, n_centers, generator) if centers == "random" else grid(x, n_centers)


def checked_labels(labels: Any, shape: torch.Size) -> Tensor:
    """A label for each of the rows, flattened. One label of an image or a sequence serves all its places."""
    labels = checks.as_tensor("labels", labels)
    if labels.shape == (*shape[:1], 1):
        labels = labels[:, 0]
    if labels.ndim == 0 or labels.shape != shape[: labels.ndim]:
        raise InputError(
            f"labels must have shape {tuple(shape)}, a class for each row of x, not {tuple(labels.shape)}. "
            "For one-hot rows, pass labels.argmax(1)."
        )
    checks.require_finite("labels", labels.flatten())
    return labels.flatten().repeat_interleave(shape[labels.ndim :].numel())


def centers_by_class(
    x: Tensor, labels: Tensor, centers: str | Tensor, n_centers: int, generator: torch.Generator | None
) -> Tensor:
    """An equal share of the centres for each class, in the labels' order. What one cannot use goes to the others."""
    if not isinstance(centers, str) or centers == "grid":
        raise InputError("labels place centres within each class, so centers must be 'kmeans' or 'random'.")
    labels, order = labels.to(x.device).sort(stable=True)
    classes = order.split(labels.unique_consecutive(return_counts=True)[1].tolist())
    if len(classes) > n_centers:
        raise InputError(
            f"labels has {len(classes):,} classes, and each needs a centre, but the layer has {n_centers:,}. "
            "Give it more centres, or leave labels out if they are values."
        )
    room = [len(distinct_rows(x, n_centers, rows)) for rows in classes]
    if sum(room) < n_centers:
        raise InputError(f"The classes have only {sum(room):,} distinct rows for {n_centers:,} centres. Use fewer.")
    turns = sorted((turn, number) for number, most in enumerate(room) for turn in range(most))
    shares = torch.tensor([number for _, number in turns[:n_centers]], device="cpu").bincount().tolist()
    pairs = zip(classes, shares, strict=True)
    return torch.cat([starting_centers(x[rows], None, centers, share, generator) for rows, share in pairs])


def grid(x: Tensor, n_centers: int) -> Tensor:
    """A regular grid from the least to the greatest value of each column. Longer sides get no fewer points."""
    low, high = x.aminmax(dim=0)
    n_sides = max(int((low < high).sum()), 1)
    sides = _most_even_factors(n_centers, n_sides) if n_centers >> n_sides else None
    if sides is None or sides[0] > _MOST_UNEVEN * sides[-1]:
        side = max(math.ceil(n_centers ** (1 / n_sides)), 2)
        fix = f"Use a number such as {side**n_sides:,}, or" if n_sides <= 8 else "In so many dimensions, use"
        raise InputError(f"{n_centers:,} centres make no even grid in {n_sides} dimension(s). {fix} centers='kmeans'.")
    counts = dict(zip((high - low).argsort(descending=True, stable=True).tolist(), sides, strict=False))
    steps = [torch.linspace(0, 1, counts.get(j, 1), dtype=x.dtype, device=x.device) for j in range(len(low))]
    return low.lerp(high, torch.cartesian_prod(*steps).view(n_centers, -1))


def _most_even_factors(number: int, count: int) -> list[int] | None:
    """So many factors above 1, largest first, with the least sum. None if there are none."""
    if count == 1:
        return [number]
    least = (factor for factor in range(2, round(number ** (1 / count)) + 1) if number % factor == 0)
    found = [[*rest, factor] for factor in least if (rest := _most_even_factors(number // factor, count - 1))]
    return sorted(min(found, key=sum), reverse=True) if found else None
