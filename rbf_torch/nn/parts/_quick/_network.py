"""All parts' sums, under the head's weights."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rbf_torch import ops
from rbf_torch.nn.parts._full import FullUnits
from rbf_torch.nn.parts._grown import GrownUnits
from rbf_torch.nn.parts._linear import RankUnits
from rbf_torch.nn.parts._members import MemberUnits
from rbf_torch.nn.parts._quick._columns import QuickColumns
from rbf_torch.nn.parts._quick._full import FullSum
from rbf_torch.nn.parts._quick._grown import GrownSum
from rbf_torch.nn.parts._quick._members import MemberSum
from rbf_torch.nn.parts._quick._snapshot import Snapshot
from rbf_torch.nn.parts._quick._sums import RankSum, Sum

_SUMS: dict[type, type[Sum]] = {FullUnits: FullSum, GrownUnits: GrownSum, MemberUnits: MemberSum, RankUnits: RankSum}


class QuickNetwork:
    """`head(layer(x))` for a `JoinedLayer`, while the `snapshot` is of the two. Threads may share it."""

    def __init__(self, layer: Any, head: nn.Linear) -> None:
        self.snapshot = Snapshot(layer, head)
        with torch.no_grad(), ops.without_autocast(layer.device):
            self._columns, weight = QuickColumns(layer.columns), head.weight.detach()
            self._bias = (weight.new_zeros(len(weight)) if head.bias is None else head.bias).numpy(force=True)
            self._sums = [
                _SUMS.get(type(part), Sum)(part, layer.columns, self._columns, beta)
                for part, beta in zip(layer.parts, weight.mT.contiguous().split(layer.counts), strict=True)
            ]

    @staticmethod
    def suits(x: Any, layer: Any, head: nn.Linear) -> bool:
        """It needs rows in a plain tensor on the CPU, and weights that no hook works out."""
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(weight := head.weight) is not nn.Parameter:
            return False
        if type(x) is not Tensor or x.layout != torch.strided or x.is_nested:
            return False
        if torch.func.debug_unwrap(rows := x.detach()) is not rows:  # inside vmap or grad
            return False
        are_floats = all(tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64) for tensor in (x, weight))
        return are_floats and x.shape[1:] == (layer.in_features,)

    def __call__(self, x: Tensor) -> Tensor:
        with np.errstate(all="ignore"):  # NaN passes in silence, as it does through torch
            return (self._of_row if len(x) == 1 else self._of_rows)(x.numpy(force=True))

    def _of_row(self, rows: np.ndarray) -> Tensor:
        row = self._columns(rows[0])
        return torch.from_numpy(sum((part.of_row(row) for part in self._sums), self._bias)[None])

    def _of_rows(self, rows: np.ndarray) -> Tensor:
        outputs = torch.from_numpy(np.tile(self._bias, (len(rows), 1)))
        with torch.inference_mode(), ops.without_autocast(outputs.device):
            for tile in ops.row_tiles(len(rows), 4 * rows.shape[1], outputs.device):
                cells = self._columns(rows[tile]).as_cells()
                for part in self._sums:
                    outputs[tile] += part.of_rows(cells)
        return outputs
