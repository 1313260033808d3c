"""Symmetric eigendecompositions, within the sizes that each device's library can count its workspace for."""

import torch
from torch import Tensor

from rbf_torch import memory
from rbf_torch.errors import InputError

_LARGEST_ON_A_GPU = 23_000  # cuSOLVER fails from about 25,000
_LARGEST = 32_766  # LAPACK's workspace has 2n² + 6n + 1 numbers, which must be under 2³¹
_MATRICES_ON_THE_CPU = 4  # the matrix, its eigenvectors and that workspace
_CPU = torch.device("cpu")


def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.linalg.eigh` of one float64 matrix. One that is too large for its GPU is done on the CPU."""
    require_eigh(len(matrix), matrix.device)
    values, vectors = torch.linalg.eigh(matrix.cpu() if _bytes_on_the_cpu(len(matrix), matrix.device) else matrix)
    return values.to(matrix.device), vectors.to(matrix.device)


def eigh_takes(size: int, device: torch.device) -> bool:
    return size <= _LARGEST and memory.fits(_bytes_on_the_cpu(size, device), _CPU)


def require_eigh(size: int, device: torch.device) -> None:
    """Refuse what `eigh` would, before the matrix is made."""
    work, fix = f"An eigendecomposition for {size:,} centres", "Use fewer centres, or fit_ridge with solver='cg'."
    if size > _LARGEST:
        raise InputError(f"{work} is beyond LAPACK, which takes at most {_LARGEST:,}. {fix}")
    n_bytes = _bytes_on_the_cpu(size, device)
    memory.require_room(f"{work} is too large for a GPU, and on the CPU it", n_bytes, _CPU, fix, is_peak=True)


def _bytes_on_the_cpu(size: int, device: torch.device) -> int:
    """Of a matrix that has to move there, and otherwise 0."""
    return 0 if device.type == "cpu" or size <= _LARGEST_ON_A_GPU else _MATRICES_ON_THE_CPU * 8 * size**2
