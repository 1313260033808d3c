"""Gradient descent on μ, γ and β, in plain torch. `train` is the loop, and `Descent` has the pieces of its step.

>>> from rbf_torch.task import Task
>>> x = torch.linspace(-2, 2, 64)[:, None]
>>> settings = Settings(in_features=1, out_features=1)
>>> model = Model(new_network(settings, 8), Task.named("regression", 1))
>>> train(model, settings, TensorBatches(x, x.sin(), n_batches=100), seed=0, centers="kmeans")
>>> bool((model.predict(x) - x.sin()).square().mean() < 0.01)
True
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import prune
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from rbf_torch import checks, distributed, ops
from rbf_torch.data import sample_size
from rbf_torch.errors import InputError
from rbf_torch.fitting import fit_ridge
from rbf_torch.nn import Model, RBFLayer, RBFNetwork
from rbf_torch.training._members import loss_of_members, outputs_of_members
from rbf_torch.training._settings import (
    Settings,
    architecture_of,
    new_network,
    require_room_to_start,
    require_room_to_train,
)
from rbf_torch.training._tensor_batches import TensorBatches, first_batches

__all__ = ["Descent", "OneCycle", "Settings", "TensorBatches", "new_network", "train", "trainable_copy"]

_WARM_UP_SHARE, _FIRST_SHARE = 0.3, 0.04  # of the steps, and of the peak rate
_DIVERGED = 100  # times the loss of a head that is all zeros


def train(
    model: Model,
    settings: Settings,
    batches: TensorBatches,
    *,
    seed: int,
    centers: str | None = None,
    after_step: Callable[[int], None] = lambda step: None,
) -> None:
    """Train the model in place, for one epoch of batches that are on its device.

    Args:
        seed: For the start, the noise and the dropout.
        centers: Start from the rows, as `Descent.start` does. None goes on from the model as it is.
        after_step: Gets the number of steps so far.
    """
    descent = Descent(model, settings)
    descent.freeze()
    optimizer = descent.optimizer()
    schedule = OneCycle(optimizer, len(batches))
    descent.require_room(batches._rows_in_batch, batches.n_rows if centers else 0)
    if centers:
        descent.start(*descent.starting_rows(first_batches(batches, descent.sample_size)), centers, seed)
        batches.set_epoch(0)
    descent.begin(batches.n_rows, ops.seeded(seed, 0, 0, device=descent.layer.device))
    with torch.enable_grad():
        for step, batch in enumerate(batches):
            clear_gradients(optimizer)
            descent.loss(step, *batch).backward()
            optimizer.step()
            schedule.step()
            after_step(step + 1)
    clear_gradients(optimizer)
    descent.require_finite(len(batches))


def trainable_copy(network: RBFNetwork, **options: Any) -> tuple[RBFNetwork, Settings]:
    """A copy to go on from, and the settings that describe it, with `options` among them."""
    settings, layer = Settings(**architecture_of(network), **options), network.layer
    duplicate = new_network(settings, layer.n_centers, layer.dtype, layer.device)
    copy_weights(network, duplicate)
    return duplicate, settings


def copy_weights(source: RBFNetwork, target: RBFNetwork) -> None:
    """What is frozen in either is then frozen in the target."""
    target.load_state_dict(source.state_dict())
    for ours, theirs in zip(target.parameters(), source.parameters(), strict=True):
        ours.requires_grad_(ours.requires_grad and theirs.requires_grad)


class Descent:
    """The start, the optimiser and the loss of one run, on a model behind an optional backbone.

    Attributes:
        losses: Those of the steps since the list was last cleared, without the penalty.
        may_diverge: Lets a search for the learning rate go too far.
    """

    def __init__(self, model: Model, settings: Settings, backbone: nn.Module | None = None) -> None:
        self.model, self.settings, self.backbone = model, settings, backbone
        self.layer: RBFLayer = model.network.layer
        self.head = model.network.head
        self.losses: list[float] = []
        self.may_diverge = False
        self._penalty, self._largest_batch = 0.0, 0
        self._generator: torch.Generator | None = None

    def freeze(self) -> None:
        layer = self.layer
        parts = {"mu": layer.mu, "gamma": layer.log_gamma, "projection": layer.projection, "beta": self.head}
        for name, part in (*parts.items(), ("warp", self.model.warp), ("backbone", self.backbone)):
            if name in self.settings.freeze and part is not None:
                part.requires_grad_(False)

    @property
    def sample_size(self) -> int:
        return sample_size(self.layer.n_centers)

    @torch.no_grad()
    def starting_rows(
        self, batches: Iterable[tuple[Tensor, ...]], group: distributed.Group = None
    ) -> tuple[Tensor, Tensor]:
        """The x after any backbone, and the y, of all ranks' batches, on the CPU."""
        backbone = copy.deepcopy(self.backbone)  # it sees them as training will, and the real one keeps its statistics
        if backbone is not None and "backbone" in self.settings.freeze:
            backbone.eval()
        parts, n_rows = [], 0
        with distributed.together(group):
            for x, y, *weights in batches:
                if weights:
                    checks.as_weights(weights[0], (len(x),), first_row=n_rows)
                x = x if backbone is None else backbone(_as_input(x, self.layer))
                parts.append((x.to("cpu", copy=True), y.to("cpu", copy=True)))
                n_rows += len(x)
        parts = [part for of_rank in distributed.gathered(parts, group) for part in of_rank]
        if not parts:
            raise InputError("No training batch came. The batches are read several times, so __iter__ must start anew.")
        return torch.cat([x for x, _ in parts]), torch.cat([y for _, y in parts])

    @torch.no_grad()
    def start(self, x: Tensor, y: Tensor, centers: str | Tensor, seed: int) -> None:
        """Set the warp, the centres and the widths from rows. `centers` is "kmeans", "random", "all" or (M, d)."""
        model, settings, layer = self.model, self.settings, self.layer
        x = checks.as_rows("x", x, layer.in_features)
        model.task.require_targets(y)
        if model.warp is not None:
            model.warp.initialize(x)
        x, generator = _as_input(model.warped(x), layer), ops.seeded(seed)
        is_all = isinstance(centers, str) and centers == "all"
        layer.initialize(x, centers=x[: layer.n_centers] if is_all else centers, generator=generator)
        if settings.gamma is None and len(layer.log_gamma) > 1:
            layer.log_gamma.add_(settings.width_spread * ops.uniform((layer.n_centers, 1), layer.device, generator))
        if not self.head.weight.requires_grad and not self.head.weight.any():
            # Behind a frozen head of zeros, nothing would get a gradient.
            fit_ridge(model.network, x, model.task.as_outputs(y).to(layer.device), alpha=settings.alpha or 1.0)

    def rates(self) -> dict[Tensor, tuple[float, float]]:
        """For each parameter, its peak learning rate and its weight decay."""
        settings, layer, head, warp = self.settings, self.layer, self.head, self.model.warp
        rate = settings.learning_rate
        # Adam moves each entry by about its rate. Logits have further to go than standardised values,
        # and a projection's entries add up over its columns.
        members = settings.members  # whose mean is the model, so that β holds only a share of each one's weights
        head_rate = rate * (10 / 3 if self.model.task.n_classes else 2 / 3 * min(1, 256 * members / layer.n_centers))
        parts: list[tuple[list[Tensor], float, float]] = [
            ([*_named(layer, "mu"), *_named(head, "bias"), *(warp.parameters() if warp else [])], rate, 0.0),
            (_named(layer, "log_gamma"), rate * 10 / 3, 0.0),
            (_named(layer, "projection"), rate * min(1, 16 / layer.in_features), 0.0),
            (_named(head, "weight"), head_rate / members, settings.weight_decay * members),
            (list(self.backbone.parameters()) if self.backbone else [], settings.backbone_learning_rate, 0.0),
        ]
        return {parameter: (peak, decay) for parameters, peak, decay in parts for parameter in parameters}

    def optimizer(self, *, fused: bool = True) -> AdamW:
        groups = defaultdict(list)  # few, because each group costs as much as its arithmetic
        for parameter, rate_and_decay in self.rates().items():
            if parameter.requires_grad:
                groups[rate_and_decay].append(parameter)
        if not groups:
            raise InputError("Every parameter is frozen, so there is nothing to train. Leave one out of `freeze`.")
        return AdamW(
            [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()],
            # A centre's gradient shrinks by orders of magnitude as the fit closes in, and Adam must follow that.
            betas=(0.9, 0.95),
            fused=fused,
        )

    def begin(self, n_rows: int, generator: torch.Generator) -> None:
        """λ is on the sum of so many rows' losses, and the generator draws the noise and the dropout."""
        self._penalty = self.settings.alpha * self.settings.members / (n_rows * self.model.task.terms_in_row)
        self._generator = generator

    def loss(self, step: int, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """The batch's mean loss, plus its share of λ‖β‖²."""
        if len(x) > 1.25 * self._largest_batch:
            self.require_room(len(x))
        outputs, task, members = self._noisy_outputs(x), self.model.task, self.settings.members
        loss = task.loss(outputs, y, weights) if members == 1 else loss_of_members(task, outputs, x, y, weights)
        self.losses.append(loss.item())
        if not self.losses[-1] < _DIVERGED:
            self._explain_large_loss(step, x, y, weights)
        return loss + self._penalty * self.head.weight.square().sum() if self._penalty else loss

    def require_room(self, batch_size: int, n_rows_to_start: int = 0) -> None:
        require_room_to_train(self.settings, self.layer, batch_size)
        require_room_to_start(self.settings, self.layer, n_rows_to_start)
        self._largest_batch = batch_size

    def require_finite(self, step: int) -> None:
        if not all(parameter.isfinite().all() for parameter in self.rates()):
            self._report_divergence(step, "a parameter is no longer finite")

    def _noisy_outputs(self, x: Tensor) -> Tensor:
        layer, head, noise, dropout = self.layer, self.head, self.settings.input_noise, self.settings.dropout
        x = layer_input(x, self.model.network, self.model.warp, self.backbone)
        if prune.is_pruned(self.model.network):
            self.model.network(x[:1])  # its hooks apply the masks, and `weighted_sum` would pass them by
        weight = head.weight
        if noise:
            x = x + torch.empty_like(x).normal_(0, noise, generator=self._generator)
        if dropout:
            weight = weight * weight.new_empty(layer.n_centers).bernoulli_(1 - dropout, generator=self._generator)
            weight = weight / (1 - dropout)
        if self.settings.members > 1:
            return outputs_of_members(layer(x), weight, self.settings.members) + head.bias
        return layer.weighted_sum(x, weight) + head.bias

    def _explain_large_loss(self, step: int, x: Tensor, y: Tensor, weights: Tensor | None) -> None:
        """It is the fault of the batch, the sign of large targets, or else divergence."""
        for name, values in (("x", x), ("y", y), ("sample_weight", weights)):
            if values is not None:
                checks.require_finite(f"In the batch of step {step}, {name}", values.reshape(len(x), -1))
        at_zero = self.model.task.loss(self.head.bias.new_zeros(len(x), self.head.out_features), y, weights)
        if not self.losses[-1] < _DIVERGED * (1 + max(at_zero.item(), self.losses[0])):
            self._report_divergence(step, f"the loss reached {self.losses[-1]:.3g}")

    def _report_divergence(self, step: int, sign: str) -> None:
        if self.may_diverge:
            return
        rate = self.settings.learning_rate
        fix = f"Lower the learning rate from {rate:g}, to {min(rate / 10, 0.03):g} for instance"
        if self.backbone is not None:
            fix += f", or lower the backbone's from {self.settings.backbone_learning_rate:g}"
        raise InputError(f"Training diverged at step {step}: {sign}. {fix}.")


class OneCycle(LambdaLR):
    """The rates rise to their peaks and fall to 0. Unlike torch's OneCycleLR, it lets a resumed run be longer."""

    def __init__(self, optimizer: Optimizer, n_steps: float) -> None:
        super().__init__(optimizer, partial(_share_of_peak, n_steps))

    def refit(self, n_steps: float, rates: dict[Tensor, tuple[float, float]]) -> None:
        """Go on from the current step, in a cycle of another length and with other peaks and decays."""
        share = partial(_share_of_peak, n_steps)
        for index, group in enumerate(self.optimizer.param_groups):
            rate, group["weight_decay"] = rates[group["params"][0]]
            group["lr"], self.lr_lambdas[index] = rate * share(self.last_epoch), share
            group["initial_lr"] = self.base_lrs[index] = rate


def layer_input(x: Tensor, network: RBFNetwork, warp: nn.Module | None, backbone: nn.Module | None) -> Tensor:
    """x through any warp or backbone. A warp may be in higher precision than the layer."""
    x = _as_input(x if warp is None else warp(x), network.layer)
    return x if backbone is None else backbone(x)


def clear_gradients(optimizer: Optimizer) -> None:
    """`zero_grad` without its wrappers, which cost a twentieth of a small step."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = None


def _share_of_peak(n_steps: float, step: int) -> float:
    if not 0 < n_steps < math.inf:
        return 0.1  # with no end in sight there is no cycle
    done = min(step / n_steps, 1)
    if done < _WARM_UP_SHARE:
        return 1 - (1 - _FIRST_SHARE) * math.cos(math.pi / 2 * done / _WARM_UP_SHARE) ** 2
    return math.cos(math.pi / 2 * (done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE)) ** 2


def _as_input(x: Tensor, layer: Any) -> Tensor:
    mu = layer.mu
    return (x.to(mu.dtype) if x.is_floating_point() else x).to(mu.device)


def _named(owner: nn.Module, name: str) -> list[Tensor]:
    """Pruning keeps a parameter under a longer name, and puts a plain tensor in its place."""
    return [parameter for full_name, parameter in owner.named_parameters() if name in full_name]
