"""How much each column of a table matters to a model. Each measure is scaled so that its largest is 1."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbf_torch.nn import RBFLayer
from rbf_torch.tables import TableModel, spans

_ROWS_TO_SHUFFLE = 100_000  # for all columns together


def relevance_of_columns(model: TableModel, x: Tensor) -> pd.DataFrame:
    """A row for each column, the most relevant first. x is a sample of the encoded rows, in random order."""
    measures = {"From the learned widths": _from_widths(model, x), "From shuffling": _from_shuffling(model, x)}
    table = pd.DataFrame(
        {name: values for name, values in measures.items() if values is not None},
        index=[feature.name for feature in model.features],
    )
    return table.iloc[np.argsort(-table.to_numpy().sum(1), kind="stable")]


@torch.no_grad()
def _from_widths(model: TableModel, x: Tensor) -> np.ndarray | None:
    """The root of the squared distance that a column's spread makes, in the mean unit. None if widths are shared.

    A unit counts by how much its term varies over the sample.
    """
    layer = model.network.layer
    if not isinstance(layer, RBFLayer) or (layer.log_gamma.shape[1] == 1 and layer.projection is None):
        return None
    x = model.warped(x).to(layer.mu)
    weights = layer(x).std(0, correction=0) * model.network.beta.norm(dim=1)
    gamma = layer.gamma.expand(layer.n_centers, -1)
    if layer.axes is not None:
        widths = weights @ layer.metric.diagonal(dim1=1, dim2=2)
    elif layer.projection is None:
        widths = weights @ gamma
    else:
        widths = (weights @ gamma).expand(len(layer.projection)) @ layer.projection.square()
    squares = (widths * x.var(0, correction=0)).cpu()
    return _relative([float(squares[span].sum().sqrt()) for span in spans(model.features)])


def _from_shuffling(model: TableModel, x: Tensor) -> np.ndarray:
    """How far the outputs move when a column takes the values of other rows."""
    x = x[: max(_ROWS_TO_SHUFFLE // len(model.features), 16)]
    outputs, moves = model.outputs(x), []
    for span in spans(model.features):
        shuffled = x.clone()
        shuffled[:, span] = x[:, span].roll(1, 0)
        moves.append(float((model.outputs(shuffled) - outputs).norm()))
    return _relative(moves)


def _relative(sizes: list[float]) -> np.ndarray:
    return np.array(sizes) / (max(sizes) or 1)
