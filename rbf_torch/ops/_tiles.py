"""Cutting rows into tiles, so that no N × M matrix is ever held."""

import torch

# A CPU tile is large enough to hide the cost of a call, and stays in the last cache.
_CPU_ELEMENTS = 2**21
_ACCELERATOR_ELEMENTS = 2**25


def row_tiles(n_rows: int, width: int, device: torch.device) -> list[slice]:
    """Slices that cover the rows, for work that makes `width` numbers from each row."""
    elements = _CPU_ELEMENTS if device.type == "cpu" else _ACCELERATOR_ELEMENTS
    height = 64 * max(elements // (64 * width), 1)  # a multiple of 64 divides evenly among threads
    return [slice(start, min(start + height, n_rows)) for start in range(0, n_rows, height)]
