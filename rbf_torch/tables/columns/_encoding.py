"""A model's table: its columns, how they were written, and the reading of new rows in those terms."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from torch import Tensor

from rbf_torch.errors import InputError
from rbf_torch.tables.cells import Conventions, Notation, Reading, matched, numbered, required, required_by_model
from rbf_torch.tables.columns._features import Feature, NumberColumn, spans
from rbf_torch.tables.columns._schema import conformed
from rbf_torch.tables.columns._target import Target
from rbf_torch.tables.read import Progress, Shards, no_rows, one_at_a_time, rows_in_a_part


@dataclass(frozen=True)
class Encoding:
    features: list[Feature]
    target: Target
    numbered_columns: int | None  # how many columns the table had, if it had no header
    conventions: Conventions
    other_targets: Sequence[Target] = ()  # of the same file's other models

    @property
    def _targets(self) -> list[Target]:
        return [self.target, *self.other_targets]

    def require_columns(self, names: Collection[str], *, with_target: bool = False) -> dict[str, str]:
        """Each needed column's spelling among the names."""
        needed = [column.name for column in (*self.features, *[self.target] * with_target)]
        return required_by_model(needed, names, self.target.name)

    def decoded(self, x: Tensor) -> pd.DataFrame:
        """The rows whose inputs are nearest to x (N, d)."""
        columns = zip(self.features, spans(self.features), strict=True)
        return pd.DataFrame({feature.name: feature.decode(x[:, span].numpy()) for feature, span in columns})

    def read_parts(
        self, path: str | Path, keep: Collection[str], reading: Reading, progress: Progress | None
    ) -> Iterator[pd.DataFrame]:
        shards, names = self._opened(path, reading)
        self.require_columns(names)
        required(keep, names)
        width = sum(getattr(feature, "width", 1) for feature in self.features) + self.target.width
        return self._parts(shards, names, keep, rows_in_a_part(max(width, len(names))), progress)

    @one_at_a_time()
    def read(self, path: str | Path, reading: Reading) -> pd.DataFrame:
        """Numbers and dates are converted now, while a fault's line and the file's separator are known."""
        frame = pd.concat(self._parts(*self._opened(path, reading), (), None, None))
        notation = Notation(reading, self.conventions)

        def convert(columns: list[Feature] | list[Target]) -> None:
            spelled = matched([column.name for column in columns], frame.columns)
            present = [column for column in columns if column.name in spelled]
            for name, column in conformed(frame, present, notation).items():
                frame[spelled[name]] = column

        convert(self.features)
        with contextlib.suppress(InputError):  # only `evaluate` needs the target, and it names the fault itself
            convert(self._targets)
        return frame.reset_index(drop=True)

    def _opened(self, path: str | Path, reading: Reading) -> tuple[Shards, list[str]]:
        """The table, and the names that the model has for its columns."""
        if self.numbered_columns is None:
            names = [column.name for column in (*self.features, *self._targets)]
            shards = Shards(path, names, reading, remembered=self.conventions)
            shards.columns = shards.common  # only the model's must be in every file
            return shards, shards.columns
        shards, names = Shards(path, None, reading, remembered=self.conventions), numbered(self.numbered_columns)
        if len(shards.columns) == len(names) - len(self._targets):
            return shards, [name for name in names if name not in {target.name for target in self._targets}]
        if len(shards.columns) != len(names):
            raise InputError(
                f"{shards.name} has {len(shards.columns)} columns. The model was fitted with --no-header, so give it "
                f"the same {len(names)} columns in the same order, or all but the target."
            )
        return shards, names

    def _parts(
        self, shards: Shards, names: list[str], keep: Collection[str], n_rows: int | None, progress: Progress | None
    ) -> Iterator[pd.DataFrame]:
        texts = [column.name for column in (*self.features, *self._targets) if not isinstance(column, NumberColumn)]
        typed = {*matched(texts, names).values(), *matched(keep, names).values()}
        as_text = [column for column, name in zip(shards.columns, names, strict=True) if name in typed]
        is_empty = True
        for part in shards.parts(as_text, n_rows, progress):
            is_empty = False
            yield part.set_axis(names, axis=1)
        if is_empty:
            raise no_rows(shards.name)
