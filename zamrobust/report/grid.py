"""A table's cells as plain strings, and their line breaks in plain text."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zamrobust.report.escape import one_line

WIDTH, GAP = 100, 2
_NARROWEST_TEXT = 19
Lines = list[str]


def wrap(text: str, width: int = WIDTH, **options: Any) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False, **options) or [""]


@dataclass(repr=False)
class Grid:
    """Every string is plain text: each renderer escapes it."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]
    """Numeric columns are set flush right, and their numbers are never broken."""
    title: str = ""
    notes: Sequence[str] = ()
    heads: Sequence[int] = ()
    """The rows that head a panel. If there are any, the other rows are indented."""

    def __post_init__(self) -> None:
        self.headers = [one_line(header) for header in self.headers]
        self.rows = [[one_line(cell) for cell in row] for row in self.rows]
        self.title, self.notes = one_line(self.title), [one_line(note) for note in self.notes]

    def indented(self, at: int) -> bool:
        return bool(self.heads) and at not in self.heads

    def _widths(self) -> list[int]:
        """Column widths, narrowed widest first until the table fits or none can be narrowed."""
        widths, floors = [], []
        for at, (header, numeric) in enumerate(zip(self.headers, self.numeric, strict=True)):
            cells = [row[at] for row in self.rows]
            indent = [0 if at else GAP * self.indented(row) for row in range(len(cells))]
            words = " ".join([header, *cells] if numeric else [header]).split()
            longest = max(map(len, words), default=1)
            sizes = [len(cell) + pad for cell, pad in zip(cells, indent, strict=True)]
            widths.append(min(max([*sizes, *map(len, header.split()), 1]), WIDTH))
            floors.append(min(longest, _NARROWEST_TEXT) if numeric else _NARROWEST_TEXT)
        room = WIDTH - GAP * (len(widths) - 1)
        unbroken = list(map(max, widths, map(len, self.headers)))
        if sum(unbroken) <= room:
            return unbroken
        while sum(widths) > room:
            slack = {
                at: widths[at] - floor for at, floor in enumerate(floors) if widths[at] > floor
            }
            if not slack:
                break
            if texts := [at for at in slack if not self.numeric[at]]:
                widths[max(texts, key=slack.__getitem__)] -= 1
                continue
            # Numeric columns break in every row or in none, and those of like width together.
            for at in slack:
                if slack[at] >= max(slack.values()) - GAP:
                    widths[at] = floors[at]
        return widths

    def wrapped(self) -> list[list[Lines]]:
        """The lines of each cell, the headers' first."""
        widths = self._widths()
        return [
            [wrap(cell, width) for cell, width in zip(row, widths, strict=True)]
            for row in (self.headers, *self.rows)
        ]
