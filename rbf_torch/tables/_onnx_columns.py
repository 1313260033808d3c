"""The front of an ONNX graph: from a table's own columns, with text and dates, to the matrix x."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper

from rbf_torch.tables.cells import GAPS, TRUTHS, Conventions, Notation, category_key
from rbf_torch.tables.columns import DateColumn, Feature, TextColumn, conformed

PREFIX = "rbf_torch/"  # of all names inside the graph, which no column's may equal
_NOT_LISTED = -2
_TIME = r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?"
_DATE = rf"\d{{4}}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ]{_TIME})?"
_DAYS_TO_1970 = 719_469  # from the end of February in the year 0


class Front:
    """It gathers `nodes`. Each method adds some, and returns the name of their result."""

    def __init__(self) -> None:
        self.nodes = list[onnx.NodeProto]()

    def matrix(self, features: Sequence[Feature], inputs: Sequence[str], conventions: Conventions) -> str:
        """x (N, columns), from an input (N,) for each column."""
        columns = []
        for feature, name in zip(features, inputs, strict=True):
            if isinstance(feature, TextColumn):
                name = self._category(self._stripped(name), feature, conventions)
            elif isinstance(feature, DateColumn):
                name = self._days(self._stripped(name), feature, conventions)
            columns.append(self._add("Unsqueeze", name, [1]))
        return self._add("Concat", *columns, axis=1)

    def _category(self, texts: str, feature: TextColumn, conventions: Conventions) -> str:
        """By its spelling, or else in lower case. The model's own reading says what each spelling means."""
        spellings = _spellings([*feature.categories, *feature.rare, *GAPS, *conventions.missing])
        cells = pd.DataFrame({feature.name: spellings}, dtype=object)
        found = feature.values(conformed(cells, [feature], Notation(remembered=conventions))[feature.name])
        exact = dict(zip(spellings, found.tolist(), strict=True))
        # Where case tells categories apart, a third spelling is none of them.
        loose = {text: number for text, number in exact.items() if number == exact.get(text.upper())}
        lower = self._lowered(texts)
        number = self._looked_up(texts, exact, _NOT_LISTED)
        number = self._add("Where", self._add("Equal", number, _NOT_LISTED), self._looked_up(lower, loose, -1), number)
        return self._add("Cast", number, to=TensorProto.DOUBLE)

    def _days(self, texts: str, feature: DateColumn, conventions: Conventions) -> str:
        """Since 1970 in UTC, from ISO 8601. A time alone is on day 0."""
        is_gap = self._matches(texts, f"(?i){'|'.join(map(re.escape, sorted({*GAPS, *conventions.missing})))}")
        texts = self._add("Where", is_gap, b"1970-01-01", texts)
        texts = self._add("Where", self._matches(texts, _TIME), self._add("StringConcat", b"1970-01-01T", texts), texts)
        need = f"Column {feature.name!r} needs dates such as 2024-01-31 or 2024-01-31T08:30:00"
        texts = self._required(self._matches(texts, _DATE), texts, need)

        date, after_t = self._split(texts, "T", 2)
        date, after_space = self._split(date, " ", 2)
        (time,) = self._split(self._add("StringConcat", after_t, after_space), "Z", 1)
        time, east = self._split(time, "+", 2)
        time, west = self._split(time, "-", 2)
        year, month, day = map(self._number, self._split(date, "-", 3))
        days = self._add("Add", self._days_before(year, month), day)
        is_in_month = self._add("LessOrEqual", days, self._days_before(year, self._add("Add", month, 1.0)))
        seconds = self._add("Sub", self._add("Add", self._seconds(time), self._seconds(west)), self._seconds(east))
        days = self._add("Add", self._required(is_in_month, days, need), self._add("Div", seconds, 86_400.0))
        return self._add("Where", is_gap, np.nan, days)

    def _days_before(self, year: str, month: str) -> str:
        """Years start in March here, so that a leap day is their last."""

        def floor_of(number: str, divisor: float) -> str:
            return self._add("Floor", self._add("Div", number, divisor))

        months = self._add("Add", self._add("Mul", year, 12.0), self._add("Sub", month, 3.0))
        year = floor_of(months, 12.0)
        month = self._add("Sub", months, self._add("Mul", year, 12.0))
        in_year = floor_of(self._add("Add", self._add("Mul", month, 153.0), 2.0), 5.0)
        leaps = self._add("Add", self._add("Sub", floor_of(year, 4.0), floor_of(year, 100.0)), floor_of(year, 400.0))
        days = self._add("Add", self._add("Add", self._add("Mul", year, 365.0), leaps), in_year)
        return self._add("Sub", days, float(_DAYS_TO_1970))

    def _seconds(self, time: str) -> str:
        total, *smaller = map(self._number, self._split(time, ":", 3))
        for part in smaller:
            total = self._add("Add", self._add("Mul", total, 60.0), part)
        return total

    def _number(self, digits: str) -> str:
        """0 for an empty text."""
        return self._add("Cast", self._add("StringConcat", b"0", digits), to=TensorProto.DOUBLE)

    def _stripped(self, texts: str) -> str:
        return self._pieces(texts, 1, maxsplit=0)[0]

    def _lowered(self, texts: str) -> str:
        """In the one locale that every system has. The operator needs a row, so it gets a spare one."""
        padded = self._add("Concat", texts, self._add("Unsqueeze", b"-", [0]), axis=0)
        lower = self._add("StringNormalizer", padded, case_change_action="LOWER", locale="C")
        return self._add("Slice", lower, [0], [-1])

    def _split(self, texts: str, delimiter: str, count: int) -> list[str]:
        return self._pieces(texts, count, delimiter=delimiter)

    def _pieces(self, texts: str, count: int, **attributes: Any) -> list[str]:
        """The first so many, which are empty where a text has fewer."""
        pieces, blank = self._add("StringSplit", texts, n_outputs=2, **attributes), self._blank(texts)
        padded = self._add("Concat", pieces, *[blank] * count, axis=1)
        return [self._add("Gather", padded, place, axis=1) for place in range(count)]

    def _blank(self, texts: str) -> str:
        return self._add("Unsqueeze", self._add("Expand", b"", self._add("Shape", texts)), [1])

    def _matches(self, texts: str, pattern: str) -> str:
        return self._add("RegexFullMatch", texts, pattern=pattern)

    def _looked_up(self, texts: str, numbers: dict[str, int], default: int) -> str:
        table: dict[str, Any] = {"keys_strings": [*numbers], "values_int64s": [*numbers.values()]}
        return self._add("LabelEncoder", texts, domain="ai.onnx.ml", default_int64=default, **table)

    def _required(self, holds: str, values: str, message: str) -> str:
        """The values, if it holds for all. ONNX has no assertion, but runtimes name a node whose index is too large."""
        index = self._add("Cast", self._add("Not", holds), to=TensorProto.INT64)
        checked = self._add("Gather", [True], index)
        self.nodes[-1].name = f"{message} (check {len(self.nodes)})"
        return self._add("Compress", values, checked, axis=0)

    def _add(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> str:
        """An input is the name of a result, or else a constant, with bytes for a text."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        outputs = [f"{PREFIX}front/{len(self.nodes)}.{number}" for number in range(n_outputs)]
        self.nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        return outputs[0]

    def _constant(self, value: Any) -> str:
        array = np.array(value, object if isinstance(value, bytes) else None)
        return self._add("Constant", value=onnx.numpy_helper.from_array(array))


def _spellings(categories: Sequence[str]) -> list[str]:
    """With those that programs turn them into, such as 7.0 for 7 and True for 1."""
    texts = {*categories, *map(category_key, categories), *TRUTHS, *TRUTHS.values()}
    texts |= {str(int(text)) for text in texts if re.fullmatch(r"0\d{1,17}", text, re.ASCII)}
    texts |= {f"{text}.0" for text in texts if re.fullmatch(r"-?\d+", text)}
    return sorted({spelling for text in texts for spelling in (text, text.lower(), text.upper(), text.title())})
