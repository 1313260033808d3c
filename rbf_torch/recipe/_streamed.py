"""The last step for more rows than memory holds: a network that was fitted to a sample gets its head from all."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rbf_torch import distributed, ops
from rbf_torch.errors import InputError
from rbf_torch.fitting import fit_ridge
from rbf_torch.nn import RBFNetwork
from rbf_torch.recipe._copies import Batches, WithoutCopies
from rbf_torch.recipe._fit import Fit
from rbf_torch.recipe._settings import Settings

_PENALTIES_OF_A_CORRECTION = [10.0**power for power in range(-2, 8)]
_LEAST_CURVATURE = 0.01  # or a few rows that the network is sure of, and wrong about, would set the step


def can_stream(settings: Settings) -> bool:
    """Where every row is a centre, the model is as large as its table."""
    has_head = settings.method not in ("vote", "neighbors", "interpolate")
    return has_head and settings.n_centers != "all" and not settings.units.takes_strings


@torch.no_grad()
def finish_on_all(
    fit: Fit, batches: Batches, settings: Settings, *, n_classes: int | None = None, group: distributed.Group = None
) -> Fit:
    """Fit the head again, in place, on (x, y) batches in any order. The centres and widths stay.

    A ridge head is solved anew. A trained one takes a step of Newton's method from where it is, since training
    stopped early and that is part of its penalty. With a group, each rank passes the same fit and its own batches.
    """
    if not can_stream(settings):
        raise InputError("A model with every row as a centre must hold them all. Use a number of centres.")
    network, is_solved_anew = fit.network, fit.method in ("ridge", "hybrid")
    # λ was chosen without the copies, or is about to be cross-validated.
    if fit.copies is not None and (fit.copies.dropped or not is_solved_anew):
        batches = WithoutCopies(batches, fit.copies)

    def rows(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        x, y = x.to(ops.wide_dtype(network.layer.device)).to(network.layer.device), y.to(network.layer.device)
        y = torch.nn.functional.one_hot(y.long(), n_classes) if n_classes else y.reshape(len(x), -1)
        return (x if fit.warp is None else fit.warp.transform(x)).to(network.layer.dtype), y.to(x.dtype)

    if is_solved_anew:
        solved = fit_ridge(
            network, _Mapped(batches, rows), alpha=fit.alpha, penalty=settings.penalty, cv="gcv", group=group
        )
        return replace(fit, solver=solved.solver)

    def newton_rows(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        x, y = rows(x, y)
        outputs = network.predict(x).to(y.dtype)
        if not n_classes:
            return x, y - outputs
        # One bound on the curvature for all classes lets them share one matrix.
        shares = outputs.softmax(1)
        curvature = (2 * shares * (1 - shares)).amax(1).clamp_min(_LEAST_CURVATURE)
        return x, (y - shares) / curvature[:, None], curvature

    step = RBFNetwork(network.layer, network.head.out_features)
    fit_ridge(step, _Mapped(batches, newton_rows), alpha=_PENALTIES_OF_A_CORRECTION, cv="gcv", group=group)
    network.head.weight.add_(step.head.weight)
    network.head.bias.add_(step.head.bias)
    return fit


@dataclass(frozen=True)
class _Mapped:
    batches: Batches
    change: Callable[[Tensor, Tensor], tuple[Tensor, ...]]

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        return (self.change(x, y) for x, y in self.batches)
