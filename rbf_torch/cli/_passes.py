"""Progress through a table that is read in parts."""

from rbf_torch.cli._terminal import note

_FEWEST_ROWS_TO_SHOW = 100_000


class Passes:
    """A line for each tenth of each pass."""

    def __init__(self, verb: str = "Read") -> None:
        self._verb, self._done = verb, 0

    def __call__(self, done: int, total: int) -> None:
        before, self._done = self._done if done > self._done else 0, done
        if total >= _FEWEST_ROWS_TO_SHOW and 10 * done // total > 10 * before // total:
            note(f"{done / total:7.0%}  {self._verb} {done:,} of {total:,} rows.")
