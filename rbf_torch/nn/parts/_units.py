"""What every kind of unit in a blend can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn

from rbf_torch import ops
from rbf_torch.nn.parts._columns import Cells, Columns


class Units(nn.Module, ABC):
    """M functions φ_m of a row's cells. Tensors say all there is to them, so each is built from its `state_dict`."""

    kind: ClassVar[str]  # in a model file
    learned: ClassVar[tuple[str, ...]] = ()  # the tensors that are parameters

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        """Tensors with a dot in their names belong to submodules, which a subclass adds."""
        super().__init__()
        for name, tensor in state.items():
            if name in self.learned:
                self.register_parameter(name, nn.Parameter(tensor))
            elif "." not in name:
                self.register_buffer(name, tensor)

    @abstractmethod
    def forward(self, columns: Columns, cells: Cells) -> Tensor:
        """The activations (N, M)."""

    @abstractmethod
    def count(self, columns: Columns) -> int:
        """M."""

    @abstractmethod
    def centers(self, columns: Columns) -> Cells:
        """For each unit, a row at which it is about as large as it gets."""

    def weighted_sum(self, columns: Columns, cells: Cells, beta: Tensor) -> Tensor:
        """Σ β_m·φ_m (N, out) for β (M, out), in tiles."""
        tiles = ops.row_tiles(len(cells), 4 * len(beta), beta.device)
        return torch.cat([beta[:0], *(ops.matmul(self(columns, cells[tile]), beta) for tile in tiles)])
