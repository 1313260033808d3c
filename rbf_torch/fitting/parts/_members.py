"""Fold members: small networks that train at once on the same batches, each blind to its own fold."""

import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from rbf_torch import ops
from rbf_torch.fitting.parts._problem import Pace, Part, Problem
from rbf_torch.nn.parts import Cells, MemberUnits
from rbf_torch.solvers import Adam

_DIMENSIONS, _BUMPS, _FEATURES_PER_COLUMN = 16, 16, 3
_MOST_ADDITIVE_TERMS = 32
_WIDE = 128  # columns, past which each has one feature from a few bumps
_LEARNING_RATE, _WARM_UP_STEPS, _DROPOUT = 0.012, 30, 0.1
_ROWS_TO_STOP_BY, _PATIENCE = 4_096, 4
_TILE, _ROWS_AT_A_PEAK = 512, 8


class _Members(nn.Module):
    """Each member with its own head."""

    def __init__(self, units: MemberUnits, biases: Tensor) -> None:
        super().__init__()
        bias = biases[0]
        n_members, n_centers, _ = units.mu.shape
        self.units, self.beta = units, nn.Parameter(bias.new_zeros(n_members, len(bias), n_centers))
        n_terms = units.projection.shape[1] - units.mu.shape[2]
        self.mixing = nn.Parameter(torch.eye(len(bias), n_terms).to(bias).repeat(n_members, 1, 1))
        self.shift = nn.Parameter(bias.new_zeros(n_members, len(bias), 1))
        self.bias = biases[..., None]

    def forward(self, cells: Cells, kept: Tensor | None = None) -> Tensor:
        """(members, out, N). `kept` is dropout's factor on the activations."""
        z, additive = self.units.by_member(cells)
        linear = ops.add_product(self.bias + self.shift, self.mixing, additive)
        return ops.add_product(linear, self.beta, z if kept is None else z * kept)


@torch.inference_mode(False)
@torch.no_grad()
def fit_members(
    problem: Problem, pace: Pace, *, n_members: int, n_centers: int, steps: int, batch_size: int, weight_decay: float
) -> Part:
    """AdamW under a cosine schedule, with a moving average of the weights, and one early stop for all the members."""
    folds, generator, n_apart = problem.folds(n_members), problem.device_generator(), problem.n_apart
    shares, y = folds.weights[:, None] / batch_size, problem.y.mT.contiguous()
    model = _Members(_starting_units(problem.training, n_members, n_centers), folds.constants)
    average, best = copy.deepcopy(model), copy.deepcopy(model)
    weights, averages = list(model.parameters()), list(average.parameters())
    adam = Adam(weights, weight_decay=weight_decay)

    def held_out(model: _Members, n_rows: int) -> Tensor:
        tiles = [slice(start, min(start + _TILE, n_rows)) for start in range(0, n_rows, _TILE)]
        return torch.cat([(model(problem.cells[tile]) * folds.shares[:, None, tile]).sum(0).mT for tile in tiles])

    n_checked, least, misses = min(problem.n_scored, _ROWS_TO_STOP_BY), math.inf, 0
    done, between_checks = 0.0, max(n_checked // 40, 20)
    for step, rows in enumerate(_batches(n_apart, len(problem), batch_size, generator), 1):
        kept = y.new_empty(n_centers, len(rows)).bernoulli_(1 - _DROPOUT, generator=generator).div_(1 - _DROPOUT)
        with torch.enable_grad(), ops.without_autocast(problem.device):
            outputs = model(problem.cells[rows], kept)
            slope = -problem.task.descent(outputs.detach(), y[:, rows])[0] * shares[..., rows]
            (outputs * slope).sum().backward()
        adam.step(_LEARNING_RATE * min(step / _WARM_UP_STEPS, 1) * math.cos(math.pi / 2 * done) ** 2)
        for mean, weight in zip(averages, weights, strict=True):
            mean.lerp_(weight, max(4 / (step + 3), 0.02))
        done = pace(step / steps)
        if step % between_checks == 0 or done >= 1:  # only here does the loop wait for the device
            loss = float(problem.loss(held_out(average, n_checked)))
            if loss < 1.003 * least:  # of equals, the later has had more steps
                best.load_state_dict(average.state_dict())
            least, misses = (loss, 0) if loss < least else (least, misses + 1)
            if done >= 1 or (misses >= _PATIENCE and not loss < 1.02 * least):
                break

    _find_peaks(best.units, problem.training)
    beta = torch.cat([best.beta, best.mixing], 2).mT.flatten(0, 1) / n_members
    return Part(
        best.units,
        beta,
        (best.bias + best.shift).mean(0)[:, 0],
        held_out(best, problem.n_scored),
        is_mean_of_folds=not n_apart,
    )


def _starting_units(problem: Problem, n_members: int, n_centers: int) -> MemberUnits:
    """Each member has its own random features and projection, and its centres at random rows."""
    cells, n_outputs = problem.cells, problem.y.shape[1]
    n_numbers, n_columns = cells.values.shape[1], cells.values.shape[1] + cells.levels.shape[1]
    per_column, n_bumps = (_FEATURES_PER_COLUMN, _BUMPS) if n_columns <= _WIDE else (1, 4)
    counts = torch.bincount(cells.levels.flatten(), minlength=problem.columns.n_levels)[:, None].float()
    projection = problem.normal(n_members, _DIMENSIONS + min(n_outputs, _MOST_ADDITIVE_TERMS), n_columns * per_column)
    projection[:, _DIMENSIONS:] = 0
    units = MemberUnits(
        {
            "bumps.weight": problem.normal(n_numbers, n_members * per_column, n_bumps) * (0.3 if per_column > 1 else 0),
            "embedding": problem.normal(len(counts), n_members * per_column) * 0.5,
            "trust": (counts / (counts + 20)).sqrt(),
            "projection": projection / projection.shape[2] ** 0.5,
            "scale": torch.ones_like(projection[:, :1]),
            "mu": projection.new_empty(n_members, n_centers, _DIMENSIONS),
            "log_gamma": projection.new_zeros(n_members, n_centers, _DIMENSIONS),
            "unit_gamma": projection.new_empty(()),
            "peak_values": projection.new_empty(0),
            "peak_levels": projection.new_empty(0),
        }
    )
    places = units.projected(cells[: 2 * _TILE])[0].mT
    chosen = torch.randint(places.shape[1], (n_members, n_centers, 1), generator=problem.generator)
    units.mu.copy_(places.take_along_dim(chosen.to(problem.device), 1))
    units.unit_gamma.copy_(2 / places.var(1).sum(1).mean().clamp_min(1e-3))
    return units


def _batches(start: int, stop: int, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    n_rows = stop - start
    while True:
        yield from (start + ops.permutation(n_rows, generator.device, generator)).split(size)[: max(n_rows // size, 1)]


def _find_peaks(units: MemberUnits, problem: Problem) -> None:
    """A projection has no inverse, so a unit's place in the table is found among the rows."""
    cells = problem.cells[: 4 * _TILE]
    rows = units(problem.columns, cells).topk(min(_ROWS_AT_A_PEAK, len(cells)), 0).indices
    units.peak_values = sum(cells.values[of_rank] for of_rank in rows) / torch.tensor(len(rows))
    units.peak_values = units.peak_values.half()  # or in a wide table they would be most of the file
    units.peak_levels = cells.levels[rows].cpu().mode(0).values.int().to(problem.device)
