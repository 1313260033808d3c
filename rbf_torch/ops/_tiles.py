"""Cutting rows into tiles, so that no N × M matrix is ever held."""

import math

import torch

# A CPU tile is large enough to hide the cost of a call, and stays in the last cache.
_CPU_ELEMENTS = 2**21
_ACCELERATOR_ELEMENTS = 2**25
# Several cheap passes over one block are fastest if it stays in a core's own cache.
_CORE_ELEMENTS = 384**2


def row_tiles(n_rows: int, width: int, device: torch.device) -> list[slice]:
    """Slices that cover the rows, for work that makes `width` numbers from each row."""
    elements = _CPU_ELEMENTS if device.type == "cpu" else _ACCELERATOR_ELEMENTS
    height = 64 * max(elements // (64 * width), 1)  # a multiple of 64 divides evenly among threads
    return [slice(start, min(start + height, n_rows)) for start in range(0, n_rows, height)]


def block_side(device: torch.device, min_cores: int = 1) -> int:
    """The side of a square block, for work that is cut along both rows and centres. On the CPU it fills the caches."""
    on_cpu = min(_CPU_ELEMENTS, _CORE_ELEMENTS * max(min_cores, torch.get_num_threads()))
    elements = on_cpu if device.type == "cpu" else _ACCELERATOR_ELEMENTS
    return 64 * max(math.isqrt(elements) // 64, 1)
