"""One network from several parts, weighted by their held-out outputs. Classes are blended in logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.fitting.parts._problem import Part, Problem
from rbf_torch.nn.parts import JoinedLayer, JoinedNetwork
from rbf_torch.solvers import minimize

_FOLDS = 5
_LEAST_SHARE = 0.03  # below which a part is not worth its time and its room in the file
_CREDIT_FOR_A_MEAN = 1.8  # on the weight of a part whose held-out outputs are only those of one fold's model
_PULL_TO_EVEN_SHARES = 0.5  # rows' worth


@dataclass(frozen=True)
class Blend:
    weighted: list[tuple[Part, float]]  # the parts that are kept, the heaviest first
    held_out: Tensor  # (n, out) for the first n rows, which chose neither the parts' β nor their weights

    @property
    def shares(self) -> dict[str, float]:
        """Of each kind of unit."""
        total, shares = sum(weight for _, weight in self.weighted), dict[str, float]()
        for part, weight in self.weighted:
            shares[part.units.kind] = shares.get(part.units.kind, 0) + weight / total
        return shares


@torch.no_grad()
def blend(problem: Problem, parts: Sequence[Part]) -> Blend:
    """The weights of least held-out loss, on the rows that no part has seen."""
    n_rows = min(len(part.held_out) for part in parts)
    outputs = torch.stack([(part.held_out[:n_rows] - problem.constant).mT for part in parts]).contiguous()
    # The first set of weights is found on all rows, and each other one without a fold, which it then predicts.
    is_held_out = problem.first(n_rows).folds(_FOLDS) == torch.arange(-1, _FOLDS, device=problem.device)[:, None]
    weights = _weights(problem, outputs, ~is_held_out * problem.weights[:n_rows])
    held_out = (_mixed(weights, outputs) * is_held_out[:, None]).sum(0).mT + problem.constant
    raised = weights[0] * weights.new_tensor([_CREDIT_FOR_A_MEAN if part.is_mean_of_folds else 1 for part in parts])
    shares = raised * (raised >= _LEAST_SHARE * raised.sum())
    final = (shares / shares.sum() * weights[0].sum()).tolist()
    kept = [(part, weight) for part, weight in zip(parts, final, strict=True) if weight > 0]
    return Blend(sorted(kept, key=lambda pair: -pair[1]), held_out[: min(part.n_unseen for part, _ in kept)])


@torch.no_grad()
def joined(problem: Problem, weighted: Sequence[tuple[Part, float]], out_features: int) -> JoinedNetwork:
    """The network whose outputs are the constant's, plus each part's lead over that times its weight."""
    network = JoinedNetwork(JoinedLayer(problem.columns, [part.units for part, _ in weighted]), out_features)
    network.beta.copy_(widened(torch.cat([weight * part.beta for part, weight in weighted]), out_features))
    bias = problem.constant + sum(weight * (part.bias - problem.constant) for part, weight in weighted)
    network.head.bias.copy_(widened(bias, out_features))
    return network


def widened(outputs: Tensor, out_features: int) -> Tensor:
    """A single logit (..., 1) as one for each of two classes. Other outputs stay as they are."""
    return outputs if outputs.shape[-1] == out_features else torch.cat([-outputs, outputs], -1) / 2


def _mixed(weights: Tensor, outputs: Tensor) -> Tensor:
    """(sets, out, n) from weights (sets, parts) and outputs (parts, out, n)."""
    return ops.matmul(weights, outputs.flatten(1)).unflatten(1, outputs.shape[1:])


def _weights(problem: Problem, outputs: Tensor, row_weights: Tensor) -> Tensor:
    """(sets, parts) for outputs (parts, out, n) and each set's weights of the rows. Those of values sum to 1."""
    task, y, constant = problem.task, problem.softened(outputs.shape[2]), problem.constant[:, None]
    logits, log_sharpness = outputs.new_zeros(len(row_weights), len(outputs)), outputs.new_zeros(len(row_weights), 1)

    def sharpness() -> Tensor:
        return (log_sharpness * bool(task.n_classes)).exp()

    def loss() -> Tensor:
        blended = _mixed(logits.softmax(1) * sharpness(), outputs) + constant
        total = (task.row_losses(blended, y) * row_weights).sum(1) + 1e-20
        return total.log().sum() - _PULL_TO_EVEN_SHARES * logits.log_softmax(1).sum() / outputs.shape[2]

    minimize(loss, [logits, log_sharpness], 80, 0.4)
    return logits.softmax(1) * sharpness()
