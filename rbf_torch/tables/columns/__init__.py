"""From a frame to tensors: what each column means to a model, and how it is encoded."""

from rbf_torch.tables.columns import _metrics as metrics
from rbf_torch.tables.columns._drift import DriftMonitor
from rbf_torch.tables.columns._encoding import Encoding
from rbf_torch.tables.columns._features import (
    FARTHEST,
    PERIODS,
    DateColumn,
    Feature,
    NumberColumn,
    StringColumn,
    TextColumn,
    encode,
    spans,
)
from rbf_torch.tables.columns._parser import Parsed, Parser
from rbf_torch.tables.columns._prepare import PreparedTable, open_table, prepare
from rbf_torch.tables.columns._roles import Roles, weights_in
from rbf_torch.tables.columns._schema import AS_DIGITS, conformed
from rbf_torch.tables.columns._target import Classes, Target, Values, task_of

__all__ = [
    "AS_DIGITS",
    "FARTHEST",
    "PERIODS",
    "Classes",
    "DateColumn",
    "DriftMonitor",
    "Encoding",
    "Feature",
    "NumberColumn",
    "Parsed",
    "Parser",
    "PreparedTable",
    "Roles",
    "StringColumn",
    "Target",
    "TextColumn",
    "Values",
    "conformed",
    "encode",
    "metrics",
    "open_table",
    "prepare",
    "spans",
    "task_of",
    "weights_in",
]
