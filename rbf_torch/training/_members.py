"""Fold members inside one network. Of E members, centre m belongs to member m mod E, and the network is their mean."""

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.data import NamedInputs
from rbf_torch.nn import RBFLayer
from rbf_torch.training._criterion import Criterion

_PRIME = 2**31 - 1


def centers_of_members(x: Tensor, how: str, n_centers: int, n_members: int, generator: torch.Generator) -> Tensor:
    """(M, d), of which each member has placed its own share."""
    layer = RBFLayer(x.shape[1], n_centers // n_members, gamma=1.0, device=x.device, dtype=x.dtype)
    placed = [layer.initialize(x, centers=how, generator=generator).mu.detach().clone() for _ in range(n_members)]
    return torch.stack(placed, 1).flatten(0, 1)


def outputs_of_members(z: Tensor, weight: Tensor, n_members: int) -> Tensor:
    """(E, N, out) from the activations (N, M) and the head's weights (out, M)."""
    with ops.without_autocast(z.device):
        return torch.einsum(
            "nme,ome->eno", z.unflatten(1, (-1, n_members)), n_members * weight.unflatten(1, (-1, n_members))
        )


def loss_of_members(
    criterion: Criterion, outputs: Tensor, x: Tensor | NamedInputs, y: Tensor, weights: Tensor | None
) -> Tensor:
    """The members' mean loss, each on the rows outside its own fold."""
    n_members = len(outputs)
    is_seen = fold_of(x, n_members).to(outputs.device) != torch.arange(n_members, device=outputs.device)[:, None]
    shares = is_seen * (n_members / (n_members - 1)) * (1 if weights is None else weights)
    return criterion(outputs.flatten(0, 1), torch.cat([y] * n_members), shares.flatten())


def fold_of(x: Tensor | NamedInputs, n_folds: int) -> Tensor:
    """(N,) from each row's own bits, since a batch does not say which rows it holds. Copies share a fold."""
    if isinstance(x, NamedInputs):
        x = torch.cat([part.reshape(len(x), -1).float() for part in x.tensors.values()], 1)
    bits = x.detach().reshape(len(x), -1).float().contiguous().view(torch.int32).long() % _PRIME
    places = torch.arange(1, bits.shape[1] + 1, device=x.device)
    mixed = (bits + 1_327_217_885 * places) % _PRIME
    for _ in range(2):  # squares, since round numbers differ in few bits
        mixed = (mixed * mixed + places) % _PRIME
    return mixed.sum(1) % _PRIME % n_folds
