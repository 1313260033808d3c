"""The settings of a ridge fit, and the solver that they lead to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rbf_torch import checks
from rbf_torch.errors import InputError
from rbf_torch.fitting._products import Products, entry_seconds, is_definite, is_gaussian
from rbf_torch.nn import RBFLayer, RBFNetwork, SimilarityLayer
from rbf_torch.solvers import MOST_STEPS, Job

LOOSE_TOL = 1e-3  # from here up, products in float32 and a check of the end in float64 do as well as float64 all along
_TIGHT_TOL = 1e-6
_MOST_ACTIVATIONS_TO_SOLVE_TIGHTLY = 2**26


@dataclass(frozen=True)
class Options:
    """As in `fit_ridge`."""

    alpha: float | str | Sequence[float] | Tensor = "auto"
    penalty: str = "l2"
    cv: str = "auto"
    solver: str = "auto"
    max_iter: int | None = None
    tol: float | None = None
    fused: bool | None = None

    def check(self) -> None:
        checks.require_alpha(self.alpha)
        checks.require_choice("cv", self.cv, ["auto", "loo", "gcv"])
        checks.require_choice("penalty", self.penalty, ["l2", "kernel"])
        checks.require_choice("solver", self.solver, ["auto", "direct", "cg"])
        if self.tol is not None:
            checks.require_rate("tol", self.tol)
        if self.max_iter is not None:
            checks.require_count("max_iter", self.max_iter)
        if self.fused is not None and not isinstance(self.fused, bool):
            raise InputError(f"fused must be True, False or None, not {self.fused!r}.")

    @property
    def alphas(self) -> list[float] | None:
        return None if isinstance(self.alpha, str) else as_alphas(self.alpha).tolist()

    @property
    def shared(self) -> dict[str, Any]:
        """What all ranks must agree on."""
        names = "penalty", "cv", "solver", "max_iter", "tol"
        return {"alpha": self.alphas, **{name: getattr(self, name) for name in names}}

    def job(self, network: RBFNetwork, n_rows: int | None) -> Job:
        head, layer = network.head, network.layer
        seconds = entry_seconds(getattr(layer, "in_features", 1000), is_gaussian(layer))
        return replace(
            self.sized(head.in_features, head.out_features, head.weight.device, n_rows), entry_seconds=seconds
        )

    def sized(self, n_centers: int, n_outputs: int, device: torch.device, n_rows: int | None) -> Job:
        chooses_alpha = self.alphas is None or len(self.alphas) > 1
        return Job(
            n_centers, n_outputs, device, n_rows, self.penalty, may_leave_one_out=chooses_alpha and self.cv != "gcv"
        )

    def takes_direct(
        self,
        layer: RBFLayer | SimilarityLayer | None,
        job: Job,
        one_shot: bool = False,
        rereading_is_dear: bool = False,
    ) -> bool:
        """Whether the direct solver is to run. It refuses what the one that is to run cannot do, or has no room for."""
        if self.cv == "loo" and one_shot:
            raise InputError(
                "cv='loo' reads the batches twice, and an iterator can be read once. Pass a list or a DataLoader."
            )
        if self.solver == "direct":
            if self.fused:
                raise InputError("fused=True is for the products of conjugate gradients. Use solver='cg'.")
            job.require_direct_memory("solver='cg'")
            return True
        obstacle, cure = self._obstacle(one_shot)
        if obstacle and (self.solver == "cg" or self.fused):
            raise InputError(f"Conjugate gradients {obstacle}. Use {cure}, or solver='direct'.")
        if obstacle:
            job.require_direct_memory(f"{cure}, so that conjugate gradients can run")
            return True
        if self.solver == "auto" and not self.fused:
            may_be_indefinite = self.penalty == "kernel" and layer is not None and not is_definite(layer)
            if job.prefers_direct() or (may_be_indefinite and job.fits_directly()):
                return True
            if rereading_is_dear and job.may_fall_back():
                return True
        job.require_iterative_memory()
        return False

    def may_fall_back(self, job: Job) -> bool:
        return self.solver == "auto" and self.max_iter is None and not self.fused and job.may_fall_back()

    def most_steps(self, job: Job, may_fall_back: bool) -> int:
        """With the direct solver to fall back on, not much more time is spent than that would take."""
        return self.max_iter or (min(MOST_STEPS, 3 * job.steps_in_direct_time() // 2) if may_fall_back else MOST_STEPS)

    def tolerance(self, network: RBFNetwork, job: Job) -> float:
        is_cheap = job.n_centers * (job.n_rows or job.n_centers) <= _MOST_ACTIVATIONS_TO_SOLVE_TIGHTLY
        return self.tol or (_TIGHT_TOL if is_cheap and network.layer.dtype == torch.float64 else LOOSE_TOL)

    def products(self, network: RBFNetwork, job: Job) -> Products:
        may_be_rough = network.layer.dtype != torch.float64 or self.tolerance(network, job) >= LOOSE_TOL
        return Products(network.layer, may_be_rough, self.fused)

    def _obstacle(self, one_shot: bool) -> tuple[str, str]:
        if one_shot:
            return "read the batches many times, and an iterator can be read once", "a list or a DataLoader"
        if self.cv == "loo":
            return "cannot leave one out", "cv='gcv'"
        if self.alphas is not None and self.alphas[0] == 0:
            return "need a penalty", "a positive alpha"
        return "", ""


def require_ridge_memory(
    n_centers: int, n_outputs: int, device: torch.device, n_rows: int, alpha: Any, penalty: str
) -> None:
    """Refuse a ridge fit that no solver has room for, before its network is built."""
    options = Options(alpha, penalty)
    options.takes_direct(None, options.sized(n_centers, n_outputs, device, n_rows))


def as_alphas(alpha: float | Sequence[float] | Tensor) -> Tensor:
    return checks.as_numbers("alpha", alpha).flatten().unique()
