"""The settings of a ridge fit, and the solver that they lead to."""

import hashlib
from dataclasses import dataclass, replace

import torch

from rbf_torch import checks, distributed
from rbf_torch.errors import InputError
from rbf_torch.fitting._inputs import Shard
from rbf_torch.fitting._layers import Layer, design_of, entry_seconds, is_definite
from rbf_torch.nn import RBFLayer, RBFNetwork
from rbf_torch.solvers import Alpha, RidgeCost, given_alphas
from rbf_torch.solvers.cg import Solutions, conjugate_gradients

MOST_STEPS = 500
LOOSE_TOL = 1e-3  # from here up, products in float32 and a check of the end in float64 do as well as float64 all along
_TIGHT_TOL = 1e-6
_MOST_ACTIVATIONS_TO_SOLVE_TIGHTLY = 2**26


@dataclass(frozen=True)
class RidgeOptions:
    """As in `fit_ridge`."""

    alpha: Alpha = "auto"
    penalty: str = "l2"
    cv: str = "auto"
    solver: str = "auto"
    max_iter: int | None = None
    tol: float | None = None
    fused: bool | None = None

    def __post_init__(self) -> None:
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
        return None if (given := given_alphas(self.alpha)) is None else given.tolist()

    def cost(self, n_centers: int, n_outputs: int, device: torch.device, n_rows: int | None) -> RidgeCost:
        may_leave_one_out = (self.alphas is None or len(self.alphas) > 1) and self.cv != "gcv"
        return RidgeCost(n_centers, n_outputs, device, n_rows, self.penalty, may_leave_one_out=may_leave_one_out)

    def takes_direct(self, cost: RidgeCost, can_reread: bool = True, avoids_cg: bool = False) -> bool:
        """Whether the direct solver is to run. It refuses what the one that is to run cannot do, or has no room for."""
        if self.cv == "loo" and not can_reread:
            raise InputError(
                "cv='loo' reads the batches twice, and an iterator can be read once. Pass a list or a DataLoader."
            )
        if self.solver == "direct":
            if self.fused:
                raise InputError("fused=True is for the products of conjugate gradients. Use solver='cg'.")
            cost.require_direct_memory("solver='cg'")
            return True
        obstacle, cure = self._obstacle_to_cg(can_reread)
        if obstacle and (self.solver == "cg" or self.fused):
            raise InputError(f"Conjugate gradients {obstacle}. Use {cure}, or solver='direct'.")
        if obstacle:
            cost.require_direct_memory(f"{cure}, so that conjugate gradients can run")
            return True
        if self.solver == "auto" and not self.fused and (avoids_cg or cost.prefers_direct()):
            return True
        cost.require_cg_memory()
        return False

    def _obstacle_to_cg(self, can_reread: bool) -> tuple[str, str]:
        if not can_reread:
            return "read the batches many times, and an iterator can be read once", "a list or a DataLoader"
        if self.cv == "loo":
            return "cannot leave one out", "cv='gcv'"
        if self.alphas is not None and self.alphas[0] == 0:
            return "need a penalty", "a positive alpha"
        return "", ""


def solve_if_large(
    network: RBFNetwork, shard: Shard, options: RidgeOptions, most_steps: int = MOST_STEPS
) -> Solutions | None:
    """By conjugate gradients, or None if the direct solver is to run instead. The network is left as it is."""
    layer, head, group = network.layer, network.head, shard.group
    with distributed.together(group):
        cost = options.cost(head.in_features, head.out_features, head.weight.device, shard.n_rows)
        cost = replace(cost, entry_seconds=entry_seconds(layer))
        may_be_indefinite = options.penalty == "kernel" and not is_definite(layer)
        avoids_cg = (may_be_indefinite and cost.fits_directly()) or (shard.is_dear_to_reread and cost.may_fall_back())
        is_direct = options.takes_direct(cost, shard.can_reread, avoids_cg)
    # Ranks may differ in their free memory.
    if all(distributed.gathered(is_direct, group)):
        return None
    is_free_to_choose = options.solver == "auto" and options.max_iter is None and not options.fused
    may_fall_back = all(distributed.gathered(is_free_to_choose and cost.may_fall_back(), group))
    if may_fall_back:  # so not much more time is spent than the direct solver would take
        most_steps = min(most_steps, 3 * cost.steps_in_direct_time() // 2)

    is_cheap = cost.n_centers * (cost.n_rows or cost.n_centers) <= _MOST_ACTIVATIONS_TO_SOLVE_TIGHTLY
    tol = options.tol or (_TIGHT_TOL if is_cheap and layer.dtype == torch.float64 else LOOSE_TOL)
    with distributed.together(group):
        design = design_of(layer, layer.dtype != torch.float64 or tol >= LOOSE_TOL, options.fused)
    solutions = conjugate_gradients(
        design,
        shard.source,
        head.out_features,
        options.alphas,
        penalty=options.penalty,
        bias=head.bias is not None,
        max_iter=options.max_iter or most_steps,
        tol=tol,
        group=group,
    )
    return solutions if solutions.converged or not may_fall_back else None


def require_ridge_memory(
    n_centers: int, n_outputs: int, device: torch.device, n_rows: int, alpha: Alpha, penalty: str
) -> None:
    """Refuse a ridge fit that no solver has room for, before its network is built."""
    options = RidgeOptions(alpha, penalty)
    options.takes_direct(options.cost(n_centers, n_outputs, device, n_rows))


def require_same_problem(network: RBFNetwork, options: RidgeOptions, group: distributed.Group) -> None:
    """Sums over ranks mean nothing unless they are of one layer, for one problem."""
    if group is None:
        return
    head = network.head
    own: dict[str, object] = {"layer": _fingerprint(network.layer), "head": (head.out_features, head.bias is not None)}
    own |= {"alpha": options.alphas}
    own |= {name: getattr(options, name) for name in ("penalty", "cv", "solver", "max_iter", "tol")}
    first, *others = distributed.gathered(own, group)
    for rank, theirs in enumerate(others, 1):
        for name in first:
            if theirs[name] != first[name]:
                fix = "Build it from one seed, or broadcast it." if name == "layer" else "Give all ranks the same."
                raise InputError(f"Ranks 0 and {rank} differ in their {name}. {fix}")


def _fingerprint(layer: Layer) -> str:
    kind = layer.basis if isinstance(layer, RBFLayer) else layer.similarity
    options = layer.normalize if isinstance(layer, RBFLayer) else layer.gamma
    name = kind if isinstance(kind, str) else getattr(kind, "__name__", type(kind).__name__)
    prototypes = getattr(layer, "prototypes", None)
    texts = [item for item in prototypes if isinstance(item, str)] if isinstance(prototypes, list) else []
    digest = hashlib.sha256(repr((name, options, layer.n_centers, layer.dtype, texts)).encode())
    for tensor in (*layer.parameters(), *layer.buffers()):
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
