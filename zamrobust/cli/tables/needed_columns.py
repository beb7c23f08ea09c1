"""The columns that a model needs, and where a file's header has them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol
from unicodedata import normalize

import pandas as pd

HEADER_ROWS = 1_000
"""How far down a file the header is looked for."""


@dataclass
class Needs:
    """The columns of a model, by the names that the user wrote, and what each is used as."""

    required: list[str] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)
    """Names such as `C` or `max`, which are columns only if the file has them."""
    values: set[str] = field(default_factory=set)
    """Used in arithmetic or as a term of its own: numbers, if the cells are numbers."""
    codes: set[str] = field(default_factory=set)
    """Used to name groups or rows, so that 010 is not 10."""
    texts: set[str] = field(default_factory=set)
    """Compared with text, or used through `.str`."""
    strings: set[str] = field(default_factory=set)
    """Used through `.str`, so text even if it is also a term and all its cells are numbers."""
    dates: set[str] = field(default_factory=set)
    """Used through `.dt`, `as.Date` or `pd.to_datetime`."""

    def found_in(self, header: Sequence[str]) -> int:
        """How many of the required columns the header holds."""
        return sum(bool(places(name, header)) for name in set(self.required))


class DataFile(Protocol):
    """A file whose header has been read."""

    names: list[str]

    def read(self, columns: dict[str, int], needs: Needs) -> pd.DataFrame:
        """The columns at these places, under these names, indexed by position from 0."""


def tidy_names(cells: Iterable[object]) -> list[str]:
    return [normalize("NFC", str(cell)).strip() for cell in cells]


def places(name: str, header: Sequence[str]) -> list[int]:
    """Where the header has this name, or else has it in another letter case."""
    name = normalize("NFC", name)
    exact = [at for at, known in enumerate(header) if known == name]
    return exact or [at for at, known in enumerate(header) if known.casefold() == name.casefold()]
