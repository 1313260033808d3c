"""The LightningModule: the steps of `loop`, from a Trainer's hooks."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import MetricCollection

from rbf_torch import checks, distributed, ops
from rbf_torch.errors import InputError, warn
from rbf_torch.nn import ColumnWarp, Model, RBFNetwork
from rbf_torch.task import Task
from rbf_torch.training import loop
from rbf_torch.training._loaders import for_training, pass_loaders_through
from rbf_torch.training._reading_ahead import count_rows, known_sizes, parsed, sample
from rbf_torch.training._settings import Settings, architecture_of, new_network
from rbf_torch.training._trainer import (
    group_of,
    has_rate_finder,
    renew_copies,
    require_statistics_kept,
    steps_after,
)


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
            in some order, or the ranks' shards are uneven, train on `StreamedBatches` of it.
            False takes the batches as they come, and starts from the first ones.
        seed: For the start, the noise, the dropout and that shuffle. None draws one from torch's global generator.
        members: Train so many networks of `n_centers` each at once, each blind to its own fold of the rows. `network`
            is their mean, with all their centres. They share the bias, and any projection, warp and backbone.

    Attributes:
        network: The `RBFNetwork`.
        initialized: A buffer that is 1 once the centres are set.

    >>> RBFModule(4, 3, 16, task="classification")(torch.zeros(5, 4)).shape
    torch.Size([5, 3])
    """

    initialized: Tensor
    _descent: loop.Descent | None = None
    _are_rows_counted = False  # by a trainer, for n_centers="all"
    _awaits_rate_finder = False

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
        members: int = 1,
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
        settings = Settings.among(self.hparams)

        self._task = Task.named(task, out_features)
        self._centers = centers if given is None else given.clone()
        self.backbone = backbone
        self.warp = ColumnWarp(in_features, warp) if warp else None
        self.network = new_network(settings, 1 if n_centers == "all" else int(n_centers) * settings.members)
        self._new_descent().freeze()
        if given is not None:
            self.network.layer.initialize(given, centers=given)
        self.register_buffer("initialized", torch.tensor(0.0))  # a float, which weight averaging can take
        self.register_load_state_dict_pre_hook(_fit_stored_weights)
        self.validation_metrics = self._task.metrics().clone(prefix="val_")
        self.test_metrics = self._task.metrics().clone(prefix="test_")
        self._stored_data_states: dict[str, Any] = {}

    @classmethod
    def from_network(cls, network: RBFNetwork, **options: Any) -> Self:
        """A module that goes on from a copy of a fitted network. `options` are those of the constructor."""
        options, layer = options | architecture_of(network), network.layer
        if options.get("members", 1) != 1:
            raise InputError("A fitted network has seen every fold, so it cannot be split into members. Use members=1.")
        module = cls(options.pop("in_features"), options.pop("out_features"), layer.n_centers, **options)
        loop.copy_weights(network, module.to(layer.device, layer.dtype).network)
        module.initialized.fill_(1)
        return module

    def forward(self, x: Tensor) -> Tensor:
        """Values, or logits, of shape (N, out_features)."""
        return self.network(loop.layer_input(x, self.network, self.warp, self.backbone))

    def initialize(self, features: Tensor, y: Tensor) -> None:
        """Set the starting model from rows, after any backbone. Training calls this if you have not."""
        is_all = self.hparams["n_centers"] == "all"
        if is_all and not (self.initialized or self._are_rows_counted):
            self._resize(len(checks.as_rows("x", features, self.hparams["in_features"])))
        self._new_descent().start(features, y, "all" if is_all else self._centers, self._seed())
        self.initialized.fill_(1)

    def setup(self, stage: str) -> None:
        self._descent = None  # Lightning skips `teardown` after an error
        pass_loaders_through(self.trainer, self._training_batches)
        if stage != "fit":
            return
        self._awaits_rate_finder = has_rate_finder(self.trainer)
        # The parameters must have their size before the optimiser and DDP take hold of them.
        if self.hparams["n_centers"] == "all" and not self.initialized:
            self.trainer.fit_loop.setup_data()
            self._resize(count_rows(self.trainer))
            self._are_rows_counted = True
            renew_copies(self)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        # Lightning cannot clip for a fused optimiser in mixed precision.
        optimizer = self._new_descent().optimizer(fused=not self.trainer.gradient_clip_val)
        schedule = loop.OneCycle(optimizer, self.trainer.estimated_stepping_batches)  # which loads the batches
        # No earlier hook has the device and a resumed checkpoint, and callbacks may copy the weights in any later one.
        # A run with no last epoch loads its batches later, and starts in `on_train_start`.
        if self.trainer.train_dataloader is not None:
            self._start(self._new_descent())
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        trainer = self.trainer
        if self.backbone is not None and "backbone" in self.hparams["freeze"]:
            require_statistics_kept(trainer, self.backbone)
            self.backbone.eval()  # or its batch norms would go on learning
        self._descent = descent = self._new_descent()
        descent.may_diverge = self._awaits_rate_finder and not has_rate_finder(trainer)
        self._start(descent)
        self._refit_schedule(descent, trainer.num_training_batches)
        n_rows = count_rows(trainer) if self.hparams["alpha"] else 1
        descent.begin(n_rows, ops.seeded(self._seed(), self.global_rank, self.global_step, device=self.device))

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        return self._current_descent().loss(self.global_step, *parsed(batch))

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        loop.clear_gradients(optimizer)

    def on_train_epoch_end(self) -> None:
        descent = self._current_descent()
        descent.require_finite(self.global_step)
        # Once an epoch, because logging each step costs a third as much as the step.
        if descent.losses and not self.trainer.barebones:
            self.log("train_loss", sum(descent.losses) / len(descent.losses), prog_bar=True, sync_dist=True)
        descent.losses.clear()

    def teardown(self, stage: str) -> None:
        self._descent = None
        pass_loaders_through(self.trainer, None)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        (self._descent or self._new_descent()).require_finite(self.global_step)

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

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_descent": None}  # which belongs to one fit

    def _new_descent(self) -> loop.Descent:
        model = Model(self.network, self._task, warp=self.warp)
        return loop.Descent(model, Settings.among(self.hparams), self.backbone)

    def _current_descent(self) -> loop.Descent:
        if self._descent is None:  # a subclass may have replaced the hook that makes it
            self._descent = self._new_descent()
        return self._descent

    def _training_batches(self, loader: Any) -> Any:
        is_read_ahead = not self.initialized or self.hparams["alpha"] > 0
        may_mix = self.hparams.get("mix_batches", True)  # a module that was pickled whole may lack it
        return for_training(loader, self.trainer, may_mix=may_mix, is_read_ahead=is_read_ahead, seed=self._seed)

    def _start(self, descent: loop.Descent) -> None:
        group, (batch_size, n_rows) = group_of(self.trainer), known_sizes(self.trainer)
        with distributed.together(group):
            descent.require_room(batch_size, 0 if self.initialized else n_rows)
        if not self.initialized:
            self.initialize(*descent.starting_rows(sample(self.trainer, descent.sample_size), group))
            for tensor in self.state_dict().values():
                tensor.copy_(distributed.broadcast(tensor, group))
            renew_copies(self)

    def _refit_schedule(self, descent: loop.Descent, n_batches: float) -> None:
        """A resumed optimiser has the checkpoint's rates, a tuner changes the rate or the batches after the schedule
        is made, and a trainer's second `fit` has only the steps that its first left."""
        trainer, n_steps = self.trainer, steps_after(self.trainer, n_batches)
        for schedule in (config.scheduler for config in trainer.lr_scheduler_configs):
            if isinstance(schedule, loop.OneCycle):
                n_left = steps_after(trainer, n_batches, trainer.current_epoch, trainer.global_step)
                is_first_fit = schedule.last_epoch == trainer.global_step
                schedule.refit(n_steps if is_first_fit else schedule.last_epoch + n_left, descent.rates())
        # `lr_find` takes the steepest fall of the loss for each unit of rate, which at tiny rates is noise.
        rate, given = self.hparams["learning_rate"], self.hparams_initial["learning_rate"]
        if rate < given and rate * n_steps < 1 and not (descent.may_diverge or self.network.head.weight.any()):
            warn(
                f"learning_rate was lowered from {given:g} to {rate:.2g}, which is too little to train in {n_steps:,} "
                "steps. If Tuner.lr_find chose it, pass min_lr=0.01 to that, or update_attr=False."
            )

    def _resize(self, n_centers: int) -> None:
        """The layer and the head stay the same objects, since a callback may hold them."""
        layer, head = self.network.layer, self.network.head
        if n_centers == layer.n_centers:
            return
        new = new_network(Settings.among(self.hparams), n_centers, layer.dtype, layer.device)
        layer.mu = new.layer.mu.requires_grad_(layer.mu.requires_grad)
        layer.log_gamma = new.layer.log_gamma.requires_grad_(layer.log_gamma.requires_grad)
        head.weight = new.head.weight.requires_grad_(head.weight.requires_grad)
        layer.n_centers = head.in_features = n_centers

    def _score(self, batch: Sequence[Tensor], name: str, metrics: MetricCollection, loader: int) -> None:
        if loader:
            raise InputError("The module has one set of metrics. Join the loaders, or score each in a call of its own.")
        x, y, *weights = parsed(batch)
        self._task.require_targets(y)
        outputs = self(x)
        metrics.update(*self._task.for_metrics(outputs, y))
        self.log(name, self._task.loss(outputs, y, *weights), batch_size=len(x), sync_dist=True)
        self.log_dict(metrics, batch_size=len(x), prog_bar=True)

    def _seed(self) -> int:
        return int(torch.randint(2**62, ())) if self.hparams["seed"] is None else self.hparams["seed"]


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
    checks.require_choice("centers", settings.get("centers", "kmeans"), ["kmeans", "random"])
    if settings["n_centers"] != "all":
        checks.require_count("n_centers, unless it is 'all',", settings["n_centers"])
    if settings["members"] != 1 and (
        settings["n_centers"] == "all" or "centers" not in settings or settings["normalize"]
    ):
        raise InputError("Members need a number of centres to place themselves, and normalize=False. Or use members=1.")
    checks.require_count("warp", settings["warp"], 0)
    if settings["warp"] and has_backbone:
        raise InputError("A warp is for the columns of a table, and a backbone can learn one itself. Use warp=0.")
