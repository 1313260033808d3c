"""A table as a Lightning data module."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rbf_torch.errors import InputError
from rbf_torch.fitting import Intervals, calibrate
from rbf_torch.tables._model import TableModel
from rbf_torch.tables._prepare import open_table
from rbf_torch.training import RBFModule, TensorDataModule


class TableDataModule(TensorDataModule):
    """Reads and encodes a table as `rbf-torch fit` does. A target of values is standardised.

    Args:
        table: The path of a CSV file.
        target: The column to predict.
        dataset: In place of a table: breast_cancer, diabetes, digits or iris.
        task: "regression" or "classification". None infers it from the target.
        drop: Columns to leave out.
        header: False names the columns 1, 2, 3 and so on.
        batch_size: Rows in a batch, on each device.
        validation_share: The share of the rows that is held out at random.
        seed: Fixes the split and the shuffles.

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
    ) -> None:
        # YAML reads a name such as 2015 as a number.
        names = [drop] if isinstance(drop, str) else [str(name) for name in drop]
        target = None if target is None else str(target)
        self.table = open_table(table, target, dataset=dataset, task=task, drop=names, header=header)
        super().__init__(
            self.table.x, self.table.y, batch_size=batch_size, validation_share=validation_share, seed=seed
        )
        self.in_features, self.out_features = self.table.x.shape[1], self.table.target.width
        self.task = self.table.target.kind

    def state_dict(self) -> dict[str, Any]:
        columns = [*self.table.features, self.table.target]
        return {
            "columns": [
                [column.name, *getattr(column, "categories", getattr(column, "labels", []))] for column in columns
            ]
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict != self.state_dict():
            raise InputError(
                "The checkpoint was trained on other columns, categories or classes, or in another order. "
                "Resume with its own table, or start anew."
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
