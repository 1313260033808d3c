"""Tables made up for the tests."""

import numpy as np
import pandas as pd
import torch

import rbf_torch as rbf
from rbf_torch.tables import TableModel, spans


def houses(n_rows, seed):
    """Noise of 1,000 in a price that depends on a number, a category and a column with gaps."""
    random = np.random.default_rng(seed)
    area, age, town = random.uniform(0, 300, n_rows), random.normal(size=n_rows), random.choice(["A", "B"], n_rows)
    price = 1e5 + 2e4 * np.sin(area / 50) + 1e4 * (town == "B") + 1e3 * random.normal(size=n_rows)
    return pd.DataFrame({"area": area, "age": np.where(age > 1, np.nan, age), "town": town, "price": price})


def waves(n_rows=400, seed=0):
    """y = sin 2a + b²/2, with noise of 0.05."""
    random = np.random.default_rng(seed)
    a, b = random.uniform(-2, 2, (2, n_rows))
    return pd.DataFrame({"a": a, "b": b, "y": np.sin(2 * a) + b**2 / 2 + 0.05 * random.normal(size=n_rows)})


def small_model(table):
    """A quick fit of a prepared table, for tests of how tables are read."""
    centers = table.x[torch.linspace(0, len(table.x) - 1, 40).long()]
    network = rbf.RBFNetwork(rbf.RBFLayer.from_centers(centers, gamma=0.7), table.target.width)
    rbf.fit_ridge(network, table.x, table.y, alpha=1e-4)
    return TableModel.for_table(table, network)


def unscaled(table, name):
    """A number's or a date's column, back in its own units."""
    at = [feature.name for feature in table.features].index(name)
    feature, span = table.features[at], spans(table.features)[at]
    return table.x[:, span.start].numpy() * feature.scale + feature.mean
