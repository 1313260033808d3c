"""What `penalty="kernel"` needs of a network: the similarities K among its own centres."""

from typing import Any

import torch
from torch import Tensor

from rbf_torch.errors import InputError
from rbf_torch.fitting._streams import Batches, activations
from rbf_torch.nn import RBFLayer, RBFNetwork, SimilarityLayer, basis_of
from rbf_torch.solvers import KernelPath


def center_kernel(layer: RBFLayer | SimilarityLayer) -> Tensor:
    if isinstance(layer, SimilarityLayer) and layer.similarity is None and layer.matrix is None:
        raise InputError(
            "penalty='kernel' needs the similarities among the prototypes. Give the layer the whole matrix, "
            "or make every training row a prototype."
        )
    kernel = layer(layer.mu if isinstance(layer, RBFLayer) else layer.prototypes)
    if not _is_symmetric(kernel):
        raise InputError(
            "penalty='kernel' needs a symmetric similarity, which widths for each centre or normalize=True "
            "do not give. Use widths='shared' or 'feature', or penalty='l2'."
        )
    return kernel


def kernel_sign(layer: RBFLayer | SimilarityLayer) -> int:
    """−1 for a basis that rises with distance and is a kernel only once it is negated."""
    return basis_of(layer.basis).sign if isinstance(layer, RBFLayer) else 1


def full_kernel_path(network: RBFNetwork, batches: Batches, x: Any, stored_dtype: torch.dtype) -> KernelPath | None:
    """The square system of a float64 network, if its centres are the rows x, in their order."""
    layer = network.layer
    if len(x) != layer.n_centers:
        return None
    items, tiles = zip(*activations(network, batches), strict=True)
    kernel = torch.cat([tile.x for tile in tiles])
    if isinstance(layer, RBFLayer):
        if not torch.equal(torch.cat(items).to(stored_dtype), layer.mu.to(stored_dtype)):
            return None
        kernel = center_kernel(layer).mul_(kernel_sign(layer))
    elif not _is_symmetric(kernel):
        return None
    weights = None if tiles[0].weights is None else torch.cat([tile.weights for tile in tiles]).double()
    y = torch.cat([tile.y for tile in tiles]).double()
    del tiles
    return KernelPath(kernel, y, weights, bias=network.head.bias is not None)


def _is_symmetric(matrix: Tensor) -> bool:
    return not (matrix - matrix.mT).abs_().max() > 1e-5 * matrix.abs().max()
