"""The plain formulas in float64, which share no code with the package."""

import numpy as np
import torch


def array(tensor):
    return tensor.detach().cpu().double().numpy()


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def squared_distances(x, mu, gamma=1.0, projection=None):
    difference = x.double()[..., None, :] - mu.double()
    if projection is not None:
        difference = difference @ projection.double().T
    return (gamma * difference**2).sum(-1)


def activations(layer, x):
    z = torch.exp(-squared_distances(x, layer.mu, layer.log_gamma.double().exp(), layer.projection))
    return z / z.sum(-1, keepdim=True) if layer.normalize else z


def ridge(z, y, alpha, weights=None, bias=True):
    """β and b, from least squares on the rows stacked over √λ·I."""
    weights = np.ones(len(z)) if weights is None else weights
    z_mean, y_mean = (bias * np.average(values, 0, weights) for values in (z, y))
    root = np.sqrt(weights)[:, None]
    left = np.vstack([root * (z - z_mean), np.sqrt(alpha) * np.eye(z.shape[1])])
    right = np.vstack([root * (y - y_mean), np.zeros((z.shape[1], y.shape[1]))])
    beta = np.linalg.lstsq(left, right, rcond=1e-10)[0]
    return beta, y_mean - z_mean @ beta


def refitted_predictions(z, y, alpha, weights=None, bias=True):
    """Each row's prediction by a model that was fitted without it."""
    weights = np.ones(len(z)) if weights is None else weights
    predictions = []
    for row in range(len(z)):
        others = np.arange(len(z)) != row
        beta, intercept = ridge(z[others], y[others], alpha, weights[others], bias)
        predictions.append(z[row] @ beta + intercept)
    return np.array(predictions)
