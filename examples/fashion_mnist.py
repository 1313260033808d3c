"""A small CNN on Fashion-MNIST, once with an RBF head and once with a linear head.

python examples/fashion_mnist.py --config configs/fashion_mnist.yaml --data.folder FOLDER
python examples/fashion_mnist.py --config configs/fashion_mnist.yaml --data.folder FOLDER --data.n_unseen 4

FOLDER holds the data set's four gzipped idx files. Both models start from the same CNN and see the same batches.
With --data.n_unseen, that many classes are left out of training, and each model has to tell their test images apart.
With --centers_per_class, `fit_ellipsoids` replaces the trained RBF head, and its largest activation is the score.
"""

import copy
import gzip
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

import rbf_torch as rbf
from rbf_torch.training import RBFModule, TensorDataModule

N_CLASSES = 10


def read_idx(path: Path) -> Tensor:
    raw = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
    return torch.tensor(np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape))


class FashionMNIST(TensorDataModule):
    """Images (N, 1, 28, 28). The seen classes are numbered from 0, and the unseen ones after them.

    Args:
        folder: Holds train-images-idx3-ubyte.gz and the other three files.
        n_unseen: How many classes to leave out of training.
        batch_size: Images in a batch.
        seed: Picks the unseen classes and the validation images, and shuffles.
    """

    def __init__(self, folder: str, n_unseen: int = 0, batch_size: int = 128, seed: int = 0) -> None:
        if not 0 <= n_unseen <= N_CLASSES - 2:
            raise rbf.InputError(f"n_unseen must be from 0 to {N_CLASSES - 2}, not {n_unseen}.")
        order = torch.randperm(N_CLASSES, generator=torch.Generator().manual_seed(seed))
        n_seen = N_CLASSES - n_unseen

        def read(part: str) -> tuple[Tensor, Tensor]:
            images = read_idx(Path(folder, f"{part}-images-idx3-ubyte.gz"))
            labels = read_idx(Path(folder, f"{part}-labels-idx1-ubyte.gz"))
            return images[:, None] / 255, order.argsort()[labels.long()]

        x, y = read("train")
        x, y = x[y < n_seen], y[y < n_seen]
        super().__init__(x, y, batch_size=batch_size, seed=seed)
        self.n_seen, self.unseen = n_seen, sorted(order[n_seen:].tolist())
        self.images, self.labels = x, y
        self.test_images, self.test_labels = read("t10k")


class CNN(nn.Sequential):
    """Two convolutions and a dense layer, from images to `out_features` numbers."""

    def __init__(self, out_features: int = 64) -> None:
        super().__init__(
            *(nn.Conv2d(1, 16, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 7 * 7, out_features), nn.BatchNorm1d(out_features), nn.ReLU()),
        )
        self.to(memory_format=torch.channels_last)  # pooling on the CPU is much faster this way


class OnSphere(nn.Module):
    """Scales each row of features to one length, so that a distance no longer depends on an image's contrast."""

    def forward(self, features: Tensor) -> Tensor:
        return 4 * nn.functional.normalize(features)  # long beside the steps that Adam moves a centre by


class LinearHead(LightningModule):
    """The usual classifier, under the kind of optimiser and schedule that `RBFModule` has."""

    def __init__(self, backbone: nn.Module, in_features: int, n_classes: int, learning_rate: float) -> None:
        super().__init__()
        self.backbone, self.network, self.learning_rate = backbone, nn.Linear(in_features, n_classes), learning_rate

    def forward(self, x: Tensor) -> Tensor:
        return self.network(self.backbone(x))

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch: Sequence[Tensor]) -> None:
        self.log("val_accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean(), prog_bar=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.Adam(self.parameters(), betas=(0.9, 0.95), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.learning_rate, self.trainer.estimated_stepping_batches, cycle_momentum=False
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def mahalanobis(features: Tensor, known: Tensor, labels: Tensor) -> Tensor:
    """The distance to the nearest class's mean, under the covariance within the classes of `known`."""
    features, known = features.double(), known.double()
    means = torch.stack([known[labels == label].mean(0) for label in labels.unique()])
    variances, axes = torch.linalg.eigh((known - means[labels]).T.cov())
    whiten = axes / (variances + 1e-6 * variances.max()).sqrt()
    return torch.cdist(features @ whiten, means @ whiten).amin(1)


def nearest_cosines(features: Tensor, known: Tensor) -> Tensor:
    """The cosines (N, 50) with the nearest rows of `known`, nearest first."""
    features, known = nn.functional.normalize(features), nn.functional.normalize(known)
    return torch.cat([(batch @ known.T).topk(min(50, len(known))).values for batch in features.split(256)])


@torch.no_grad()
def in_batches(module: nn.Module, x: Tensor) -> Tensor:
    return torch.cat([module(batch) for batch in x.split(256)])


def evaluate(model: RBFModule | LinearHead, data: FashionMNIST, centers_per_class: int) -> dict[str, float]:
    """Accuracy on the seen classes' images, and each score's AUROC for seen against unseen test images."""
    model.cpu().eval()
    known, labels = in_batches(model.backbone, data.images[data.training_rows]), data.labels[data.training_rows]
    ellipsoids = rbf.fit_ellipsoids(known, labels, centers_per_class) if centers_per_class else None
    head = ellipsoids if ellipsoids and isinstance(model, RBFModule) else model.network

    held_out = in_batches(nn.Sequential(model.backbone, head), data.images[data.validation_rows])
    features, is_seen = in_batches(model.backbone, data.test_images), data.test_labels < data.n_seen
    logits = in_batches(head, features)
    results = {
        "validation accuracy": (held_out.argmax(1) == data.labels[data.validation_rows]).double().mean().item(),
        "test accuracy": (logits.argmax(1) == data.test_labels)[is_seen].double().mean().item(),
    }
    if not data.unseen:
        return results
    cosines = nearest_cosines(features, known)
    familiarity = {
        "max softmax": logits.double().softmax(1).amax(1),
        "max logit": logits.amax(1),
        "Mahalanobis": -mahalanobis(features, known, labels),
        "1st neighbour": cosines[:, 0],
        "50th neighbour": cosines[:, -1],
    }
    if isinstance(head, rbf.RBFNetwork):
        familiarity["max activation"] = in_batches(head.layer, features).amax(1)
    elif ellipsoids:
        familiarity["ellipsoids"] = in_batches(ellipsoids.layer, features).amax(1)
    return results | {f"AUROC, {name}": roc_auc_score(is_seen, score) for name, score in familiarity.items()}


class FashionCLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--linear_learning_rate", type=float, default=0.01, help="The linear model's peak rate.")
        parser.add_argument("--on_sphere", type=bool, default=False, help="Give the RBF head features of one length.")
        parser.add_argument("--centers_per_class", type=int, default=0, help="Ellipsoids to fit, or 0 for none.")
        parser.link_arguments("seed_everything", "data.seed")
        parser.link_arguments("model.in_features", "model.backbone.init_args.out_features")
        parser.link_arguments("data.n_seen", "model.out_features", apply_on="instantiate")


def main() -> None:
    cli = FashionCLI(
        RBFModule,
        FashionMNIST,
        run=False,
        seed_everything_default=0,
        save_config_callback=None,
        auto_configure_optimizers=False,
        load_from_checkpoint_support=False,
        parser_kwargs={"description": __doc__.partition("\n")[0]},
    )
    data, backbone = cli.datamodule, copy.deepcopy(cli.model.backbone)
    linear = LinearHead(backbone, cli.config["model.in_features"], data.n_seen, cli.config["linear_learning_rate"])
    if cli.config["on_sphere"]:
        cli.model.backbone = nn.Sequential(cli.model.backbone, OnSphere())
    print(f"Unseen classes: {data.unseen}")
    for head, model in (("rbf", cli.model), ("linear", linear)):
        cli.instantiate_trainer().fit(model, data)
        for name, value in evaluate(model, data, cli.config["centers_per_class"]).items():
            print(f"{head:8}{name:24}{value:.4f}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (rbf.InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
