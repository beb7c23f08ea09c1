"""Finds a text file's header: the line and the separator that give the model's columns."""

import re
from itertools import islice
from typing import NamedTuple

from zamrobust.cli.tables.aligned_text import single_spaced
from zamrobust.cli.tables.arrow_csv import Text, first_row, parse, top_lines
from zamrobust.cli.tables.needed_columns import HEADER_ROWS, Needs, tidy_names

_SEPARATORS = ",;\t|"
# Enough to tell a header from a title, and few enough to parse with every separator.
_SAMPLE_LINES = 10
_MOST_CANDIDATES = 10


class Header(NamedTuple):
    line: int
    """Counted from 0."""
    sep: str | None
    """None stands for any run of spaces."""


def _candidates(lines: list[bytes], needs: Needs, skip: int) -> list[int]:
    """The first line, and those that mention the most of the model's columns."""
    names = {name.casefold() for name in tidy_names(needs.required)}
    mentions = {}
    for line, text in enumerate(tidy_names(map(bytes.decode, lines[skip:])), start=skip):
        if (text := text.casefold()).strip("# ,;\t") and not text.startswith("sep="):
            words = (rf"(?<!\w){re.escape(name)}(?!\w)" for name in names if name in text)
            mentions[line] = sum(bool(re.search(word, text)) for word in words)
    most = max(mentions.values(), default=0)
    best = [line for line, count in mentions.items() if count == most][:_MOST_CANDIDATES]
    return sorted({*best, *islice(mentions, 1)})


def from_header(text: bytearray, sep: str | None) -> bytearray:
    """Text that starts at the header, with its quotation marks as Arrow takes them."""
    # NumPy writes its header as a comment.
    text = text[2:] if text.startswith(b"# ") else text
    if b'"' not in text:
        return text
    mark = re.escape((sep or " ").encode())
    # R's write.table puts a backslash before a quotation mark, where others double it.
    if b"\\" in text and re.search(rb'\\"[^\n%b]' % mark, text):
        text = text.replace(b'\\"', b'""')
    # A quotation mark opens a value only right after the separator.
    is_padded = sep not in (None, " ") and b' "' in text
    return bytearray(re.sub(rb'(%b) +"' % mark, rb'\1"', text)) if is_padded else text


def find_header(data: Text, needs: Needs, sep: str | None, skip: int) -> Header | None:
    """The first line that holds the model's columns, or else the nearest to one."""
    lines = top_lines(data, skip + HEADER_ROWS).splitlines(keepends=True)
    if sep is None and (declared := re.match(rb'"?sep=([\t -~])', data, re.I)):
        sep = declared[1].decode()

    def merit(header: Header) -> tuple[int, bool, bool, bool]:
        text = from_header(bytearray().join(lines[header.line :][:_SAMPLE_LINES]), header.sep)
        sample, mark = (text, header.sep) if header.sep else (single_spaced(text), " ")
        names = tidy_names(first_row(sample, mark))
        table, odd = parse(sample, mark, len(names))
        # A title or a comment can name the columns too, but the rows below have another width.
        fits = len(table) > sum(abs(row.width - len(names)) > 1 for row in odd)
        is_comment = lines[header.line].startswith(b"#")
        return needs.found_in(names), fits, not is_comment, header.sep is not None

    def separators(line: bytes) -> list[str | None]:
        return [sep] if sep else [*(it for it in _SEPARATORS if it.encode() in line), None]

    candidates = _candidates(lines, needs, skip)
    headers = (Header(at, mark) for at in candidates for mark in separators(lines[at]))
    return max(headers, key=merit, default=None)
