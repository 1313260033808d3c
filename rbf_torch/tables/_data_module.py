"""A table as a Lightning data module."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from rbf_torch.errors import InputError
from rbf_torch.fitting import Intervals, calibrate
from rbf_torch.tables._model import TableModel
from rbf_torch.tables._prepare import open_table
from rbf_torch.tables._reading import Reading
from rbf_torch.tables._shards import Shards
from rbf_torch.training import RBFModule, TensorDataModule


class TableDataModule(TensorDataModule):
    """Reads and encodes a table as `rbf-torch fit` does. A target of values is standardised.

    Args:
        table: The path of a file, or of a folder of files. It is read whole.
        target: The column to predict.
        dataset: In place of a table: breast_cancer, diabetes, digits or iris.
        task: "regression" or "classification". None infers it from the target.
        drop: Columns to leave out.
        header: False names the columns 1, 2, 3 and so on.
        batch_size: Rows in a batch, on each device.
        validation_share: The share of the rows that is held out at random.
        seed: Fixes the split and the shuffles.
        encoding, sheet, decimal, date_order, missing, types: As `Reading` takes them.
        checkpoint: One that will be resumed. If it is from before tables had dates and identifiers, the table
            is read as it was then.

    Attributes:
        in_features, out_features, task: What an `RBFModule` for this table needs.
    """

    def __init__(
        self,
        table: str | None = None,
        target: str | int | None = None,
        *,
        dataset: str | None = None,
        task: str | None = None,
        drop: Sequence[str | int] = (),
        header: bool = True,
        batch_size: int = 256,
        validation_share: float = 0.1,
        seed: int = 0,
        encoding: str | None = None,
        sheet: str | int | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        missing: Sequence[str | int | float] | str | int | float = (),
        types: Mapping[str | int, str] | None = None,
        checkpoint: str | None = None,
    ) -> None:
        # YAML reads a name such as 2015 as a number.
        names = [drop] if isinstance(drop, str) else [str(name) for name in drop]
        target = None if target is None else str(target)
        reading = Reading(
            encoding=encoding,
            sheet=None if sheet is None else str(sheet),
            decimal=decimal,
            date_order=date_order,
            missing=missing,  # type: ignore[arg-type]
            types={str(name): kind for name, kind in (types or {}).items()},
        )
        if checkpoint and table and target and (earlier := _types_of_format_1(checkpoint)):
            columns = Shards(table, [target] if header else None, reading).columns
            if earlier.keys() <= set(columns):
                names, reading = [name for name in columns if name not in earlier], replace(reading, types=earlier)
        self.table = open_table(table, target, dataset=dataset, task=task, drop=names, header=header, reading=reading)
        super().__init__(
            self.table.x, self.table.y, batch_size=batch_size, validation_share=validation_share, seed=seed
        )
        self.in_features, self.out_features = self.table.x.shape[1], self.table.target.width
        self.task = self.table.target.kind

    def state_dict(self) -> dict[str, Any]:
        columns = [*self.table.features, self.table.target]
        return {
            "format": 2,
            "columns": [
                [column.name, *getattr(column, "categories", getattr(column, "labels", []))] for column in columns
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (state_dict or {}).get("columns") != self.state_dict()["columns"]:
            raise InputError(
                "The checkpoint was trained on other columns, categories or classes, or in another order. "
                "Resume with its own table, and give its path to the data module as checkpoint=, or start anew."
            )

    def table_model(self, module: RBFModule) -> TableModel:
        """The trained module with this table's encoding. Its `save` writes a file for `rbf-torch predict`."""
        if module.backbone is not None:
            raise InputError("A model file holds no code, so it cannot hold a backbone. Use the checkpoint.")
        model = TableModel.for_table(self.table, module.network, module.warp)
        if not (len(self.validation_rows) and module.initialized):
            return model
        outputs, y = model.outputs(self.table.x[self.validation_rows]), self.table.y[self.validation_rows]
        if self.table.n_classes:
            return replace(model, calibration=calibrate(outputs, y))
        return replace(model, intervals=Intervals.fit(outputs[:, 0] - y))


def _types_of_format_1(checkpoint: str) -> dict[str, str]:
    """The types that read its columns as they were read, or none for a checkpoint of a later format."""
    state = torch.load(checkpoint, map_location="cpu", weights_only=True).get(TableDataModule.__qualname__, {})
    columns = [] if "format" in state else state.get("columns", [])
    return {name: "exact" if categories else "number" for name, *categories in columns}
