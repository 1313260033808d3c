"""Signs that a table is unlike the one that a model was fitted to, counted over all its parts."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from torch import Tensor

from rbf_torch.errors import warn
from rbf_torch.tables._features import Feature, NumberColumn, TextColumn, spans

_MANY = 0.15  # of the rows
_ROWS_TO_JUDGE_UNITS = 4_096


class Doubts:
    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self._unseen, self._examples = Counter[str](), dict[str, str]()
        self._n_rows = self._n_outside = self._n_far_outside = 0
        self._sample, self._stride = list[pd.DataFrame](), 1

    def add(self, frame: pd.DataFrame, x: Tensor, novelty: Tensor | None) -> None:
        """Take note of some rows, their inputs and their novelty."""
        for feature, span in zip(self._features, spans(self._features), strict=True):
            if isinstance(feature, TextColumn) and not feature.has_others:
                unseen = frame[feature.name][~x[:, span].numpy().any(1)]
                if len(unseen):
                    self._unseen[feature.name] += len(unseen)
                    self._examples.setdefault(feature.name, "" if pd.isna(unseen.iloc[0]) else str(unseen.iloc[0]))
        self._n_rows += len(frame)
        if novelty is not None:
            self._n_outside += int((novelty > 1).sum())
            self._n_far_outside += int((novelty > 3).sum())
        # Evenly from the whole table, as each part of a sorted one is unlike the rest.
        while self._n_rows > self._stride * _ROWS_TO_JUDGE_UNITS:
            self._sample, self._stride = [part.iloc[::2] for part in self._sample], 2 * self._stride
        self._sample.append(frame.iloc[:: self._stride].copy())

    def warn(self) -> None:
        for name, count in self._unseen.items():
            warn(
                f"Column {name!r} has a value that the model never saw, such as {self._examples[name].strip()[:40]!r}, "
                f"in {count:,} row(s). It counts as none of the known categories.",
                depth=3,
            )
        many = _MANY * self._n_rows
        are_outside = self._n_outside > many + 2 or self._n_far_outside > many
        rescaled = self._rescaled()
        if are_outside:
            warn(
                f"{self._n_outside:,} of {self._n_rows:,} rows lie outside the training rows (novelty above 1), where "
                f"predictions cannot be trusted. {rescaled or 'Check the units of the columns.'}",
                depth=3,
            )
        elif rescaled:
            warn(
                f"Taken together, these rows lie outside the training rows, whatever their novelty. {rescaled}", depth=3
            )

    def _rescaled(self) -> str | None:
        """Smaller units crowd a column near 0, where no single row need look strange."""
        sample = pd.concat(self._sample) if self._sample else None
        factors = {
            feature.name: factor
            for feature in self._features
            if sample is not None and isinstance(feature, NumberColumn)
            if (factor := feature.change_of_units(sample[feature.name]))
        }
        if not factors:
            return None
        name = max(factors, key=lambda name: abs(np.log(factors[name])))
        others = f", and {len(factors) - 1:,} more have changed in size" * (len(factors) > 1)
        times = f"{float(f'{factors[name]:.2g}'):,.10g}"
        return f"Column {name!r} is about {times} times as large as in training{others}. Check the units."
