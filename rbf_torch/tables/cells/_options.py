"""What a user can say about a table, where the table cannot say it itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rbf_torch.checks import require_choice
from rbf_torch.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The flags of `rbf-torch fit` that settle how a table is read. None is needed for a table that is clear."""

    encoding: str | None = None
    sheet: str | None = None  # of a workbook
    decimal: str | None = None  # "." or ",", for numbers such as 1,234
    date_order: str | None = None  # "dmy", "mdy" or "ymd", for dates such as 01/02/03
    missing: Sequence[str] = ()  # more marks of a gap, such as -200
    types: Mapping[str, str] = field(default_factory=dict)  # by column: "number", "date", "text" or "exact"
    as_is: bool = False  # fit wild cells, summary rows and columns of mere rounding as they are

    def __post_init__(self) -> None:
        marks = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
        object.__setattr__(self, "missing", tuple(str(mark) for mark in marks))
        if self.decimal is not None:
            require_choice("The decimal mark", self.decimal, [".", ","])
        if self.date_order is not None:
            require_choice("The date order", self.date_order, ["dmy", "mdy", "ymd"])
        for name, kind in self.types.items():
            require_choice(f"The type of column {name!r}", kind, ["number", "date", "text", "exact"])
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Use one such as utf-8 or cp1250.") from None


MOST_COLUMNS = 60_000
MOST_INPUTS = 100_000  # once categories have one each
MOST_CLASSES = 2_000
MOST_CATEGORIES = 100_000  # distinct values in a column of text
LONGEST_CELL = 100_000  # characters
LONGEST_LINE = 2**24
