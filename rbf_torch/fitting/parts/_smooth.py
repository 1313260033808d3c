"""The textbook's network as a part of a blend. On a smooth target with little noise, nothing else comes as close."""

import torch

from rbf_torch.data import Rows, distinct_rows
from rbf_torch.errors import collected_warnings
from rbf_torch.fitting._ridge import left_out_outputs
from rbf_torch.fitting._select import select
from rbf_torch.fitting.parts._problem import Part, Problem
from rbf_torch.nn.parts import SmoothUnits


@torch.no_grad()
def fit_smooth(problem: Problem, n_centers: int) -> Part:
    """k-means centres, with γ and λ by leave-one-out. For values."""
    rows = Rows(SmoothUnits.inputs(problem.columns, problem.cells), problem.y, problem.weights)
    with collected_warnings():  # of rounding, which the blend weighs as any other error
        chosen = select(
            rows.x,
            rows.y,
            n_centers=len(distinct_rows(rows.x, n_centers)),
            sample_weight=rows.weights,
            copies=torch.arange(len(rows)),
            generator=problem.generator,
        )
    network, layer = chosen.network, chosen.network.layer
    units = SmoothUnits({"layer.mu": layer.mu.detach(), "layer.log_gamma": layer.log_gamma.expand_as(layer.mu)})
    held_out = left_out_outputs(network, rows, chosen.alpha, "l2").float().to(problem.device)
    return Part(units, network.beta.detach(), network.head.bias.detach(), held_out)
