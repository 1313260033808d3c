"""Lines for a person: results on standard output, all else on standard error."""

import sys
from collections.abc import Iterable


def say(line: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    passing_note("")
    print(_literal(line).encode(encoding, "backslashreplace").decode(encoding))


def note(line: str) -> None:
    passing_note("")
    print(_literal(line), file=sys.stderr, flush=True)


def passing_note(line: str) -> None:
    """A line that the next one replaces. Only a terminal gets it."""
    if sys.stderr.isatty():
        print(f"\r{line:<50}", end="\r", file=sys.stderr, flush=True)


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def amount(value: float) -> str:
    """Four significant digits, or a whole number in place of an exponent."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def _literal(line: str) -> str:
    """Names come from users' files, so control characters are shown and not obeyed."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)
