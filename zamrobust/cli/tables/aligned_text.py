"""Gives one separator to text whose columns are separated or aligned by spaces."""

import re

import numpy as np

from zamrobust.cli.tables.arrow_csv import Text, first_row, parse, top_lines


def _starts(lines: list[str]) -> list[int]:
    """Where each column starts: after a gap that runs through every line."""
    header = lines[0]
    inked = np.zeros(max(map(len, lines)), dtype=bool)
    for line in lines:
        inked[: len(line)] |= np.frombuffer(line.encode("utf-32-le"), np.uint32) != ord(" ")
    edges = np.flatnonzero(np.diff(inked, prepend=False, append=False)).tolist()
    spans = list(zip(edges[::2], edges[1::2], strict=True))
    named = [at for at, (start, end) in enumerate(spans) if header[start:end].strip()]
    flush_left = all(header[spans[at][0]] != " " for at in named)
    # Labels of several words leave gaps too. The widest gap between two names is the border.
    starts = [0] if named[0] else []
    for before, after in zip([0, *named], named, strict=False):
        choices = range(before + 1, after + 1)[:: -1 if flush_left else 1]
        border = max(choices, key=lambda at: spans[at][0] - spans[at - 1][1], default=0)
        starts.append(spans[border][0])
    # What stands left of the first name is R's row names, if every row has one.
    has_row_names = named[0] and all(line[: starts[1]].strip() for line in lines[1:] if line)
    return starts if has_row_names or not named[0] else [0, *starts[2:]]


def _by_position(lines: list[str]) -> list[list[str]] | None:
    """The cells of a fixed-width table, which may be empty or hold spaces."""
    starts = _starts(lines)
    spans = list(zip(starts, [*starts[1:], None], strict=True))
    rows = [[line[start:end].strip() for start, end in spans] if line else [] for line in lines]
    # Among numbers, a line that stops early or runs on may have lost or gained any of its cells.
    last = {row[-1] for row in rows if row}
    if any(re.fullmatch(r"[-\d.,]+", cell) for cell in last) and (
        any(0 < len(line) <= starts[-1] for line in lines)
        or any(re.fullmatch(r"[-\d.,]+ +[-\d., ]+", cell) for cell in last)
    ):
        return None
    # Two names within one column show that the header is not aligned with the rows.
    return None if len(starts) < 2 or any("  " in name for name in rows[0]) else rows


def _has_values_of_several_words(sample: bytes) -> bool:
    """Whether a name of one word stands above a value such as `New York`.

    If another column's name has two words, each line still has as many words as the header.
    """
    names, *rows = _by_position(sample.decode().split("\n")) or [[]]
    phrases = [it for row in rows for it in zip(names, row, strict=False) if " " in it[1]]
    # A wide gap or two numbers in one cell show that the header is not above its columns.
    if any(re.search(r'  |"|^[-+\d., ]+$', cell) for _, cell in phrases):
        return False
    phrases = [(name, cell) for name, cell in phrases if len(name.split()) == 1]
    for name, cell in phrases:
        if re.search(r"(^| )[-+]?[\d.,]+( |$)", cell):
            raise ValueError(
                f"{cell!r}, under {name!r}, could be one value or several. Put quotes around "
                "names and values that hold spaces, or save the file with commas or tabs"
            )
    return bool(phrases)


def single_spaced(data: Text) -> bytes:
    """One space between fields. Values in quotes stay as they are."""
    return re.sub(rb'(?m)("[^"\n]*")|(?<![^ \n]) +| +$', rb"\1", data.replace(b"\t", b" "))


def separated(data: Text) -> tuple[bytearray, str]:
    """A header and its rows, line for line, and the separator that they now have."""
    # Rules under the header and comments would run across the gaps.
    data = re.sub(rb"\n([-= ]+|# .*)(?=\n|$)", b"\n", data)
    spaced = single_spaced(data)
    needs_positions = b"  " in data and (
        parse(spaced, " ", len(first_row(spaced, " ")), [0]).odd
        or _has_values_of_several_words(top_lines(data))
    )
    if needs_positions and (rows := _by_position(data.decode().split("\n"))):
        return bytearray("\n".join(map("\t".join, rows)), "utf-8"), "\t"
    return bytearray(spaced), " "
