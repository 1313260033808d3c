"""The few centres that say most about a model's predictions."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.nn import RBFNetwork
from rbf_torch.nn.parts import JoinedLayer
from rbf_torch.reports._examples import Examples
from rbf_torch.tables import Classes, TableModel

_ROWS = 1_000
_CANDIDATES_FOR_EACH = 10


@torch.no_grad()
def leading_centers(model: TableModel, examples: Examples, count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Some rows of `model.centers()`, and the share of the outputs' variance that each explains with those before it.

    The units with the largest terms are often near-copies, or cancel. So of those, each next one is the unit that
    adds most to a least-squares fit of the outputs.
    """
    x, network, target = examples.sample(_ROWS).x, model.network, model.target
    inputs = model.warped(x)
    sizes = _spreads(network, inputs) * network.beta.cpu().double().norm(dim=1)
    candidates = sizes.topk(min(_CANDIDATES_FOR_EACH * count, int((sizes > 0).sum()))).indices
    z = torch.cat([tile[:, candidates] for tile in _activations(network, inputs)])
    chosen, shares = _forward_selection(z.numpy(), model.outputs(x).numpy(), count)
    numbers = candidates[chosen]
    centers = model.encoded_centers()[numbers]
    table = model.encoding.decoded(centers)
    if len(centers):
        outputs = model.outputs(centers)
        scores = model.model.logits_of(outputs) if isinstance(target, Classes) else outputs
        table[target.name] = target.decode(scores.numpy())
    return table.set_axis(pd.Index(numbers.numpy() + 1, name="center")), shares


def _activations(network: RBFNetwork, x: Tensor) -> Iterator[Tensor]:
    layer = network.layer
    for tile in ops.row_tiles(len(x), 4 * layer.n_centers, layer.device):
        yield layer(ops.moved(x[tile], layer.device)).cpu().double()


def _spreads(network: RBFNetwork, x: Tensor) -> Tensor:
    """(M,) the standard deviation of each unit over the rows, or 0 for one that has no centre to show."""
    moments = torch.zeros(2, network.layer.n_centers, dtype=torch.float64)
    is_bump = torch.ones(network.layer.n_centers, dtype=torch.bool)
    for z in _activations(network, x):
        moments += torch.stack([z.sum(0), z.square().sum(0)]) / len(x)
        if isinstance(network.layer, JoinedLayer):  # its linear and additive terms take both signs
            is_bump &= (z >= 0).all(0)
    return (moments[1] - moments[0].square()).clamp_min(0).sqrt() * is_bump


def _forward_selection(z: np.ndarray, outputs: np.ndarray, count: int) -> tuple[list[int], np.ndarray]:
    z, outputs = z - z.mean(0), outputs - outputs.mean(0)
    least, chosen, gains = 1e-10 * np.square(z).sum(0), list[int](), list[float]()
    while len(chosen) < count:
        squares = np.square(z).sum(0)
        gain = np.square(outputs.T @ z).sum(0) / np.where(squares > least, squares, np.inf)
        if not gain.any():
            break
        chosen.append(best := int(gain.argmax()))
        gains.append(gain[best] / np.square(outputs).sum())
        z = z - np.outer(z[:, best], z[:, best] @ z) / squares[best]
    return chosen, np.cumsum(gains)
