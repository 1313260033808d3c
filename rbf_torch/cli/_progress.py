"""Progress on standard error: a bar with the time left on a terminal, and plain lines in a log."""

import shutil
import sys
from typing import Any

from tqdm import tqdm

from rbf_torch.cli._terminal import note

_FEWEST_ROWS_TO_SHOW = 100_000
_LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left"


class Progress:
    """One stage of the work at a time. A stage starts when the title changes, or the count starts again."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._title, self._done = "", 0.0

    def show(self, title: str, done: float, total: float = 1.0) -> None:
        if title != self._title or done < self._done:
            self.close()
            if _is_terminal():
                width, height = shutil.get_terminal_size()  # tqdm would hide its bar where a terminal reports no size
                self._bar = tqdm(
                    desc=title,
                    initial=done,
                    total=total,
                    leave=False,
                    bar_format=_LAYOUT,
                    ncols=width - 1,
                    nrows=height,
                )
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        self._title, self._done = title, done

    def rows(self, verb: str, done: int, total: int) -> None:
        """A pass over a long table. A log gets a line for each tenth."""
        if total < _FEWEST_ROWS_TO_SHOW:
            return
        before = self._done if done > self._done else 0
        self.show(f"Rows {verb.lower()}", done, total)
        if not _is_terminal() and 10 * done // total > 10 * before // total:
            note(f"{done / total:7.0%}  {verb} {done:,} of {total:,} rows.")

    def close(self) -> None:
        """End the stage, and take its bar off the screen."""
        if self._bar is not None:
            self._bar.close()
        self._bar, self._title, self._done = None, "", 0.0


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()
