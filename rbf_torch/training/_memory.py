"""What training needs in memory, so that a run that cannot fit is refused before it starts."""

from collections.abc import Mapping
from typing import Any

import torch

from rbf_torch import memory
from rbf_torch.data import sample_size
from rbf_torch.nn import basis_of

Settings = Mapping[str, Any]  # an RBFModule's

_SMALLEST_BATCH = 32  # that is worth advising


def require_room_to_build(settings: Settings, n_centers: int, dtype: torch.dtype, device: torch.device) -> None:
    """Only the parameters have to fit here, since training may be on another device."""

    def needed(size: int) -> int:
        return dtype.itemsize * sum(_parameter_counts(settings, size).values())

    def fix(room: int) -> str:
        return memory.fewer_centers(lambda size: needed(size) + _step(settings, size, 256, dtype), n_centers, room)

    memory.require_room(_network(settings, n_centers), needed(n_centers), device, fix)


def require_room_to_train(
    settings: Settings, n_centers: int, batch_size: int, dtype: torch.dtype, device: torch.device
) -> None:
    def fix(room: int) -> str:
        rows = memory.most_that_fit(lambda size: _step(settings, n_centers, size, dtype), batch_size, room)
        if rows >= _SMALLEST_BATCH:
            return f"Use batches of at most {rows:,} rows."
        return memory.fewer_centers(lambda size: _step(settings, size, batch_size, dtype), n_centers, room)

    work = f"{_network(settings, n_centers)}, in training on batches of {batch_size:,} row(s),"
    memory.require_room(work, _step(settings, n_centers, batch_size, dtype), device, fix)


def require_room_to_start(settings: Settings, n_centers: int, n_rows: int, dtype: torch.dtype) -> None:
    """The sample that the centres start from is gathered on the CPU, and copied as it is joined."""

    def needed(size: int) -> int:
        return 2 * min(sample_size(size), n_rows) * settings["in_features"] * dtype.itemsize

    def fix(room: int) -> str:
        return memory.fewer_centers(needed, n_centers, room)

    memory.require_room(f"{_network(settings, n_centers)}, to start,", needed(n_centers), torch.device("cpu"), fix)


def _parameter_counts(settings: Settings, n_centers: int) -> dict[str, int]:
    width = settings["in_features"]
    return {
        "mu": n_centers * width,
        "gamma": n_centers * width if settings["widths"] == "center_feature" else 0,
        "projection": width**2 if settings["projection"] else 0,
        "beta": n_centers * settings["out_features"],
    }


def _step(settings: Settings, n_centers: int, batch_size: int, dtype: torch.dtype) -> int:
    """Bytes beyond the parameters: a gradient and Adam's two moments, the lifted centres, and the activations."""
    counts, size = _parameter_counts(settings, n_centers), max(dtype.itemsize, 4)
    n_trained = sum(count for part, count in counts.items() if part not in settings["freeze"])
    if settings["basis"] == "gaussian":
        of_activation = size * (2 if settings["normalize"] or settings["out_features"] > 1 else 1)
    elif basis_of(settings["basis"]).takes_root:  # autograd keeps each intermediate, in float64
        of_activation = 8 * (9 if settings["basis"].startswith("matern") else 5)
    else:
        of_activation = 4 * size
    return size * (3 * n_trained + 4 * counts["mu"]) + batch_size * n_centers * of_activation


def _network(settings: Settings, n_centers: int) -> str:
    return f"A network of {n_centers:,} centres on {settings['in_features']:,} columns"
