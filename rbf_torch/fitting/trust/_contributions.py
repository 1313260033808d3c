"""Which centres make a prediction."""

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.nn import NearestNeighbors, RBFNetwork, RowNetwork


@torch.no_grad()
def largest_contributions(network: RBFNetwork, x: Tensor, outputs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each row of x, the largest terms β_m·z_m(x), by size, of the output whose number is in `outputs` (N,).

    Returns the terms and the numbers of their centres, both (N, at most `count`) and on the CPU.
    """
    weight = network.head.weight
    count = min(count, network.k if isinstance(network, NearestNeighbors) else weight.shape[1])
    terms, centers = torch.empty(len(x), count, dtype=torch.float64), torch.empty(len(x), count, dtype=torch.int64)
    for tile in ops.row_tiles(len(x), max(weight.shape[1], x.shape[1]), weight.device):
        shares, among = _activations(network, ops.moved(x[tile], weight.device))
        of_all = shares * weight[outputs[tile].to(weight.device)].gather(1, among)
        places = of_all.abs().topk(count).indices
        terms[tile], centers[tile] = of_all.gather(1, places).cpu(), among.gather(1, places).cpu()
    return terms, centers


def _activations(network: RBFNetwork, x: Tensor) -> tuple[Tensor, Tensor]:
    """The factors of β at each row, and the centres that they belong to."""
    if isinstance(network, NearestNeighbors):
        r2, neighbors = network.neighbors(x)
        votes = network.votes(r2, neighbors)
        return votes / votes.sum(1, keepdim=True), neighbors
    z = network.shares(x) if isinstance(network, RowNetwork) else network.layer(x)
    return z, torch.arange(z.shape[1], device=z.device).expand_as(z)
