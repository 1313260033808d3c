"""Tables: reading them, encoding their columns, and the model that predicts from them."""

from rbf_torch.tables._datasets import bundled_table
from rbf_torch.tables._features import NumberColumn, TextColumn
from rbf_torch.tables._model import TableModel
from rbf_torch.tables._prepare import PreparedTable, prepare
from rbf_torch.tables._read import read_table
from rbf_torch.tables._target import Classes, Values
from rbf_torch.tables._write import predictions_as_csv, replace_file

__all__ = [
    "Classes",
    "NumberColumn",
    "PreparedTable",
    "TableModel",
    "TextColumn",
    "Values",
    "bundled_table",
    "predictions_as_csv",
    "prepare",
    "read_table",
    "replace_file",
]
