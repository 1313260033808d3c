"""The full RBF as a part of a blend."""

from dataclasses import replace

import torch
from torch import Tensor

from rbf_torch.data import Rows
from rbf_torch.fitting._full import KernelFit, fit_kernel
from rbf_torch.fitting.parts._problem import Pace, Part, Problem
from rbf_torch.nn.parts import FullUnits

_MOST_ROWS_FOR_WIDTHS = 20_000
_ROWS_TO_SPARE_A_FIFTH, _FOLDS = 1_500, 3


@torch.no_grad()
def fit_full_part(
    problem: Problem, pace: Pace, *, n_centers: int, steps: int, batch_size: int, recalls: bool = False
) -> Part:
    """The first `n_centers` rows are the centres. Classes are fitted as one-hot values.

    Widths that have seen a row flatter its leave-one-out prediction. So they are blind to the first fifth of the rows
    or, where rows are few, each fold is predicted with the widths of the others, and the model takes their mean.

    With `recalls`, the noise belongs to the row and not to its measurement, so a copy of a centre gets its target.
    """
    columns, sample = problem.columns, problem.first(_MOST_ROWS_FOR_WIDTHS)
    spread = (sample.y - problem.mean).square().mean().sqrt().clamp_min(1e-12)
    rows = Rows(sample.cells.values, (sample.y - problem.mean) / spread, sample.weights)
    features, own = FullUnits.features(columns, sample.cells), FullUnits.feature_columns(columns)

    def widths_from(index: Tensor | slice, batch_size: int, pace: Pace) -> KernelFit:
        of_terms = [term[index] for term in features]
        return fit_kernel(of_terms, own, rows[index], steps, batch_size, problem.generator, pace=pace)

    def solved(fit: KernelFit) -> tuple[Tensor, Tensor]:
        return fit.solve([term[:n_centers] for term in features], rows.y[:n_centers], sample.weights[:n_centers])

    if len(rows) >= _ROWS_TO_SPARE_A_FIFTH:
        n_unseen = len(rows) // 5
        beta, left_out = solved(fit := widths_from(slice(n_unseen, None), batch_size, pace))
    else:
        n_unseen = len(rows)
        fold, fits, left_out = problem.folds(_FOLDS), list[KernelFit](), torch.empty_like(rows.y[:n_centers])
        for number in range(_FOLDS):
            fits.append(
                widths_from(
                    fold != number,
                    batch_size * 3 // 4,
                    lambda done: _FOLDS * pace((len(fits) + done) / _FOLDS) - len(fits),
                )
            )
            left_out = solved(fits[-1])[1].where(fold[:n_centers, None] == number, left_out)
        beta = solved(fit := KernelFit.mean_of(fits))[0]

    centers = sample.cells[:n_centers]
    state = {"values": centers.values.clone(), "levels": centers.levels.int(), "recall": beta.new_empty(0)}
    units = FullUnits(state | fit.kernel.state_dict(prefix="kernel."))
    others = units.weighted_sum(columns, problem.cells[len(centers) : problem.n_scored], beta)
    if recalls:
        _, which, counts = FullUnits.fingerprints(centers).unique(return_inverse=True, return_counts=True)
        units.recall = fit.noise / sample.weights[:n_centers] / counts[which]
    part = problem.from_least_squares(units, beta * spread, torch.cat([left_out, others])[: problem.n_scored] * spread)
    return replace(part, n_unseen=n_unseen)
