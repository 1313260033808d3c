"""Tables made up for the tests."""

import numpy as np
import pandas as pd


def houses(n_rows, seed):
    """Noise of 1,000 in a price that depends on a number, a category and a column with gaps."""
    random = np.random.default_rng(seed)
    area, age, town = random.uniform(0, 300, n_rows), random.normal(size=n_rows), random.choice(["A", "B"], n_rows)
    price = 1e5 + 2e4 * np.sin(area / 50) + 1e4 * (town == "B") + 1e3 * random.normal(size=n_rows)
    return pd.DataFrame({"area": area, "age": np.where(age > 1, np.nan, age), "town": town, "price": price})
