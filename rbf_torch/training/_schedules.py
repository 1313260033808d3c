"""Learning rates over a run. Unlike torch's schedulers, these let a resumed run be longer."""

import math
from functools import partial

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

_WARM_UP_SHARE, _FIRST_SHARE = 0.3, 0.04  # of the steps, and of the peak rate


class Schedule(LambdaLR):
    """The rates stay at their peaks."""

    def __init__(self, optimizer: Optimizer, n_steps: float) -> None:
        super().__init__(optimizer, partial(self.share_of_peak, n_steps))

    @staticmethod
    def share_of_peak(n_steps: float, step: int) -> float:
        return 1.0

    def refit(self, n_steps: float, peaks: list[float]) -> None:
        """Go on from the current step, in a run of another length, and with other peaks for the groups."""
        share = partial(self.share_of_peak, n_steps)
        for index, (group, peak) in enumerate(zip(self.optimizer.param_groups, peaks, strict=True)):
            group["lr"], self.lr_lambdas[index] = peak * share(self.last_epoch), share
            group["initial_lr"] = self.base_lrs[index] = peak


class OneCycle(Schedule):
    """The rates rise to their peaks and fall to 0."""

    @staticmethod
    def share_of_peak(n_steps: float, step: int) -> float:
        if not 0 < n_steps < math.inf:
            return 0.1  # with no end in sight there is no cycle
        done = min(step / n_steps, 1)
        if done < _WARM_UP_SHARE:
            return 1 - (1 - _FIRST_SHARE) * math.cos(math.pi / 2 * done / _WARM_UP_SHARE) ** 2
        return math.cos(math.pi / 2 * (done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE)) ** 2


class Cosine(Schedule):
    """The rates fall from their peaks to 0."""

    @staticmethod
    def share_of_peak(n_steps: float, step: int) -> float:
        return math.cos(math.pi / 2 * min(step / n_steps, 1)) ** 2 if 0 < n_steps < math.inf else 0.1
