"""The table that fit and compare work on, and how it was read."""

from argparse import Namespace
from typing import Any

from rbf_torch import distributed
from rbf_torch.cli._passes import Passes
from rbf_torch.cli._terminal import listed, note
from rbf_torch.tables import Classes, PreparedTable, Reading, TextColumn, open_table

_MOST_LISTED = 40


def reading_of(options: Namespace) -> Reading:
    return Reading(
        encoding=options.encoding,
        sheet=options.sheet,
        decimal=options.decimal,
        date_order=options.date_order,
        missing=options.missing,
        types=dict(getattr(options, "type", ())),
        as_is=getattr(options, "as_is", False),
    )


def table_of(
    options: Namespace, *, strings: bool = False, streams: bool = False, group: distributed.Group = None
) -> PreparedTable:
    return open_table(
        options.table,
        options.target,
        dataset=options.dataset,
        task=options.task,
        drop=options.drop,
        header=not options.no_header,
        strings=strings,
        reading=reading_of(options),
        max_rows={None: "auto" if streams else None, "all": None}.get(options.max_rows, options.max_rows),
        seed=options.seed,
        group=group,
        progress=Passes(),
    )


def describe(table: PreparedTable) -> None:
    is_sample = table.all_rows is not None
    if table.all_rows is None:
        note(f"Read {len(table.x) + table.rows_without_target:,} rows.")
    else:
        note(f"Holding a random sample of {len(table.x):,} rows, out of about {table.all_rows.n_rows:,}.")
    for kind, title in {"number": "Numbers", "date": "Dates", "text": "Categories", "string": "Whole strings"}.items():
        # What was not plain comes first, so that a long list does not hide it.
        columns = [(_details(table, feature), feature.name) for feature in table.features if feature.kind == kind]
        names = [f"{name} ({how})" if how else name for how, name in sorted(columns, key=lambda pair: not pair[0])]
        if names:
            note(f"{title} in {len(names):,} column(s): {listed(names, _MOST_LISTED)}.")
    if table.left_out:
        note(f"Left out: {listed((f'{name} ({why})' for name, why in table.left_out.items()), _MOST_LISTED)}.")
        if set(table.left_out.values()) - {"constant", "empty"}:
            note("--type COLUMN=number or --type COLUMN=text keeps a column.")
    if table.rows_without_target and not is_sample:
        note_skipped(table.rows_without_target)
    if table.cells_filled:
        note(f"Filled {table.cells_filled:,} gap(s){' in the sample' * is_sample} with their column's median.")
    name, remark = table.target.name, table.remarks.get(table.target.name)
    classes = (
        f" into {table.n_classes:,} classes: {listed(table.target.labels)}" if isinstance(table.target, Classes) else ""
    )
    note(f"Fitting a {table.target.kind} of {name}{f' ({remark})' if remark else ''}{classes}.")


def note_skipped(n_rows: int) -> None:
    note(f"Skipped {n_rows:,} row(s) with no target.")


def _details(table: PreparedTable, feature: Any) -> str:
    return table.remarks.get(feature.name, f"{feature.width} categories" if isinstance(feature, TextColumn) else "")
