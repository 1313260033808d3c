"""Solve Poisson's equation Δu = f on the unit square with an RBF network, and compare with the exact solution.

python examples/poisson.py

Δu is linear in β, so least squares finds β from the units' Laplacians inside and their values on the boundary.
Adam then moves the centres and widths, through those second derivatives, and β is solved again at each step.
"""

import argparse
import math

import torch
from torch import Tensor
from torch.func import jacfwd, vmap

import rbf_torch as rbf

PEAK, SHARPNESS = (0.7, 0.3), 100.0
BOUNDARY_WEIGHT = 100.0  # f is about this much larger than u
ALPHA = 1e-6  # keeps β small, as neighbouring units are nearly the same function


def wave_and_peak(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    r2 = (points - points.new_tensor(PEAK)).square().sum(1)
    return (math.pi * points).sin().prod(1), torch.exp(-SHARPNESS * r2), r2


def exact(points: Tensor) -> Tensor:
    """u = sin πx · sin πy + exp(−100 r²), where r is the distance to the peak. The solver sees it on the boundary."""
    wave, peak, _ = wave_and_peak(points)
    return wave + peak


def source(points: Tensor) -> Tensor:
    """f = Δu, worked out on paper."""
    wave, peak, r2 = wave_and_peak(points)
    return -2 * math.pi**2 * wave + 4 * SHARPNESS * (SHARPNESS * r2 - 1) * peak


def grid(side: int) -> Tensor:
    ticks = torch.linspace(0, 1, side, dtype=torch.float64)
    return torch.cartesian_prod(ticks, ticks)


def solve_head(network: rbf.RBFNetwork, inside: Tensor, boundary: Tensor) -> Tensor:
    """Set β, and return the loss. At the best β its gradient needs no path through the solve."""
    hessians = vmap(jacfwd(jacfwd(network.layer)))(inside)  # (N, M, 2, 2)
    laplacians = hessians.diagonal(dim1=2, dim2=3).sum(2)
    penalty = math.sqrt(ALPHA) * torch.eye(network.layer.n_centers, dtype=torch.float64)
    left = torch.cat([laplacians, BOUNDARY_WEIGHT * network.layer(boundary), penalty])
    right = torch.cat([source(inside), BOUNDARY_WEIGHT * exact(boundary), penalty.new_zeros(len(penalty))])[:, None]
    with torch.no_grad():
        network.beta.copy_(torch.linalg.lstsq(left, right, driver="gels").solution)
    return (left @ network.beta.detach() - right).square().mean()


def report(name: str, network: rbf.RBFNetwork) -> None:
    points = grid(200)
    errors = network.predict(points)[:, 0] - exact(points)
    print(f"{name:16}largest error {errors.abs().max():.1e}, relative L2 {errors.norm() / exact(points).norm():.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--centers", type=int, default=10, help="centres along each side")
    parser.add_argument("--points", type=int, default=32, help="collocation points along each side")
    parser.add_argument("--steps", type=int, default=300, help="steps of Adam")
    arguments = parser.parse_args()

    points = grid(arguments.points)
    on_boundary = ((points == 0) | (points == 1)).any(1)
    inside, boundary = points[~on_boundary], points[on_boundary]
    layer = rbf.RBFLayer.from_centers(grid(arguments.centers), gamma=arguments.centers**2 / 5, widths="center")
    network = rbf.RBFNetwork(layer, 1, bias=False)

    loss = solve_head(network, inside, boundary)
    report("fixed centres", network)
    optimizer = torch.optim.Adam([{"params": layer.mu, "lr": 0.003}, {"params": layer.log_gamma, "lr": 0.03}])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.steps)
    for _ in range(arguments.steps):
        optimizer.zero_grad()
        loss.log().backward()  # the loss falls by orders of magnitude
        optimizer.step()
        schedule.step()
        loss = solve_head(network, inside, boundary)
    report("learned centres", network)


if __name__ == "__main__":
    main()
