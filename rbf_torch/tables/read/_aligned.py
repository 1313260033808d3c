"""A table whose columns are set apart by blanks, as rows of cells."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from rbf_torch.errors import warn
from rbf_torch.tables.cells import folded, is_number, matched
from rbf_torch.tables.read._header import Row, lacks_first_name, rows_of

Splitter = Callable[[str], list[str]]

_ROWS_SEARCHED = 100
_LONGEST_FOOTER = 5  # lines


def mixes_blanks(head: list[str], first: Row, name: str) -> bool:
    """Whether runs of spaces set numbers apart within the cells that a tab, or a comma in a quoted name, has cut."""
    lines = [line for line in head[first.start : _ROWS_SEARCHED] if not _is_rule(line)]
    rows = list(itertools.islice(rows_of(lines, first.separator, first.quote), 20))

    def holds_columns(cell: str) -> bool:
        may_be_cut = first.separator == "\t" or (cell.count(first.quote) == 1 and f" {first.quote}" in cell)
        return may_be_cut and "  " in cell and sum(map(is_number, cell.split())) > max(len(cell.split()) / 2 - 1, 1)

    if 2 * sum(any(map(holds_columns, row.cells)) for row in rows) <= len(rows):
        return False
    if len({len(_words(line, first.quote)) for line in lines[: max(len(lines) - _LONGEST_FOOTER, 2)]}) == 1:
        return True
    warn(
        f"{name} was cut at each {first.separator!r}, but runs of spaces separate some of its numbers too. "
        "Put quotes around the cells that hold spaces, or save it as CSV."
    )
    return False


def space_splitter(
    head: list[str], all_lines: Callable[[], Iterable[str]], names: Collection[str] | None
) -> tuple[int, Splitter] | None:
    """The header's line and how to cut it and those under it, if the columns are set apart by spaces."""
    head, wanted = head[:_ROWS_SEARCHED], [folded(name) for name in list(names or ())[:_ROWS_SEARCHED]]
    words: Splitter = functools.partial(_words, quote=max("\"'", key="".join(head).count))
    starts = [
        start
        for start, line in enumerate(head)
        if (any(f" {name} " in f" {folded(' '.join(words(line)))} " for name in wanted) if names else line.strip())
    ]
    for start in starts[:5]:
        rows = [words(line) for line in head[start:] if not _is_rule(line)]
        # numpy puts # before its header, and R leaves out the first name.
        mended = rows[0][1:] if rows[0][0] == "#" else ["", *rows[0]] if lacks_first_name(rows[0], rows[1:]) else []
        if names and {len(row) for row in rows[1:]} == {len(mended)}:
            return start, functools.partial(_with_header, head[start], mended, words)
        body = rows[: max(len(rows) - _LONGEST_FOOTER, 2)]
        is_even = len({len(row) for row in [*body, *(row for row in rows if any(map(is_number, row[:1])))]}) == 1
        splitters = [words] if is_even and Counter(map(len, rows))[len(rows[0])] == len(rows) else []
        for split in itertools.chain(splitters, _by_position(all_lines, start), [words] * is_even):
            cells = split(head[start])
            if len(cells) > 1 and (matched(names, cells) if names else any(map(is_number, cells))):
                return start, split
    return None


def _words(line: str, quote: str) -> list[str]:
    return next((row.cells for row in rows_of([line.strip().expandtabs()], " ", quote)), [])


def _with_header(header: str, names: list[str], split: Splitter, line: str) -> list[str]:
    return names if line == header else split(line)


def spaced_rows(lines: Iterable[str], start: int, split: Splitter) -> Iterator[list[str]]:
    return ([] if number < start or _is_rule(line) else split(line) for number, line in enumerate(lines))


def _by_position(all_lines: Callable[[], Iterable[str]], start: int) -> Iterator[Splitter]:
    """Cuts where every line has a space, so that a cell may hold spaces or be empty. None if there are no such."""
    lines = (line for line in itertools.islice(all_lines(), start, None) if not _is_rule(line))
    header, body, last = _marks(next(lines, "")), 0, list[int]()
    for line in lines:
        last.append(_marks(line))
        if len(last) > _LONGEST_FOOTER:
            body |= last.pop(0)
    for marks in last:
        if len(_runs(header | body | marks)) > 0.8 * len(_runs(header | body)) or not body:  # a footer runs across
            body |= marks

    spans = _runs(header | body)
    # Row numbers have no name.
    for span in [span for span in spans if not _covers(body, span) or (span != spans[0] and not _covers(header, span))]:
        # A word with nothing under it, or no name over it, is part of the cell that is one space away.
        at = spans.index(span)
        sides = [side for side in (at + 1, at - 1) if 0 <= side < len(spans)]
        if near := [side for side in sides if 1 in (spans[side][0] - span[1], span[0] - spans[side][1])]:
            spans[near[0]][:] = min(spans[near[0]][0], span[0]), max(spans[near[0]][1], span[1])
            del spans[at]

    def split(line: str) -> list[str]:
        line = line.rstrip().expandtabs()
        if any(line[end : end + 1].strip() for _, end in spans):
            return [line.strip()]
        return [line[begin:end].strip() for begin, end in spans]

    if len(spans) > 1:
        yield split


def _marks(line: str) -> int:
    """A bit for each character that is no space."""
    codes = np.frombuffer(line.rstrip().expandtabs().encode("utf-32-le"), np.uint32)
    return int.from_bytes(np.packbits(codes != ord(" "), bitorder="little").tobytes(), "little")


def _covers(marks: int, span: list[int]) -> bool:
    return bool(marks >> span[0] & (1 << span[1] - span[0]) - 1)


def _runs(marks: int) -> list[list[int]]:
    return [list(run.span()) for run in re.finditer("1+", f"{marks:b}"[::-1])]


def _is_rule(line: str) -> bool:
    return not line.strip() or (("--" in line or "==" in line) and not line.strip("-=+ \n"))
