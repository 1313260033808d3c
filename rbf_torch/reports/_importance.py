"""How much worse a model does when a column takes the values of other rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch

from rbf_torch.reports._examples import Examples
from rbf_torch.reports._predictions import Measure, Predictions
from rbf_torch.tables import TableModel, spans

_CELLS_TO_SHUFFLE, _ROWS = 60_000, (100, 5_000)
_MOST_COLUMNS_FOR_MANY_REPEATS = 200


@dataclass(frozen=True)
class Importance:
    table: pd.DataFrame  # the "importance" of each column and its "std" over the repeats, the largest first
    measure: Measure
    score: float  # with nothing shuffled
    n_rows: int
    repeats: int

    @classmethod
    def of(cls, model: TableModel, examples: Examples, measure: Measure, repeats: int, seed: int = 0) -> Self:
        random = np.random.default_rng(seed % 2**64)
        orders = [torch.from_numpy(random.permutation(len(examples))) for _ in range(repeats)]
        score, shuffled = Predictions.of(model, examples).score(measure), replace(examples, x=examples.x.clone())
        scores = np.empty((len(model.features), repeats))
        for column, span in enumerate(spans(model.features)):  # all the inputs of a category or a date move together
            for repeat, order in enumerate(orders):
                shuffled.x[:, span] = examples.x[order, span]
                scores[column, repeat] = Predictions.of(model, shuffled).score(measure)
            shuffled.x[:, span] = examples.x[:, span]
        changes, unit = measure.sign * (scores - score) + 0.0, abs(score) or 1.0  # or squares might overflow
        table = pd.DataFrame(
            {"importance": changes.mean(1), "std": unit * (changes / unit).std(1)},
            pd.Index([feature.name for feature in model.features], name="column"),
        )
        return cls(
            table.sort_values("importance", ascending=False, kind="stable"), measure, score, len(examples), repeats
        )

    @classmethod
    def of_sample(cls, model: TableModel, examples: Examples, measure: Measure) -> Self:
        """With about the same work for any table."""
        n_columns = len(model.features)
        sample = examples.sample(int(np.clip(_CELLS_TO_SHUFFLE // n_columns, *_ROWS)))
        return cls.of(model, sample, measure, 5 if n_columns <= _MOST_COLUMNS_FOR_MANY_REPEATS else 2)
