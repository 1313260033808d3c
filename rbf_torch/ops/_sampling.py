"""Random draws that work with a generator on any device, and repeat exactly."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rbf_torch.ops._devices import wide_dtype


def seeded(*keys: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator for a seed and any further keys, such as an epoch. Other keys give unrelated numbers."""
    state = np.random.SeedSequence([len(keys), *(key % 2**64 for key in keys)]).generate_state(1, np.uint64)
    return torch.Generator(device).manual_seed(int(state[0]))


def uniform(shape: Sequence[int], device: torch.device, generator: torch.Generator | None) -> Tensor:
    """Numbers in [0, 1), in the device's most precise dtype."""
    source = torch.device("cpu") if generator is None else generator.device
    return torch.rand(shape, generator=generator, dtype=wide_dtype(device), device=source).to(device)


def permutation(n: int, device: torch.device, generator: torch.Generator | None) -> Tensor:
    source = torch.device("cpu") if generator is None else generator.device
    return torch.randperm(n, generator=generator, device=source).to(device)


def draw(weights: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """Indices (..., count), drawn with replacement in proportion to weights (..., N).

    Unlike `torch.multinomial`, it takes more than 2²⁴ rows. Weights that are all 0 give the last row.
    """
    n_rows = weights.shape[-1]
    largest = weights.amax(-1, keepdim=True).clamp_min(torch.finfo(weights.dtype).tiny)
    # A running sum of integers is the same in every run. On CUDA, one of floats is not.
    running = (weights / largest * float(2**52 // n_rows)).long().cumsum(-1)
    marks = uniform((*weights.shape[:-1], count), weights.device, generator) * running[..., -1:]
    return torch.searchsorted(running.contiguous(), marks.long(), right=True).clamp_max_(n_rows - 1)
