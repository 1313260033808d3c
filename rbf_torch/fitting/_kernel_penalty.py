"""What `penalty="kernel"` needs of a network: the similarities K among its own centres."""

import torch
from torch import Tensor

from rbf_torch import distributed
from rbf_torch.errors import InputError
from rbf_torch.fitting._products import centers_of
from rbf_torch.fitting._shards import Shard, in_order_of_centers
from rbf_torch.nn import RBFLayer, RBFNetwork, SimilarityLayer, basis_of
from rbf_torch.solvers import KernelPath


def center_kernel(layer: RBFLayer | SimilarityLayer) -> Tensor:
    kernel = layer(centers_of(layer))
    if not _is_symmetric(kernel):
        raise asymmetry_error()
    return kernel


def asymmetry_error() -> InputError:
    return InputError(
        "penalty='kernel' needs a symmetric similarity, which widths for each centre or normalize=True "
        "do not give. Use widths='shared' or 'feature', or penalty='l2'."
    )


def kernel_sign(layer: RBFLayer | SimilarityLayer) -> int:
    """−1 for a basis that rises with distance and is a kernel only once it is negated."""
    return basis_of(layer.basis).sign if isinstance(layer, RBFLayer) else 1


def full_kernel_path(network: RBFNetwork, stored: RBFNetwork, shard: Shard) -> KernelPath | None:
    """The square system of a float64 copy of the stored network, if its centres are the rows, in their order.

    Ranks exchange their rows, which may come in any order, and each builds the whole system.
    """
    group = shard.group
    if group is not None:
        rows = shard.joined(network)
        if isinstance(stored.layer, RBFLayer):
            rows = in_order_of_centers(rows, stored) or rows
        shard = Shard([(rows.x, rows.y, rows.weights)])
    with distributed.together(group):
        return _square_system(network, shard, stored.head.weight.dtype)


def _square_system(network: RBFNetwork, shard: Shard, stored_dtype: torch.dtype) -> KernelPath | None:
    layer = network.layer
    items, tiles = zip(*shard.activations(network), strict=True)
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
