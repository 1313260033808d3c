"""From new rows to what a table's model says of them: predictions, the columns beside those, and scores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbf_torch.errors import InputError, warn
from rbf_torch.fitting import largest_contributions
from rbf_torch.nn import Model
from rbf_torch.tables.cells import (
    Frame,
    Notation,
    Reading,
    Records,
    Summaries,
    as_frame,
    as_pandas,
    as_read,
    is_frame,
    required,
    required_by_model,
)
from rbf_torch.tables.columns import Classes, DriftMonitor, Parsed, Parser, Target, Values, conformed

NewRows: TypeAlias = Frame | Records

_CENTERS_IN_AN_EXPLANATION = 3


@dataclass(frozen=True)
class Extras:
    """The columns that are wanted beside the prediction."""

    probabilities: bool = False
    interval: float | None = None
    explain: bool = False


@dataclass(frozen=True)
class Predictor:
    """The work behind `TableModel`'s methods. A call changes nothing that another can see."""

    model: Model
    parser: Parser
    target: Target

    def with_threshold(self, threshold: float) -> "Predictor":
        if not isinstance(self.target, Classes):
            raise InputError(f"A threshold is for classes, and this model predicts values of {self.target.name!r}.")
        return replace(self, target=self.target.with_threshold(threshold))

    def predictions(self, rows: NewRows) -> pd.Series:
        x, _ = self._inputs(rows)
        return pd.Series(self.decoded(self._outputs(x)), _index(rows, len(x)), name="prediction", copy=False)

    def probabilities(self, rows: NewRows) -> pd.DataFrame:
        labels, (x, _) = self._labels(), self._inputs(rows)
        return pd.DataFrame(self.model.probabilities(x).numpy(), _index(rows, len(x)), labels)

    def table(self, rows: NewRows, extras: Extras) -> pd.DataFrame:
        labels = self._checked(extras)
        x, novelty = self._inputs(rows)
        return pd.DataFrame(self._columns(x, novelty, labels, extras), _index(rows, len(x)))

    def tables(
        self, parts: Iterable[NewRows], extras: Extras, keep: Sequence[str], reading: Reading
    ) -> Iterator[pd.DataFrame]:
        labels = self._checked(extras)
        drift, notation = DriftMonitor(self.parser), Notation(reading, self.parser.conventions)
        for rows in parts:
            frame = self._frame(rows)
            kept = {name: frame[name].array for name in required(keep, frame.columns).values()}
            columns = self._columns(*self._noted(self._parsed(frame, notation), drift), labels, extras)
            if taken := kept.keys() & columns.keys():
                raise InputError(f"The output has its own column {min(taken)!r}. Rename the one that you --keep.")
            yield pd.DataFrame(kept | columns, _index(rows, len(frame)))
        drift.warn()

    def scores(self, parts: Iterable[NewRows], reading: Reading) -> dict[str, Any]:
        drift, notation = DriftMonitor(self.parser), Notation(reading, self.parser.conventions)
        scores, name = self.target.scorer(), self.target.name
        names, summaries = [*self.parser.names, name], Summaries(name, reading)
        for frame in (as_read(as_frame(rows, names)) for rows in parts):
            spelled = required_by_model(names, frame.columns, name)[name]
            frame = summaries.removed_from(frame)
            is_known = scores.are_known(notation.blanked(frame[[spelled]])[spelled])
            rows = conformed(frame[is_known], [*self.parser.features, self.target], notation)
            if len(rows):
                x, _ = self._noted(self.parser.converted(rows), drift)
                scores.add(rows[name], self._scores(self._outputs(x)))
        summaries.warn()
        result = scores.result()
        drift.warn()
        return result

    def decoded(self, outputs: Tensor) -> np.ndarray:
        """Values or labels. Calibration keeps the order of the classes, so only a threshold needs it."""
        return self.target.decode(self._scores(outputs) if getattr(self.target, "offsets", ()) else outputs.numpy())

    def _inputs(self, rows: NewRows) -> tuple[Tensor, Tensor | None]:
        """Of a whole table, with its warnings: the encoded columns, and each row's novelty."""
        rows = as_pandas(rows) if not isinstance(rows, pd.DataFrame | dict) and is_frame(rows) else rows
        parsed, drift = self.parser.plain(rows), DriftMonitor(self.parser)
        if parsed is None:
            parsed = self._parsed(self._frame(rows), Notation(remembered=self.parser.conventions))
        inputs = self._noted(parsed, drift)
        drift.warn()
        return inputs

    def _frame(self, rows: NewRows) -> pd.DataFrame:
        frame = as_read(as_frame(rows, self.parser.names))
        required_by_model(self.parser.names, frame.columns, self.target.name)
        return frame

    def _parsed(self, frame: pd.DataFrame, notation: Notation) -> Parsed:
        return self.parser.converted(conformed(frame, self.parser.features, notation))

    def _noted(self, rows: Parsed, drift: DriftMonitor) -> tuple[Tensor, Tensor | None]:
        novelty = None if self.model.novelty is None else self.model.novelty(rows.x)
        drift.add(rows, novelty)
        return rows.x, novelty

    def _outputs(self, x: Tensor) -> Tensor:
        return self.model.predict(x).double()

    def _scores(self, outputs: Tensor) -> np.ndarray:
        """What the target decodes: a classifier's logits, or the outputs themselves."""
        return (self.model.logits_of(outputs) if isinstance(self.target, Classes) else outputs).numpy()

    def _checked(self, extras: Extras) -> list[str]:
        """The labels that get a column. A model that cannot give the extras says so before any row is read."""
        labels = self._labels() if extras.probabilities else []
        if extras.interval is not None:
            self.model.half_width(extras.interval)
        return labels

    def _labels(self) -> list[str]:
        if not isinstance(self.target, Classes):
            raise InputError(f"Probabilities are for classes, and this model predicts values of {self.target.name!r}.")
        if self.model.calibration is None:
            warn("This model had no validation rows, so its probabilities are not calibrated. Fit it again with some.")
        return self.target.labels

    def _columns(self, x: Tensor, novelty: Tensor | None, labels: list[str], extras: Extras) -> dict[str, np.ndarray]:
        outputs = self._outputs(x)
        columns = {"prediction": self.decoded(outputs)}
        if extras.probabilities:
            shares = self.model.logits_of(outputs).softmax(-1).numpy()
            columns |= {f"probability_{label}": share for label, share in zip(labels, shares.T, strict=True)}
        if extras.interval is not None and isinstance(self.target, Values):
            lower, upper = self.model.bounds(extras.interval, x, outputs)
            columns |= {"lower": self.target.bounded(lower.numpy()), "upper": self.target.bounded(upper.numpy())}
        if novelty is not None:
            columns["novelty"] = novelty.numpy().round(4)
        return columns | (self._explanation(x, outputs) if extras.explain else {})

    def _explanation(self, x: Tensor, outputs: Tensor) -> dict[str, np.ndarray]:
        target, unit = self.target, 1 if self.target.task.has_link else self.target.unit
        chosen = (
            torch.from_numpy(target.decide(self._scores(outputs))) if isinstance(target, Classes) else outputs.argmax(1)
        )
        network, warped = self.model.network, self.model.warped(x)
        terms, centers = largest_contributions(network, warped, chosen, _CENTERS_IN_AN_EXPLANATION)
        columns = {}
        for place in range(terms.shape[1]):
            columns[f"center_{place + 1}"] = centers[:, place].numpy() + 1
            columns[f"contribution_{place + 1}"] = terms[:, place].numpy() * unit
        return columns


def _index(rows: NewRows, n_rows: int) -> pd.Index:
    return rows.index if isinstance(rows, pd.DataFrame) else pd.RangeIndex(n_rows)
