"""Strings as tensors, so that they can be split, shuffled and stored like any other rows."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from rbf_torch.errors import InputError


def code_points(strings: Iterable[str]) -> Tensor:
    """An int32 row for each string, padded with zeros to the longest."""
    strings = list(strings)
    if others := [item for item in strings if not isinstance(item, str)]:
        raise InputError(f"Edit and Hamming distances compare strings, not {others[0]!r:.40}. Pass a list of strings.")
    array = np.array(strings, dtype=str)
    return torch.from_numpy(array.view(np.int32).reshape(len(array), array.itemsize // 4))


def strings_of(codes: Tensor) -> list[str]:
    return np.ascontiguousarray(codes.cpu().int().numpy()).view(f"U{codes.shape[1]}")[:, 0].tolist()
