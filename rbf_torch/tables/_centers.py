"""A network's centres as rows of the table, in its own units."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbf_torch.nn import ColumnWarp, RBFLayer, RBFNetwork
from rbf_torch.tables.columns import Feature, spans


@torch.no_grad()
def encoded_centers(network: RBFNetwork, warp: ColumnWarp | None) -> Tensor:
    """(M, d): the inputs at which each unit peaks. A centre beyond a warp's reach is put at its edge."""
    layer = network.layer
    centers = (layer.mu if isinstance(layer, RBFLayer) else layer.prototypes).detach().cpu().double()
    if warp is None:
        return centers
    knots, heights = warp.knots.cpu(), warp(warp.knots.mT).mT.cpu()
    return torch.from_numpy(np.stack([*map(np.interp, centers.mT.numpy(), heights.numpy(), knots.numpy())], 1))


def decoded(features: Sequence[Feature], x: Tensor) -> pd.DataFrame:
    """The rows whose inputs are nearest to x (N, d)."""
    columns = zip(features, spans(features), strict=True)
    return pd.DataFrame({feature.name: feature.decode(x[:, span].numpy()) for feature, span in columns})
