"""The closed form against gradient descent, with everything else held equal."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.data import Rows, distinct_rows
from rbf_torch.errors import InputError
from rbf_torch.fitting import KernelFamily, fit_ridge, refine, select
from rbf_torch.nn import Model, RBFLayer, RBFNetwork, starting_gamma
from rbf_torch.recipe._fit import task_and_rows
from rbf_torch.recipe._settings import Settings
from rbf_torch.task import Regression, Task
from rbf_torch.training import loop

_BATCH_SIZE = 256
_HYBRID_STEPS = 50
_POINTS_ON_A_CURVE = 10


@dataclass(frozen=True)
class Outcome:
    """One method, at one size, from one start."""

    method: str
    n_centers: int
    seed: int
    gamma: float  # at the start
    alpha: float
    objective: float  # (‖Zβ + b − y‖² + λ‖β‖²) / (N·out) on the training rows, which every method minimises
    curve: list[tuple[float, float]]  # seconds since the start, and the RMSE or error rate on the test rows

    @property
    def seconds(self) -> float:
        return self.curve[-1][0]

    @property
    def error(self) -> float:
        return self.curve[-1][1]


def compare(
    x: Tensor, y: Tensor, settings: Settings, sizes: Sequence[int], n_seeds: int, *, n_classes: int | None = None
) -> Iterator[Outcome]:
    """Five methods on one split, each from the same centres and γ, and with the same λ.

    Classes are fitted as one-hot rows under squared error, so that λ means the same for them too.
    A γ or λ that `settings` leaves open is the one that suits ridge best at each size.
    """
    checks.require_count("The number of seeds", n_seeds)
    x, y = checks.as_rows("x", x), checks.as_tensor("y", y).detach()
    for size in sizes:
        Settings(method="hybrid", n_centers=size).require_fitting(len(x), n_classes)
    task, rows = task_and_rows(x, y, n_classes, torch.device(settings.device))
    rows = settings.observations(rows)
    if rows.n_groups < 10:
        copies = " without their copies" * (rows.n_groups < len(x))
        raise InputError(f"A comparison needs at least 10 rows, and there are {rows.n_groups}{copies}. Add rows.")
    return _outcomes(rows, task, settings, sizes, n_seeds)


def _outcomes(rows: Rows, task: Task, settings: Settings, sizes: Sequence[int], n_seeds: int) -> Iterator[Outcome]:
    training, test = rows.split(rows.n_groups // 5, task.is_stratified, ops.seeded(settings.seed))
    distinct = len(distinct_rows(training.x, max(sizes)))
    # Ridge can gain a little from wider units still, with a huge β that no descent would reach.
    gammas = [starting_gamma(training.x) * 2**power for power in range(8)]

    for size in sorted({min(size, distinct) for size in sizes}):
        chosen = select(
            training.x,
            training.y,
            n_centers=size,
            gamma=settings.gamma or gammas,
            alpha=settings.alpha,
            copies=training.group_numbers,
            generator=ops.seeded(settings.seed, size),
        )
        for seed in range(settings.seed, settings.seed + n_seeds):
            yield from _Race(training, test, task, settings, size, chosen.gamma, chosen.alpha, seed).outcomes()


@dataclass(frozen=True)
class _Race:
    training: Rows
    test: Rows
    task: Task
    settings: Settings
    n_centers: int
    gamma: float
    alpha: float
    seed: int

    def outcomes(self) -> Iterator[Outcome]:
        torch.optim.AdamW([torch.zeros(1)])  # the first one loads much of torch, which is no part of any method's time
        start = _Run(self._start, self._test_error)
        yield self._outcome("ridge", start.then(self._solve))
        yield self._outcome("gradient, beta only", start.then(partial(self._train, ["mu", "gamma", "projection"])))
        trained = start.then(partial(self._train, []))
        yield self._outcome("gradient", trained)
        yield self._outcome("gradient, then ridge", trained.then(self._solve))
        yield self._outcome("hybrid", start.then(self._refine))

    def _start(self) -> RBFNetwork:
        centers = KernelFamily().centers(self.training, self.n_centers, ops.seeded(self.seed))
        layer = RBFLayer.from_centers(centers, gamma=self.gamma, widths="center_feature", projection=True)
        network = RBFNetwork(layer, self.task.out_features)
        for parameter in network.head.parameters():
            torch.nn.init.zeros_(parameter)
        return network

    def _solve(self, run: "_Run") -> None:
        fit_ridge(run.network.to(self.training.x.dtype), self.training.x, self.training.y, alpha=self.alpha, cv="gcv")

    def _train(self, freeze: list[str], run: "_Run") -> None:
        steps_in_epoch = math.ceil(len(self.training) / _BATCH_SIZE)
        steps = (self.settings.epochs or 0) * steps_in_epoch or min(max(100 * steps_in_epoch, 300), 1500)
        rate = self.settings.learning_rate or 0.03
        run.network, settings = loop.trainable_copy(
            run.network.float(), freeze=freeze, alpha=self.alpha, learning_rate=rate
        )
        model = Model(run.network, Regression(settings.out_features))  # for classes too
        x, y = self.training.x.float(), self.training.y.float()
        batches = loop.TensorBatches(x, y, batch_size=_BATCH_SIZE, seed=self.seed, n_batches=steps)
        loop.train(model, settings, batches, seed=self.seed, after_step=partial(run.sample, steps))

    def _refine(self, run: "_Run") -> None:
        x, y = self.training.x, self.training.y
        refine(run.network, x, y, alpha=self.alpha, max_iter=_HYBRID_STEPS, progress=partial(run.sample, _HYBRID_STEPS))

    def _outcome(self, method: str, run: "_Run") -> Outcome:
        squares = (run.network.predict(self.training.x) - self.training.y).square().sum()
        objective = float(squares + self.alpha * run.network.beta.detach().square().sum()) / self.training.y.numel()
        return Outcome(method, self.n_centers, self.seed, self.gamma, self.alpha, objective, run.curve)

    def _test_error(self, network: RBFNetwork) -> float:
        return self.task.reported_error(self.test.with_outputs(network.predict(self.test.x)))


class _Run:
    """A network, and its test error against time. The clock stands still while it is scored."""

    def __init__(self, build: Callable[[], RBFNetwork], score: Callable[[RBFNetwork], float]) -> None:
        self.curve: list[tuple[float, float]] = []
        self._score, self._seconds, self._since = score, 0.0, time.perf_counter()
        self.network = build()
        self._stop_clock()

    def then(self, fit: Callable[["_Run"], None]) -> "_Run":
        """A copy that has gone on with `fit`."""
        run = copy.copy(self)
        run.network, run.curve = copy.deepcopy(self.network), list(self.curve)
        run._since = time.perf_counter()
        fit(run)
        run._record()
        return run

    def sample(self, n_steps: int, step: int) -> None:
        if step < n_steps and step % math.ceil(n_steps / _POINTS_ON_A_CURVE) == 0:
            self._record()

    def _record(self) -> None:
        self._stop_clock()
        self.curve.append((self._seconds, self._score(self.network)))
        self._since = time.perf_counter()

    def _stop_clock(self) -> None:
        if self.network.beta.is_cuda:
            torch.cuda.synchronize(self.network.beta.device)
        self._seconds += time.perf_counter() - self._since
