"""A basis or similarity whose centres and width are still open: how it gets them, and the layer that it then is."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.data import Rows, distinct_rows
from rbf_torch.errors import InputError
from rbf_torch.nn import BASES, SIMILARITIES, STRING_SIMILARITIES, RBFLayer, SimilarityLayer, basis_of, starting_gamma
from rbf_torch.solvers import kmedoids, quick_centers


@dataclass(frozen=True)
class KernelFamily:
    """A radial basis or else a named similarity, and the penalty on its head. Strings come as code points."""

    basis: Any = "gaussian"
    similarity: str | None = None
    penalty: str = "l2"

    def __post_init__(self) -> None:
        checks.require_choice("penalty", self.penalty, ["l2", "kernel"])
        if not callable(self.basis):
            checks.require_choice("basis", self.basis, BASES)
        if self.similarity is not None:
            checks.require_choice("similarity", self.similarity, SIMILARITIES)
            if self.basis != "gaussian":
                raise InputError("A similarity takes the place of a basis. Give only one of them.")
        may_be_indefinite = self.similarity in ("neuron", "edit") or basis_of(self.basis).tail_degree >= 0
        if self.penalty == "kernel" and (may_be_indefinite or self.basis == "truncated"):
            raise InputError(
                f"{self.similarity or self.basis} is not a positive definite kernel, so there is no kernel "
                "penalty to choose by. Use the penalty l2."
            )

    @property
    def takes_strings(self) -> bool:
        return self.similarity in STRING_SIMILARITIES

    @property
    def has_width(self) -> bool:
        return self.similarity != "cosine" and basis_of(self.basis).has_width

    def starting_gamma(self, rows: Rows) -> float:
        if not self.takes_strings:
            return starting_gamma(rows.x, rows.weights)
        sample = rows.x[:: 1 + len(rows) // 256]
        return 1 / (float(self.shared(sample, sample).mean()) or 1.0)

    def centers(
        self, rows: Rows, size: int | str, generator: torch.Generator | None, start: Tensor | None = None
    ) -> Tensor:
        """k-means centres, which go on from `start` if that has as many, or medoids, or else all the distinct rows."""
        if isinstance(size, str):
            return rows.x
        distinct = distinct_rows(rows.x, max(size + 1, len(rows) * self.takes_strings))
        if len(distinct) <= size:
            return rows.x[distinct]
        if self.takes_strings:
            return kmedoids(rows.x[distinct], size, self.shared, generator=generator).prototypes
        init = start if start is not None and len(start) == size else "k-means++"
        return quick_centers(rows.x, size, init=init, sample_weight=rows.weights, generator=generator)

    def layer(self, centers: Tensor, gamma: float) -> RBFLayer | SimilarityLayer:
        if self.similarity is None:
            return RBFLayer.from_centers(centers, gamma=gamma, basis=self.basis)
        return SimilarityLayer(centers, self.similarity, gamma=gamma if self.has_width else None)

    def shared(self, x: Tensor, centers: Tensor) -> Tensor:
        """The part of the activations that is the same for every γ."""
        if self.similarity == "neuron":
            return x
        if self.similarity is not None:
            return SIMILARITIES[self.similarity](x, centers).to(x)
        if basis_of(self.basis).takes_root:
            return ops.precise_squared_distances(x, centers, centers.new_ones(1, 1))
        return ops.squared_distances(x, centers)

    def activations(self, shared: Tensor, centers: Tensor, gamma: float) -> Tensor:
        if self.similarity == "neuron":
            return SIMILARITIES["neuron"](shared, centers, gamma)
        if self.similarity == "cosine":
            return shared
        if self.basis == "gaussian":
            return ops.gaussian_of_squared(shared, gamma)
        return basis_of(self.basis).profile(gamma * shared)
