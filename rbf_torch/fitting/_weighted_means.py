"""The vote and nearest neighbours, where each row counts by its weight."""

import torch
from torch import Tensor

from rbf_torch.data import Rows
from rbf_torch.nn import NearestNeighbors, RBFLayer, RowNetwork


class WeightedVote(RowNetwork):
    """h(x) = Σ w_n·y_n·z_n(x) / Σ w_n·z_n(x), for rows with positive weights."""

    masses: Tensor

    def __init__(self, rows: Rows, gamma: float, basis: str) -> None:
        super().__init__(RBFLayer.from_centers(rows.x, gamma=gamma, basis=basis, normalize=True), rows.y.shape[1:])
        self.beta.copy_(rows.y)
        self.register_buffer("masses", rows.weights)

    def _outputs(self, rows: Tensor) -> Tensor:
        return self._in_tiles(self._mean, rows)

    def _mean(self, x: Tensor) -> Tensor:
        votes = self.layer(x) * self.masses
        total = votes.sum(1, keepdim=True)  # 0 out of the reach of a truncated basis
        return votes @ self.beta / torch.where(total == 0, 1.0, total)


class WeightedNeighbors(NearestNeighbors):
    """The mean y of the k nearest rows, each counting by its positive weight, times exp(−γ·distance²) if γ is given."""

    masses: Tensor

    def __init__(self, rows: Rows, k: int, gamma: float | None) -> None:
        super().__init__(RBFLayer.from_centers(rows.x, gamma=gamma or 1.0), rows.y.shape[1:], k, gamma is not None)
        self.beta.copy_(rows.y)
        self.register_buffer("masses", rows.weights)

    def _outputs(self, rows: Tensor) -> Tensor:
        r2, indices = self.neighbors(rows)
        votes = self.masses[indices]
        if self.weighted:
            votes = votes * torch.exp(self.layer.gamma * (r2[:, :1] - r2)).to(votes)
        sums = torch.nn.functional.embedding_bag(indices, self.beta.contiguous(), per_sample_weights=votes, mode="sum")
        return (sums / votes.sum(1, keepdim=True)).to(rows.device)
