"""The linear part: ridge, with its penalty and its held-out predictions by leave-one-out, or by folds of blocks."""

import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.fitting.parts._problem import Part, Problem
from rbf_torch.nn.parts import LinearUnits
from rbf_torch.solvers import RidgePath, factorize

_MOST_ROWS, _FOLDS = 50_000, 5


@torch.no_grad()
def fit_linear(problem: Problem, kind: type[LinearUnits]) -> Part:
    rows, n_scored, device = problem[:_MOST_ROWS], problem.n_scored, problem.device
    features, y, weights = kind.features(problem.columns, rows.cells), rows.centered, rows.weights
    # β lies in the span of the rows, so a wide table needs no matrix of its columns' size.
    span = torch.linalg.qr(features.mT).Q if features.shape[1] > len(features) else None
    z = features if span is None else ops.matmul(features, span)
    alphas = torch.logspace(-2, 5, 15, dtype=torch.float64, device=ops.solving_device(device))

    def fitted(weights: Tensor) -> tuple[RidgePath, Tensor]:
        """With the outputs (n, alphas, out) that leave each row out. A row of no weight is out already."""
        tiles = ((z[n], y[n], weights[n]) for n in ops.row_tiles(len(z), z.shape[1], device))
        path = factorize(tiles, z.shape[1], y.shape[1], device)
        return path, path.leave_one_out(z[:n_scored], y[:n_scored], weights[:n_scored], alphas).float().to(device)

    path, left_out = fitted(weights)
    if problem.needs_folds:
        folds = rows.folds(_FOLDS)
        pairs = zip(folds.weights, folds.shares[:, :n_scored, None, None], strict=True)
        left_out = torch.stack([fitted(seen)[1] * shares for seen, shares in pairs]).sum(0)
    best = int(ops.matmul(weights[:n_scored], (left_out - y[:n_scored, None]).square().sum(2)).argmin())
    beta = path.solve(alphas[best, None])[0][:, 0].float().to(device)
    units = kind({"mean": ops.matmul(weights, features) / weights.sum()})
    return problem.from_least_squares(units, beta if span is None else ops.matmul(span, beta), left_out[:, best])
