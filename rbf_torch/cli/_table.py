"""The table that fit and compare work on."""

from argparse import Namespace

from rbf_torch.cli._terminal import listed, note
from rbf_torch.tables import Classes, PreparedTable, StringColumn, TextColumn, open_table


def table_of(options: Namespace, *, strings: bool = False) -> PreparedTable:
    return open_table(
        options.table,
        options.target,
        dataset=options.dataset,
        task=options.task,
        drop=options.drop,
        header=not options.no_header,
        strings=strings,
    )


def describe(table: PreparedTable) -> None:
    text = [
        f"{feature.name} ({feature.width} categories)" for feature in table.features if isinstance(feature, TextColumn)
    ]
    columns = f"Numeric columns: {len(table.features) - len(text):,}. Text columns: {listed(text) or 'none'}."
    if isinstance(table.features[0], StringColumn):
        columns = f"Column {table.features[0].name} is compared as whole strings."
    note(f"Read {len(table.x):,} rows. {columns}")
    if table.left_out:
        note(f"Left out: {listed(f'{name} ({reason})' for name, reason in table.left_out.items())}.")
    if table.rows_without_target:
        note(f"Skipped {table.rows_without_target:,} row(s) with no target.")
    if table.cells_filled:
        note(f"Filled {table.cells_filled:,} gap(s) with their column's median.")
    classes = (
        f" into {table.n_classes:,} classes: {listed(table.target.labels)}" if isinstance(table.target, Classes) else ""
    )
    note(f"Fitting a {table.target.kind} of {table.target.name}{classes}.")
