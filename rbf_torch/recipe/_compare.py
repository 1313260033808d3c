"""The closed form against gradient descent, with everything else held equal."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rbf_torch import checks, ops
from rbf_torch.errors import InputError
from rbf_torch.fitting import Rows, fit_ridge, refine, select, starting_centers
from rbf_torch.nn import RBFLayer, RBFNetwork
from rbf_torch.recipe._fit import as_rows
from rbf_torch.recipe._settings import Settings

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
    for size in sizes:
        Settings(n_centers=size).require_memory(len(x), n_classes or 1)
    if len(x) < 10:
        raise InputError(f"A comparison needs at least 10 rows, and there are {len(x)}. Add rows.")
    rows, classify = as_rows(x, y, n_classes, torch.device(settings.device)), n_classes is not None
    training, test = rows.split(len(rows) // 5, classify, ops.seeded(settings.seed))
    distinct = len(ops.distinct_rows(training.x, max(sizes)))

    for size in sorted({min(size, distinct) for size in sizes}):
        chosen = select(
            training.x,
            training.y,
            n_centers=size,
            gamma=settings.gamma,
            alpha=settings.alpha,
            generator=ops.seeded(settings.seed, size),
        )
        for seed in range(settings.seed, settings.seed + n_seeds):
            yield from _Race(training, test, classify, settings, size, chosen.gamma, chosen.alpha, seed).outcomes()


@dataclass(frozen=True)
class _Race:
    training: Rows
    test: Rows
    classify: bool
    settings: Settings
    n_centers: int
    gamma: float
    alpha: float
    seed: int

    def outcomes(self) -> Iterator[Outcome]:
        from rbf_torch import training  # noqa: F401  # loading Lightning is no part of any method's time

        clock = _Stopwatch(self._test_error)
        centers = starting_centers(self.training, self.n_centers, ops.seeded(self.seed))
        layer = RBFLayer.from_centers(centers, gamma=self.gamma, widths="center_feature", projection=True)
        start = RBFNetwork(layer, self.training.y.shape[1])
        for parameter in start.head.parameters():
            torch.nn.init.zeros_(parameter)
        clock.pause()

        def run(method: str, fit: Callable[..., RBFNetwork], network: RBFNetwork, clock: "_Stopwatch") -> tuple:
            network, clock = copy.deepcopy(network), clock.resumed()
            network = fit(network, clock)
            clock.record(network)
            clock.pause()
            objective = self._objective(network)
            return Outcome(method, self.n_centers, self.seed, self.gamma, self.alpha, objective, clock.curve), network, clock

        yield run("ridge", self._solve, start, clock)[0]
        yield run("gradient, beta only", lambda *both: self._train(*both, ["mu", "gamma", "projection"]), start, clock)[0]
        outcome, trained, after_training = run("gradient", lambda *both: self._train(*both, []), start, clock)
        yield outcome
        yield run("gradient, then ridge", self._solve, trained, after_training)[0]
        yield run("hybrid", self._refine, start, clock)[0]

    def _solve(self, network: RBFNetwork, _clock: "_Stopwatch") -> RBFNetwork:
        fit_ridge(network.to(self.training.x.dtype), self.training.x, self.training.y, alpha=self.alpha, cv="gcv")
        return network

    def _train(self, network: RBFNetwork, clock: "_Stopwatch", freeze: list[str]) -> RBFNetwork:
        from rbf_torch.training import RBFModule, TensorBatches, train_quietly

        steps_in_epoch = math.ceil(len(self.training) / _BATCH_SIZE)
        steps = steps_in_epoch * (self.settings.epochs or math.ceil(min(100, 1500 / steps_in_epoch)))
        steps = steps if self.settings.epochs else max(steps, 300)
        rate = self.settings.learning_rate or 0.03
        module = RBFModule.from_network(
            network.float(), freeze=freeze, alpha=self.alpha, learning_rate=rate, seed=self.seed
        )
        x, y = self.training.x.float(), self.training.y.float()
        batches = TensorBatches(x, y, batch_size=_BATCH_SIZE, seed=self.seed, n_batches=steps)
        train_quietly(module, batches, x.device, lambda step: clock.sample(module.network, step, steps))
        return module.network

    def _refine(self, network: RBFNetwork, clock: "_Stopwatch") -> RBFNetwork:
        refine(
            network,
            self.training.x,
            self.training.y,
            alpha=self.alpha,
            max_iter=_HYBRID_STEPS,
            progress=lambda step: clock.sample(network, step, _HYBRID_STEPS),
        )
        return network

    def _test_error(self, network: RBFNetwork) -> float:
        outputs = network.predict(self.test.x)
        if self.classify:
            return int((outputs.argmax(1) != self.test.y.argmax(1)).sum()) / len(self.test)
        return float((outputs - self.test.y).square().mean().sqrt())

    def _objective(self, network: RBFNetwork) -> float:
        squares = (network.predict(self.training.x) - self.training.y).square().sum()
        return float(squares + self.alpha * network.beta.detach().square().sum()) / self.training.y.numel()


class _Stopwatch:
    """Records the test error against time, and stands still while it scores."""

    def __init__(self, score: Callable[[RBFNetwork], float]) -> None:
        self.curve: list[tuple[float, float]] = []
        self._score, self._seconds, self._since = score, 0.0, time.perf_counter()

    def pause(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._seconds += time.perf_counter() - self._since

    def resumed(self) -> "_Stopwatch":
        """A running copy."""
        twin = _Stopwatch(self._score)
        twin.curve, twin._seconds = list(self.curve), self._seconds
        return twin

    def record(self, network: RBFNetwork) -> None:
        self.pause()
        self.curve.append((self._seconds, self._score(network)))
        self._since = time.perf_counter()

    def sample(self, network: RBFNetwork, step: int, n_steps: int) -> None:
        if step < n_steps and step % math.ceil(n_steps / _POINTS_ON_A_CURVE) == 0:
            self.record(network)
