"""A network together with the encoding of the table that it was fitted to."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from rbf_torch.errors import InputError, warn
from rbf_torch.fitting import Calibration
from rbf_torch.nn import ColumnWarp, RBFNetwork
from rbf_torch.tables import _file
from rbf_torch.tables._features import Feature, NumberColumn, as_read, encode, require_columns
from rbf_torch.tables._prepare import PreparedTable
from rbf_torch.tables._read import numbered, read_table
from rbf_torch.tables._target import Classes, Target


@dataclass(frozen=True)
class TableModel:
    """What `rbf-torch fit` saves. It predicts from a table's own columns, in the target's own units."""

    network: RBFNetwork
    features: list[Feature]
    target: Target
    numbered_columns: int | None = None  # how many columns the table had, if it had no header
    warp: ColumnWarp | None = None  # between the encoded columns and the network
    calibration: Calibration | None = None  # of a classifier

    @classmethod
    def for_table(
        cls,
        table: PreparedTable,
        network: RBFNetwork,
        warp: ColumnWarp | None = None,
        calibration: Calibration | None = None,
    ) -> "TableModel":
        return cls(network, table.features, table.target, table.numbered_columns, warp, calibration)

    @classmethod
    def load(cls, path: str | Path) -> "TableModel":
        """Open a model file, on the CPU. The file holds no code, and none is run."""
        return cls(*_file.load(Path(path)))

    def save(self, path: str | Path) -> None:
        """Write a model file. If that fails, a file that was there before is left as it was."""
        _file.save(
            Path(path), (self.network, self.features, self.target, self.numbered_columns, self.warp, self.calibration)
        )

    def predict(self, frame: pd.DataFrame) -> pd.Series:
        """A value or a label for each row, under the frame's index. Columns are matched by name."""
        predictions = self.target.decode(self._outputs(as_read(frame)))
        return pd.Series(predictions, index=frame.index, name="prediction")

    def predict_proba(self, frame: pd.DataFrame) -> pd.DataFrame:
        """For each row, the probability of each class, in columns named by the labels as they were typed."""
        if not isinstance(self.target, Classes):
            raise InputError(f"Probabilities are for classes, and this model predicts values of {self.target.name!r}.")
        if self.calibration is None:
            warn("This model had no validation rows, so its probabilities are not calibrated. Fit it again with some.")
        probabilities = (self.calibration or Calibration())(torch.from_numpy(self._outputs(as_read(frame))))
        return pd.DataFrame(probabilities.numpy(), index=frame.index, columns=self.target.labels)

    def evaluate(self, frame: pd.DataFrame) -> dict[str, float | None]:
        """`rows` that have a target, and `accuracy`, or `rmse` and `r2` (None if the target is constant)."""
        frame, name = as_read(frame), self.target.name
        require_columns(frame, [*(feature.name for feature in self.features), name])
        rows = frame[self.target.is_known(frame[name])]
        if len(rows) == 0:
            raise InputError(f"No row has a value in column {name!r} to score against. Fill it, or use predict.")
        if len(rows) < len(frame):
            warn(f"Skipped {len(frame) - len(rows):,} row(s) with no value in column {name!r}.")
        return {"rows": len(rows), **self.target.scores(rows[name], self._outputs(rows))}

    def read(self, path: str | Path) -> pd.DataFrame:
        """Read a file as the model's own table was read."""
        names = [column.name for column in (*self.features, self.target)]
        as_text = [
            self.target.name,
            *(feature.name for feature in self.features if not isinstance(feature, NumberColumn)),
        ]
        if self.numbered_columns is None:
            return read_table(path, names, as_text=as_text)

        # Which position holds text is known only once it is clear whether the target is there.
        all_names = numbered(self.numbered_columns)
        frame = read_table(path, names, as_text=all_names, header=False)
        if frame.shape[1] == len(all_names) - 1:
            return frame.set_axis([name for name in all_names if name != self.target.name], axis=1)
        if frame.shape[1] != len(all_names):
            raise InputError(
                f"{path} has {frame.shape[1]} columns. The model was fitted with --no-header, so give it the same "
                f"{len(all_names)} columns in the same order, or all but the target."
            )
        return frame

    def _outputs(self, frame: pd.DataFrame) -> np.ndarray:
        x = encode(self.features, frame)
        return self.network.predict(x if self.warp is None else self.warp.transform(x)).double().numpy()
