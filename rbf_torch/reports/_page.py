"""The page that `rbf-torch fit --report` writes. It is one file, with no scripts and no links."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rbf_torch import ops
from rbf_torch.recipe import Fit, Trial
from rbf_torch.reports import _page_plots, _relevance
from rbf_torch.reports._drawing import rounded
from rbf_torch.reports._html import Markup, bar, page, picture, table, tag
from rbf_torch.tables import Classes, PreparedTable, StringColumn, TableModel, replace_file

_SAMPLE = 2_000  # rows
_MOST_CLASSES = 30
_MOST_COLUMNS = 30
_MOST_CENTERS = 1_024


def write_report(path: Path, model: TableModel, rows: PreparedTable, fit: Fit, trials: Sequence[Trial]) -> None:
    replace_file(path, report_page(model, rows, fit, trials))


def report_page(model: TableModel, rows: PreparedTable, fit: Fit, trials: Sequence[Trial]) -> bytes:
    sample = ops.permutation(len(rows.x), rows.x.device, ops.seeded(0))[:_SAMPLE]
    report = _Report(model, fit, rows.x[sample], rows.y[sample])
    relevance, names = report.relevance()
    parts = [
        *report.summary(rows),
        *report.validation(trials),
        *report.errors(),
        *report.center_map(),
        *relevance,
        *report.prototypes(names),
    ]
    return page(f"An RBF network for {model.target.name}", parts).encode()


@dataclass(frozen=True)
class _Report:
    model: TableModel
    fit: Fit
    x: Tensor  # a sample of the encoded rows
    y: Tensor

    @property
    def _labels(self) -> list[str]:
        return self.model.target.labels if isinstance(self.model.target, Classes) else []

    @property
    def _unit(self) -> float:
        return getattr(self.model.target, "scale", 1.0)

    def summary(self, rows: PreparedTable) -> Iterator[Markup]:
        n_rows = f"{len(rows.x):,}" + ("" if rows.all_rows is None else f" sampled out of {rows.all_rows.n_rows:,}")
        yield tag(
            "p",
            f"{self.model.target.kind.capitalize()} from {len(rows.features):,} column(s) of {n_rows} rows, "
            f"with {self.model.network.layer.n_centers:,} centres, by the method “{self.fit.method}”.",
        )
        if rows.left_out:
            yield tag("p", "Left out: ", ", ".join(f"{name} ({why})" for name, why in rows.left_out.items()), ".")
        if self.fit.held_out:
            scores = self.fit.held_out.in_units(self._unit)
            named = {"RBF network": scores.network, "Linear baseline": scores.linear, "Constant": scores.constant}
            yield table(
                ["Model", f"{'Accuracy' if self._labels else 'RMSE'} on {scores.rows:,} held-out rows"],
                [
                    [name, f"{score:.1%}" if self._labels else rounded(score, 4)]
                    for name, score in named.items()
                    if score is not None
                ],
            )

    def validation(self, trials: Sequence[Trial]) -> Iterator[Markup]:
        def shown(error: float) -> float:
            return 100 * error if self._labels else self._unit * error**0.5

        label = "Validation error, %" if self._labels else "Validation RMSE"
        yield tag("h2", "Validation curves")
        if self.fit.scores:
            yield tag("p", "Ridge on fixed centres: the best error at each setting, with the winner circled.")
            yield picture(_page_plots.validation_curves(self.fit.scores, label, shown), f"{label} against M, γ and λ")
        if trials:
            yield table(
                ["Trial", "Centres", label],
                [
                    [
                        f"{trial.plan.method}, {trial.plan.style}",
                        f"{trial.model.network.layer.n_centers:,}",
                        rounded(shown(trial.error), 4),
                    ]
                    for trial in trials
                ],
            )
        if not (self.fit.scores or trials):
            yield tag("p", "There were too few rows to validate on.")

    def errors(self) -> Iterator[Markup]:
        yield tag("h2", "Confusion matrix" if self._labels else "Residuals")
        if (unseen := self.fit.held_out_outputs) is None:
            yield tag("p", "There were too few rows to hold some out.")
            return
        outputs, y = unseen.x.cpu().double().numpy(), unseen.y.cpu().double().numpy()
        yield tag("p", "At the held-out rows, before the fit on all rows.")
        if self._labels:
            yield from self._confusion(y.argmax(1), outputs.argmax(1))
        else:
            plot = _page_plots.residuals(self.model.target.decode(outputs), self.model.target.decode(y))
            yield picture(plot, "Residuals against predictions, and their histogram")

    def _confusion(self, actual: np.ndarray, predicted: np.ndarray) -> Iterator[Markup]:
        counts = np.zeros((len(self._labels),) * 2, dtype=int)
        np.add.at(counts, (actual, predicted), 1)
        mistakes = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
        classes = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
        if len(classes) < len(counts):
            yield tag("p", f"These are the {len(classes)} classes with the most mistakes, of {len(counts):,}.")

        def cell(row: int, column: int) -> Markup:
            depth = 0.6 * (counts[row, column] / max(counts[row].sum(), 1)) ** 0.5
            style = f"background: rgb({'46 139 87' if row == column else '214 39 40'} / {depth:.2f})"
            return tag("span", f"{counts[row, column]:,}", class_="shade", style=style)

        yield table(
            ["Actual ↓ Predicted →", *(self._labels[index] for index in classes)],
            [[self._labels[row], *(cell(row, column) for column in classes)] for row in classes],
        )

    @torch.no_grad()
    def center_map(self) -> Iterator[Markup]:
        model, centers = self.model, self.model.encoded_centers()[:_MOST_CENTERS]
        # Strings have no coordinates but their similarities to the centres.
        has_strings, layer = isinstance(model.features[0], StringColumn), model.network.layer
        places = [(layer(x) if has_strings else model.warped(x)).cpu().double() for x in (self.x, centers)]
        outputs = model.outputs(centers).numpy()
        of_rows = self.y.numpy() if self._labels else model.target.decode(self.y[:, None].numpy())
        of_centers = outputs.argmax(1) if self._labels else model.target.decode(outputs)
        yield tag("h2", "Map of the centres")
        yield tag("p", "A sample of the rows, coloured by their target, and the centres by the prediction there.")
        plot = _page_plots.center_map(places[0], places[1], of_rows, of_centers, bool(self._labels))
        yield picture(plot, "The centres among the rows")
        if self._labels:
            colors = _page_plots.CLASS_COLORS
            keys = [
                tag("span", label, class_="key", style=f"border-color: {colors[index % len(colors)]}")
                for index, label in enumerate(self._labels[:_MOST_CLASSES])
            ]
            yield tag("p", *keys)

    def relevance(self) -> tuple[list[Markup], list[str]]:
        """The section, and the names of the columns that it shows."""
        by_widths, measures = _relevance.from_widths(self.model, self.x), {}
        about = "This model has one width for all columns, so its widths favour none. "
        if by_widths is not None:
            measures["From the learned widths"] = by_widths
            about = "Units are narrow along a column that matters, and wide along one that does not. "
        measures["From shuffling"] = _relevance.from_shuffling(self.model, self.x)
        order = np.argsort(-sum(measures.values()), kind="stable")[:_MOST_COLUMNS]
        names = [self.model.features[index].name for index in order]
        about += "Shuffling a column shows how far it moves the predictions. The largest is 1."
        if len(names) < len(self.model.features):
            about += f" These are the first {len(names)} of {len(self.model.features):,} columns."
        rows = [
            [name, *(bar(values[index]) for values in measures.values())]
            for name, index in zip(names, order, strict=True)
        ]
        return [tag("h2", "Relevance of the columns"), tag("p", about), table(["Column", *measures], rows)], names

    def prototypes(self, names: list[str]) -> Iterator[Markup]:
        target = self.model.target.name
        centers = self.model.centers(_MOST_CENTERS)[[target, *names]]
        yield tag("h2", "Prototypes")
        yield tag(
            "p",
            "The centres in the table's own units, under the numbers that ",
            tag("code", "predict --explain"),
            " gives them. A learned centre may lie where no row does, and predict what no row would. ",
            tag("code", "rbf-torch centers"),
            " writes all centres and columns as CSV.",
        )
        yield table(
            ["Centre", f"Predicted {target}", *names],
            [
                [rounded(cell, 5) if isinstance(cell, float) else cell for cell in row]
                for row in centers.itertuples(name=None)
            ],
        )
