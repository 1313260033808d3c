"""The parts of the benchmark that are about where fixed centres go, and how wide they are."""

import argparse

import benchmark_data
import torch
from benchmark_timing import seeded
from sklearn.datasets import load_sample_image

import rbf_torch as rbf


def growing(options: argparse.Namespace) -> None:
    if options.data is None:
        print("growing: skipped, as --data was not given")
        return
    data = benchmark_data.kin40k(options.data)
    x, y, x_test = (torch.from_numpy(part).to(options.device) for part in (data.x, data.y, data.x_test))

    def by_kmeans(n_centers: int) -> rbf.RBFNetwork:
        layer = rbf.RBFLayer(x.shape[1], n_centers, device=x.device).initialize(x, generator=seeded())
        rbf.fit_ridge(network := rbf.RBFNetwork(layer, 1), x, y)
        return network

    start = rbf.RBFNetwork(rbf.RBFLayer(x.shape[1], 1, device=x.device).initialize(x), 1)
    networks = {
        "k-means": by_kmeans(64),
        "grow from 1": rbf.grow(start, x, y, 64, generator=seeded()),
        "prune from 512": rbf.prune(by_kmeans(512), x, y, 64),
    }
    print("kin40k: test RMSE with 64 centres")
    for name, network in networks.items():
        print(f"  {name:<16}{data.score_of(network.predict(x_test).cpu().numpy()):.3f}", flush=True)


def spacing(options: argparse.Namespace) -> None:
    photo = torch.tensor(load_sample_image("china.jpg")[20:404, 100:484] / 255, dtype=torch.float32)
    y = torch.nn.functional.avg_pool2d(photo.movedim(2, 0), 4).flatten(1).mT.to(options.device)
    x = torch.cartesian_prod(*[torch.linspace(-1, 1, 96)] * 2).to(options.device)
    print("A photograph of 96 × 96 pixels, from 1,024 centres on a grid: PSNR")
    for name, gamma in {"variance": None, "spacing": "spacing"}.items():
        layer = rbf.RBFLayer(2, 1024, device=x.device).initialize(x, centers="grid", gamma=gamma)
        rbf.fit_ridge(network := rbf.RBFNetwork(layer, 3), x, y, cv="gcv")
        print(f"  {name:<16}{-10 * (network.predict(x) - y).square().mean().log10():.1f} dB", flush=True)
