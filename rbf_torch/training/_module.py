"""The LightningModule."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn.utils import prune
from torchmetrics import MetricCollection

from rbf_torch import checks, distributed, ops
from rbf_torch.data import sample_size
from rbf_torch.errors import InputError, warn
from rbf_torch.fitting import fit_ridge
from rbf_torch.nn import ColumnWarp, RBFLayer, RBFNetwork
from rbf_torch.task import TASKS
from rbf_torch.training._callbacks import is_finding_rate, renew_copies, require_statistics_kept
from rbf_torch.training._loaders import for_scoring, for_training, group_of, intercept
from rbf_torch.training._memory import require_room_to_build, require_room_to_start, require_room_to_train
from rbf_torch.training._optimizer import Part, follow_settings, one_cycle_adam
from rbf_torch.training._start import count_rows, known_sizes, starting_rows, unpacked

_DIVERGED = 100  # times the loss of a head that is all zeros


class RBFModule(LightningModule):
    """Trains μ, γ and β together on batches (x, y) or (x, y, sample_weight). Standardise x, and y if it is values.

    The centres are set from a sample of the training rows once, before the first step, and β starts at zero.

    Args:
        in_features: The width of the layer's input, after any backbone.
        out_features: The number of outputs or classes. One output can also tell two classes apart.
        n_centers: M, or "all" to make each training row a centre. By default 256, or as many as are given.
        task: "regression" for squared error, or "classification" for cross-entropy of class numbers from 0.
        centers: Where they start: "kmeans", "random" rows, or a tensor (M, d).
        gamma: Where the widths start. None mixes them, from 1 / (sum of the columns' variances) upwards.
        width_spread: Mixed widths lie evenly over this range of log γ.
        widths, basis: As in `RBFLayer`. The basis must be a name.
        projection: Learn a metric that all centres share.
        normalize: Make each row's activations sum to 1.
        warp: The number of pieces in a learned `ColumnWarp` in front of the network, or 0 for none.
        backbone: A module in front of the network. Pass one of the same shape to `load_from_checkpoint`.
        freeze: Parts that stay as they start: "mu", "gamma", "projection", "beta", "warp" or "backbone".
        learning_rate: The peak rate of the centres. Those of γ, β, the projection and the warp follow from it.
        backbone_learning_rate: The peak rate of the backbone.
        alpha: The λ of `fit_ridge`: it adds λ‖β‖² to the sum of the rows' losses.
        weight_decay: AdamW's decay, of β alone.
        input_noise: The standard deviation of noise on the layer's input, in training.
        dropout: The share of the centres that sit out each step.
        mix_batches: Read a source that does not shuffle itself once before training, to count it. If its rows are
            in some order, or the ranks' shards are uneven, train on `StreamedBatches` of it. False takes the
            batches as they come, and starts from the first ones.
        seed: For the start, the noise, the dropout and that shuffle. None draws one from torch's global generator.

    Attributes:
        network: The `RBFNetwork`.
        initialized: A buffer that is 1 once the centres are set.

    >>> RBFModule(4, 3, 16, task="classification")(torch.zeros(5, 4)).shape
    torch.Size([5, 3])
    """

    initialized: Tensor
    _largest_batch = 0  # that is known to fit in memory
    _are_rows_counted = False  # by a trainer, for n_centers="all"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        n_centers: int | str | None = None,
        *,
        task: str = "regression",
        centers: str | Tensor = "kmeans",
        gamma: float | None = None,
        width_spread: float = 3.0,
        widths: str = "center_feature",
        basis: str = "gaussian",
        projection: bool = True,
        normalize: bool = False,
        warp: int = 0,
        backbone: nn.Module | None = None,
        freeze: Sequence[str] = (),
        learning_rate: float = 0.03,
        backbone_learning_rate: float = 0.003,
        alpha: float = 0.0,
        weight_decay: float = 0.0,
        input_noise: float = 0.0,
        dropout: float = 0.0,
        mix_batches: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        given = None if isinstance(centers, str) else checks.as_rows("centers", centers, in_features)
        if n_centers is None:
            n_centers = 256 if given is None else len(given)
        freeze = [freeze] if isinstance(freeze, str) else list(freeze)
        self.save_hyperparameters(ignore=["backbone", *([] if given is None else ["centers"])])
        # A numpy number, as from a grid of settings, would stop a checkpoint from loading with weights_only.
        self.hparams.update({name: value.item() for name, value in self.hparams.items() if hasattr(value, "item")})
        _check_settings(self.hparams, has_backbone=backbone is not None)

        self._task = TASKS[task](out_features)
        self._centers = centers if given is None else given.clone()
        self.backbone = backbone
        self.warp = ColumnWarp(in_features, warp) if warp else None
        self.network = self._new_network(1 if n_centers == "all" else n_centers)  # type: ignore[arg-type]
        self._freeze()
        if given is not None:
            self.network.layer.initialize(given, centers=given)
        self.register_buffer("initialized", torch.tensor(0.0))  # a float, which weight averaging can take
        self.register_load_state_dict_pre_hook(_fit_stored_weights)
        self.validation_metrics = self._task.metrics().clone(prefix="val_")
        self.test_metrics = self._task.metrics().clone(prefix="test_")
        self._penalty, self._epoch_losses = 0.0, list[float]()
        self._stored_data_states: dict[str, Any] = {}

    @classmethod
    def from_network(cls, network: RBFNetwork, **options: Any) -> Self:
        """A module that goes on from a copy of a fitted network. `options` are those of the constructor."""
        layer = network.layer
        if not isinstance(layer, RBFLayer) or callable(layer.basis) or network.head.bias is None:
            raise InputError(
                "RBFModule trains networks with a named basis and a bias. Train this one in a loop of your own."
            )
        options |= {name: getattr(layer, name) for name in ("widths", "basis", "normalize")}
        options["projection"] = layer.projection is not None
        module = cls(layer.in_features, network.head.out_features, layer.n_centers, **options)
        module.to(layer.mu.device, layer.mu.dtype).network.load_state_dict(network.state_dict())
        for ours, theirs in zip(module.network.parameters(), network.parameters(), strict=True):
            ours.requires_grad_(ours.requires_grad and theirs.requires_grad)
        module.initialized.fill_(1)
        return module

    def forward(self, x: Tensor) -> Tensor:
        """Values, or logits, of shape (N, out_features)."""
        return self.network(self._features(x))

    @torch.no_grad()
    def initialize(self, features: Tensor, y: Tensor) -> None:
        """Set the starting model from rows, after any backbone. Training calls this if you have not."""
        settings, layer = self.hparams, self.network.layer
        features = checks.as_rows("x", features, layer.in_features)
        self._task.require_targets(y)
        if settings["n_centers"] == "all" and not (self.initialized or self._are_rows_counted):
            self._resize(len(features))
        if self.warp is not None:
            features = self.warp.initialize(features).transform(features)
        features = self._as_input(features)
        centers = features[: layer.n_centers] if settings["n_centers"] == "all" else self._centers
        generator = ops.seeded(self._seed())
        layer.initialize(features, centers=centers, generator=generator)
        if settings["gamma"] is None and len(layer.log_gamma) > 1:
            layer.log_gamma.add_(settings["width_spread"] * ops.uniform((layer.n_centers, 1), self.device, generator))
        head = self.network.head
        if not head.weight.requires_grad and not head.weight.any():
            # Behind a frozen head of zeros, nothing would get a gradient.
            targets = self._task.as_outputs(y).to(self.device)
            fit_ridge(self.network, features, targets, alpha=settings["alpha"] or 1.0)
        self.initialized.fill_(1)

    def setup(self, stage: str) -> None:
        intercept(self.trainer.fit_loop, self._training_batches)
        for loop in self._scoring_loops():
            intercept(loop, partial(for_scoring, trainer=self.trainer))
        # The parameters must have their size before the optimiser and DDP take hold of them.
        if stage == "fit" and self.hparams["n_centers"] == "all" and not self.initialized:
            self.trainer.fit_loop.setup_data()
            self._resize(count_rows(self.trainer))
            self._are_rows_counted = True
            renew_copies(self)

    def teardown(self, stage: str) -> None:
        for loop in (self.trainer.fit_loop, *self._scoring_loops()):
            intercept(loop, None)

    def on_train_start(self) -> None:
        if self.backbone is not None and "backbone" in self.hparams["freeze"]:
            require_statistics_kept(self.trainer, self.backbone)
            self.backbone.eval()  # or its batch norms would go on learning
        follow_settings(self.trainer, self._parts())
        self._start()
        self._warn_of_a_tuned_rate()
        self._epoch_losses.clear()
        if self.hparams["alpha"]:
            self._penalty = self.hparams["alpha"] / (count_rows(self.trainer) * self._task.terms_in_row)
        self._generator = ops.seeded(self._seed(), self.global_rank, self.global_step, device=self.device)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = one_cycle_adam(self.trainer, self._parts())
        # No earlier hook has the batches, the device and a resumed checkpoint, and callbacks may copy the weights in
        # any later one. A run with no last epoch loads its batches later, and starts in `on_train_start`.
        if self.trainer.train_dataloader is not None:
            self._start()
        return optimizer

    def _parts(self) -> list[Part]:
        rate, layer, head = self.hparams["learning_rate"], self.network.layer, self.network.head
        # Adam moves each entry by about its rate. Logits have further to go than standardised values,
        # and a projection's entries add up over its columns.
        head_rate = rate * (
            10 / 3 if self.hparams["task"] == "classification" else 2 / 3 * min(1, 256 / layer.n_centers)
        )
        return [
            ([*_named(layer, "mu"), *_named(head, "bias"), *(self.warp.parameters() if self.warp else [])], rate, 0.0),
            (_named(layer, "log_gamma"), rate * 10 / 3, 0.0),
            (_named(layer, "projection"), rate * min(1, 16 / layer.in_features), 0.0),
            (_named(head, "weight"), head_rate, self.hparams["weight_decay"]),
            (self.backbone.parameters() if self.backbone else [], self.hparams["backbone_learning_rate"], 0.0),
        ]

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        x, y, weights = unpacked(batch)
        if len(x) > 1.25 * self._largest_batch:
            self._require_room(len(x))
        loss = self._task.loss(self._training_outputs(x), y, weights)
        self._epoch_losses.append(loss.item())
        if not self._epoch_losses[-1] < _DIVERGED:
            self._require_sound(self._epoch_losses[-1], x, y, weights)
        return loss + self._penalty * self.network.head.weight.square().sum() if self._penalty else loss

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        # The same as the optimiser's own, without its wrappers, which cost a twentieth of a small step.
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this 46 times a step, and nn.Module's checks of it would cost a tenth of a small one.
        (object.__setattr__ if name == "_current_fx_name" else LightningModule.__setattr__)(self, name, value)

    def on_train_epoch_end(self) -> None:
        self._require_finite_parameters()
        # Once an epoch, because logging each step costs a third as much as the step.
        if self._epoch_losses and not self.trainer.barebones:
            self.log("train_loss", sum(self._epoch_losses) / len(self._epoch_losses), prog_bar=True, sync_dist=True)
        self._epoch_losses.clear()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._require_finite_parameters()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # `load_from_checkpoint` restores no data module, so one that joins later looks here for how rows were encoded.
        self._stored_data_states = {name: state for name, state in checkpoint.items() if name.endswith("DataModule")}

    def on_validation_start(self) -> None:
        # Sums that `Trainer.validate` left are inference tensors, which the validation inside `fit` cannot add to.
        self.validation_metrics.reset()

    def on_test_start(self) -> None:
        self.test_metrics.reset()

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._score(batch, "val_loss", self.validation_metrics, dataloader_idx)

    def test_step(self, batch: Sequence[Tensor], batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._score(batch, "test_loss", self.test_metrics, dataloader_idx)

    def predict_step(self, batch: Tensor | Sequence[Tensor], batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def _new_network(self, n_centers: int) -> RBFNetwork:
        settings = self.hparams
        require_room_to_build(settings, n_centers, self.dtype, self.device)  # type: ignore[arg-type]
        options = {name: settings[name] for name in ("gamma", "widths", "basis", "projection", "normalize")}
        options |= {"device": self.device, "dtype": self.dtype}
        network = RBFNetwork(RBFLayer(settings["in_features"], n_centers, **options), settings["out_features"])
        for parameter in network.head.parameters():
            nn.init.zeros_(parameter)
        return network

    def _resize(self, n_centers: int) -> None:
        """The layer and the head stay the same objects, since a callback may hold them."""
        layer, head = self.network.layer, self.network.head
        if n_centers == layer.n_centers:
            return
        new = self._new_network(n_centers)
        layer.mu = new.layer.mu.requires_grad_(layer.mu.requires_grad)
        layer.log_gamma = new.layer.log_gamma.requires_grad_(layer.log_gamma.requires_grad)
        head.weight = new.head.weight.requires_grad_(head.weight.requires_grad)
        layer.n_centers = head.in_features = n_centers

    def _freeze(self) -> None:
        layer = self.network.layer
        parts: dict[str, nn.Module | Tensor | None] = {
            "mu": layer.mu,
            "gamma": layer.log_gamma,
            "projection": layer.projection,
            "beta": self.network.head,
            "warp": self.warp,
            "backbone": self.backbone,
        }
        for name in self.hparams["freeze"]:
            checks.require_choice("A part to freeze", name, parts)
            if (part := parts[name]) is not None:
                part.requires_grad_(False)

    def _require_room(self, batch_size: int) -> None:
        layer = self.network.layer
        require_room_to_train(self.hparams, layer.n_centers, batch_size, layer.dtype, layer.device)
        self._largest_batch = batch_size

    def _scoring_loops(self) -> list[Any]:
        return [self.trainer.fit_loop.epoch_loop.val_loop, self.trainer.validate_loop, self.trainer.test_loop]

    def _training_batches(self, loader: Any) -> Any:
        is_read_ahead = not self.initialized or self.hparams["alpha"] > 0
        may_mix = self.hparams.get("mix_batches", True)  # a module that was pickled whole may lack it
        return for_training(loader, self.trainer, may_mix=may_mix, is_read_ahead=is_read_ahead, seed=self._seed)

    def _start(self) -> None:
        with distributed.together(group_of(self.trainer)):
            n_rows, batch_size = known_sizes(self.trainer)
            self._require_room(batch_size)
            if not self.initialized:
                require_room_to_start(self.hparams, self.network.layer.n_centers, n_rows, self.network.layer.dtype)
        if not self.initialized:
            self._initialize_from_batches()
            renew_copies(self)

    def _warn_of_a_tuned_rate(self) -> None:
        """`lr_find` takes the steepest fall of the loss for each unit of rate, which at tiny rates is noise."""
        rate, given = self.hparams["learning_rate"], self.hparams_initial["learning_rate"]
        if rate >= given or self.network.head.weight.any() or is_finding_rate(self.trainer):
            return
        if 0 < rate * (n_steps := self.trainer.estimated_stepping_batches) < 1:  # Adam's steps are about the rate
            warn(
                f"learning_rate was lowered from {given:g} to {rate:.2g}, which is too little to train in {n_steps:,} "
                "steps. If Tuner.lr_find chose it, pass min_lr=0.01 to that, or update_attr=False."
            )

    @torch.no_grad()
    def _initialize_from_batches(self) -> None:
        # A copy sees the batches as training will, and the backbone's own statistics stay as they were.
        backbone = copy.deepcopy(self.backbone)
        if backbone is not None and "backbone" in self.hparams["freeze"]:
            backbone.eval()
        most = sample_size(self.network.layer.n_centers)
        self.initialize(
            *starting_rows(self.trainer, most, lambda x: x if backbone is None else backbone(self._as_input(x)))
        )
        if self.trainer.world_size > 1:
            for tensor in self.state_dict().values():
                torch.distributed.broadcast(tensor, 0)

    def _as_input(self, x: Tensor) -> Tensor:
        return (x.to(self.network.layer.mu.dtype) if x.is_floating_point() else x).to(self.device)

    def _features(self, x: Tensor) -> Tensor:
        x = self._as_input(x if self.warp is None else self.warp(x))
        return x if self.backbone is None else self.backbone(x)

    def _training_outputs(self, x: Tensor) -> Tensor:
        features, layer, head = self._features(x), self.network.layer, self.network.head
        if prune.is_pruned(self.network):
            self.network(features[:1])  # its hooks apply the masks, and `weighted_sum` would pass them by
        noise, dropout, weight = self.hparams["input_noise"], self.hparams["dropout"], head.weight
        if noise:
            features = features + torch.empty_like(features).normal_(0, noise, generator=self._generator)
        if dropout:
            weight = weight * weight.new_empty(layer.n_centers).bernoulli_(1 - dropout, generator=self._generator)
            weight = weight / (1 - dropout)
        return layer.weighted_sum(features, weight) + head.bias

    def _score(self, batch: Sequence[Tensor], name: str, metrics: MetricCollection, loader: int) -> None:
        if loader:
            raise InputError("The module has one set of metrics. Join the loaders, or score each in a call of its own.")
        x, y, weights = unpacked(batch)
        self._task.require_targets(y)
        outputs = self(x)
        metrics.update(*self._task.for_metrics(outputs, y))
        self.log(name, self._task.loss(outputs, y, weights), batch_size=len(x), sync_dist=True)
        self.log_dict(metrics, batch_size=len(x), prog_bar=True)

    def _seed(self) -> int:
        return int(torch.randint(2**62, ())) if self.hparams["seed"] is None else self.hparams["seed"]

    def _require_sound(self, loss: float, x: Tensor, y: Tensor, weights: Tensor | None) -> None:
        """A large loss is the fault of the batch, the sign of large targets, or else divergence."""
        for name, values in (("x", x), ("y", y), ("sample_weight", weights)):
            if values is not None:
                checks.require_finite(f"In the batch of step {self.global_step}, {name}", values.reshape(len(x), -1))
        at_zero = self._task.loss(self.network.head.bias.new_zeros(len(x), self._task.out_features), y, weights)
        if not loss < _DIVERGED * (1 + max(at_zero.item(), self._epoch_losses[0])):
            self._report_divergence(f"the loss reached {loss:.3g}")

    def _require_finite_parameters(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.parameters()):
            self._report_divergence("a parameter is no longer finite")

    def _report_divergence(self, sign: str) -> None:
        if is_finding_rate(self.trainer):
            return
        rate = self.hparams["learning_rate"]
        of_backbone = (
            ""
            if self.backbone is None
            else f", or lower the backbone's from {self.hparams['backbone_learning_rate']:g}"
        )
        raise InputError(
            f"Training diverged at step {self.global_step}: {sign}. "
            f"Lower the learning rate from {rate:g}, to {min(rate / 10, 0.03):g} for instance{of_backbone}."
        )


def _named(owner: nn.Module, name: str) -> list[Tensor]:
    """Pruning keeps a parameter under a longer name, and puts a plain tensor in its place."""
    return [parameter for full_name, parameter in owner.named_parameters() if name in full_name]


def _fit_stored_weights(module: RBFModule, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Only the stored weights know whether they need float64, and how many centres "all" came to."""
    stored = state.get(f"{prefix}network.layer.mu")
    if stored is None:
        return
    if stored.dtype == torch.float64 and not module.initialized:
        module.double()
    if module.hparams["n_centers"] == "all":
        module._resize(len(stored))


def _check_settings(settings: Mapping[str, Any], *, has_backbone: bool) -> None:
    if callable(settings["basis"]):
        raise InputError("A checkpoint cannot hold your own basis function. Name a basis, or train in your own loop.")
    for name in ("in_features", "out_features"):
        checks.require_count(name, settings[name])
    checks.require_choice("task", settings["task"], TASKS)
    checks.require_choice("centers", settings.get("centers", "kmeans"), ["kmeans", "random"])
    if settings["n_centers"] != "all":
        checks.require_count("n_centers, unless it is 'all',", settings["n_centers"])
    checks.require_count("warp", settings["warp"], 0)
    if settings["warp"] and has_backbone:
        raise InputError("A warp is for the columns of a table, and a backbone can learn one itself. Use warp=0.")
    for name in ("learning_rate", "backbone_learning_rate"):
        checks.require_rate(name, settings[name])
    for name in ("width_spread", "alpha", "weight_decay", "input_noise", "dropout"):
        checks.require_below(name, settings[name], 1 if name == "dropout" else math.inf)
