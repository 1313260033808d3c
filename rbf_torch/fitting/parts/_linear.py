"""The linear part: ridge, with its penalty and its held-out predictions by leave-one-out."""

import torch

from rbf_torch import ops
from rbf_torch.fitting.parts._problem import Part, Problem
from rbf_torch.nn.parts import LinearUnits
from rbf_torch.solvers import factorize

_MOST_ROWS = 50_000


@torch.no_grad()
def fit_linear(problem: Problem) -> Part:
    rows, n_scored, device = problem.first(_MOST_ROWS), problem.n_scored, problem.device
    features, y, weights = problem.columns.features(rows.cells), rows.y - problem.mean, rows.weights
    # β lies in the span of the rows, so a wide table needs no matrix of its columns' size.
    span = torch.linalg.qr(features.mT).Q if features.shape[1] > len(features) else None
    z = features if span is None else ops.matmul(features, span)
    tiles = ((z[n], y[n], weights[n]) for n in ops.row_tiles(len(z), z.shape[1], device))
    path = factorize(tiles, z.shape[1], y.shape[1], device)
    alphas = torch.logspace(-2, 5, 15, dtype=torch.float64, device=path.vectors.device)
    left_out = path.leave_one_out(z[:n_scored], y[:n_scored], weights[:n_scored], alphas).float().to(device)
    best = int(ops.matmul(weights[:n_scored], (left_out - y[:n_scored, None]).square().sum(2)).argmin())
    beta = path.solve(alphas[best, None])[0][:, 0].float().to(device)
    units = LinearUnits({"mean": ops.matmul(weights, features) / weights.sum()})
    return problem.from_least_squares(units, beta if span is None else ops.matmul(span, beta), left_out[:, best])
