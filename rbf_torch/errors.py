"""What the package raises, and how it warns."""

import difflib
import warnings
from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the fix."""


class RBFWarning(UserWarning):
    """The work was done, but the result may not be what was wanted."""


def warn(message: str, *, depth: int = 1) -> None:
    """Warn at the line that called into the package, `depth` of our functions up from here."""
    warnings.warn(message, RBFWarning, stacklevel=depth + 2)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else lists the first few."""
    known = list(known)
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    listed = ", ".join(repr(candidate[:40]) for candidate in known[:12])
    return f"The choices are {listed}{', ...' if len(known) > 12 else ''}."
