"""Signs that a table is unlike the one that a model was fitted to, counted over all its parts."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from torch import Tensor

from rbf_torch.errors import warn
from rbf_torch.tables.cells import Conventions
from rbf_torch.tables.columns._features import DateColumn, Feature, NumberColumn, TextColumn, n_gaps, spans
from rbf_torch.tables.columns._outliers import OUTLANDISH, are_beyond, wild_cells

_MANY = 0.15  # of the rows
_ROWS_TO_JUDGE_UNITS = 4_096
_UNKNOWN_SHARE_OF_GAPS = 0.3  # for a model that does not remember its own


class DriftMonitor:
    def __init__(self, features: Sequence[Feature], remembered: Conventions) -> None:
        self._features, self._usual_gaps = features, remembered.gaps
        self._gaps, self._n_wild, self._first_wild = Counter[str](), 0, ""
        self._unseen, self._examples = Counter[str](), dict[str, str]()
        self._n_rows = self._n_outside = self._n_far_outside = 0
        self._sample, self._stride = list[pd.DataFrame](), 1

    def add(self, frame: pd.DataFrame, x: Tensor, novelty: Tensor | None) -> None:
        """Take note of some rows, their inputs and their novelty."""
        for feature, span in zip(self._features, spans(self._features), strict=True):
            self._gaps[feature.name] += n_gaps(feature, frame[feature.name])
            if isinstance(feature, NumberColumn | DateColumn):
                self._note_wild(feature, frame[feature.name], x[:, span.start].numpy())
            elif isinstance(feature, TextColumn) and not feature.has_others:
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
        self._warn_of_gaps()
        for name, count in self._unseen.items():
            warn(
                f"Column {name!r} has a value that the model never saw, such as {self._examples[name].strip()[:40]!r}, "
                f"in {count:,} row(s). It counts as none of the known categories."
            )
        many = _MANY * self._n_rows
        are_outside = self._n_outside > many + 2 or self._n_far_outside > many
        rescaled = self._rescaled()
        if are_outside:
            warn(
                f"{self._n_outside:,} of {self._n_rows:,} rows lie outside the training rows (novelty above 1), where "
                f"predictions cannot be trusted. {rescaled or 'Check the units of the columns.'}"
            )
        elif rescaled:
            warn(f"Taken together, these rows lie outside the training rows, whatever their novelty. {rescaled}")
        if 0 < self._n_wild <= (max(many, 1) if are_outside or rescaled else np.inf):  # more are a change of units
            more = f", as are {self._n_wild - 1:,} more cell(s)" * (self._n_wild > 1)
            warn(
                f"{self._first_wild}, far outside the training rows{more}. Such a row's prediction cannot be trusted. "
                "Correct the cell, or make it a gap with --missing."
            )

    def _note_wild(self, feature: NumberColumn | DateColumn, column: pd.Series, scaled: np.ndarray) -> None:
        are_wild = np.abs(scaled) > OUTLANDISH
        if (limits := (feature.low, feature.high)) != (None, None):  # which hide from novelty how far a value lies
            are_wild |= are_beyond(feature.values(column), limits)
        if are_wild.any() and not self._n_wild:
            self._first_wild = wild_cells(column, np.arange(len(column)) == are_wild.argmax())
        self._n_wild += int(are_wild.sum())

    def _warn_of_gaps(self) -> None:
        """Of any in a column that had none, and of more than chance explains in the others."""
        for feature in self._features:
            name, count, n_rows = feature.name, self._gaps[feature.name], self._n_rows
            share = _UNKNOWN_SHARE_OF_GAPS if self._usual_gaps is None else self._usual_gaps.get(name, 0)
            is_empty = count == n_rows and share**n_rows < 0.01
            most = share and share * n_rows + 4 * (share * (1 - share) * n_rows) ** 0.5 + max(n_rows / 20, 2)
            is_unusual = is_empty or (self._usual_gaps is not None and count > most)
            if not is_unusual or self._unseen[name] == count:  # which has its own warning
                continue
            saw = "" if self._usual_gaps is None else f", and was in {f'{share:.1%}' if share else 'none'} at training"
            fate = "training's median" if isinstance(feature, NumberColumn | DateColumn) else "no value"
            warn(
                f"Column {name!r} is empty in {count:,} of {n_rows:,} row(s){saw}. "
                f"They are predicted with {fate} there, so check the column."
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
