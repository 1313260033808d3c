"""A closed-form RBF head on a frozen pretrained backbone, beside a linear probe.

pip install transformers
python examples/frozen_backbone.py FOLDER

FOLDER holds Fashion-MNIST's four gzipped idx files. The backbone is downloaded from Hugging Face, and sees each
image once. Both heads are then fitted to the same features, and choose their settings on the training images.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from fashion_mnist import read_idx
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.model_selection import GridSearchCV
from torch import Tensor, nn

import rbf_torch as rbf

IMAGENET_MEAN, IMAGENET_STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]

Classifier = Callable[[Tensor], Tensor]  # from features to class numbers


def pretrained(name: str) -> Callable[[Tensor], Tensor]:
    try:
        from transformers import AutoModel
    except ImportError:
        raise rbf.InputError("This example loads its backbone with transformers. pip install transformers") from None
    model = AutoModel.from_pretrained(name).eval()
    return lambda images: model(pixel_values=images).pooler_output.flatten(1)


@torch.no_grad()
def features_of(backbone: Callable[[Tensor], Tensor], images: Tensor, size: int) -> Tensor:
    """(N, d), for grey images (N, H, W) of bytes."""
    batches = (nn.functional.interpolate(batch[:, None] / 255, size, mode="bilinear") for batch in images.split(64))
    return torch.cat([backbone((batch - IMAGENET_MEAN) / IMAGENET_STD) for batch in batches])


def rbf_head(features: Tensor, labels: Tensor, n_centers: int) -> Classifier:
    layer = rbf.RBFLayer(features.shape[1], n_centers).initialize(features, labels=labels)
    network = rbf.RBFNetwork(layer, int(labels.max()) + 1)
    rbf.fit_ridge(network, features, labels)
    return lambda x: network.predict(x).argmax(1)


def linear_probe(probe: GridSearchCV | RidgeClassifierCV, features: Tensor, labels: Tensor) -> Classifier:
    probe.fit(features.numpy(), labels.numpy())
    return lambda x: torch.from_numpy(probe.predict(x.numpy()))


def compare(features: Tensor, labels: Tensor, test_features: Tensor, test_labels: Tensor, n_centers: int) -> None:
    mean, scale = features.mean(0), features.var(0).mean().sqrt()
    features, test_features = (features - mean) / scale, (test_features - mean) / scale
    logistic = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.001, 0.01, 0.1, 1.0]}, cv=3)
    ridge = RidgeClassifierCV(alphas=torch.logspace(-1, 5, 13).tolist())
    heads = {
        "RBF head": lambda: rbf_head(features, labels, n_centers),
        "linear probe, logistic": lambda: linear_probe(logistic, features, labels),
        "linear probe, ridge": lambda: linear_probe(ridge, features, labels),
    }
    for name, fit in heads.items():
        start = time.process_time()
        classify, seconds = fit(), time.process_time() - start
        accuracy = (classify(test_features) == test_labels).double().mean()
        print(f"{name:24}accuracy {accuracy:.4f}, fitted in {seconds:.1f} CPU seconds", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbone", default="facebook/dinov2-small", help="a name on Hugging Face, or a folder")
    parser.add_argument("--size", type=int, default=56, help="the side that images are scaled to")
    parser.add_argument("--train", type=int, default=10_000, help="how many training images to use")
    parser.add_argument("--test", type=int, default=5_000, help="how many test images to use")
    parser.add_argument("--centers", type=int, default=2_000)
    options = parser.parse_args()
    torch.manual_seed(0)
    backbone = pretrained(options.backbone)

    def read(part: str, count: int) -> tuple[Tensor, Tensor]:
        images = read_idx(options.folder / f"{part}-images-idx3-ubyte.gz")[:count]
        labels = read_idx(options.folder / f"{part}-labels-idx1-ubyte.gz")[:count]
        return features_of(backbone, images, options.size), labels.long()

    start = time.process_time()
    training, test = read("train", options.train), read("t10k", options.test)
    print(f"The backbone took {time.process_time() - start:.0f} CPU seconds.", flush=True)
    compare(*training, *test, options.centers)


if __name__ == "__main__":
    try:
        main()
    except (rbf.InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
