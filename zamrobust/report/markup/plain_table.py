"""One table of plain strings, rendered as text, Markdown, LaTeX and HTML."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, zip_longest
from numbers import Integral, Real
from typing import Any

import pandas as pd

from zamrobust.errors import InputError
from zamrobust.report.markup.escaping import escape_html, escape_markdown, one_line
from zamrobust.report.markup.latex_table import LONGEST_LINE, render_latex
from zamrobust.report.markup.prose import WIDTH, wrap

FORMATS = ("text", "markdown", "latex", "html")
_GAP = 2
_NARROWEST_TEXT = 19
"""Text columns are narrowed no further, which keeps the name of an indented target whole."""
# tabulate strips leading spaces, so private-use characters hold the indent's place.
_INDENT = "\ue000" * 2

_HTML = """\
<div class="zamrobust tex2jax_ignore mathjax_ignore" style="overflow-x:auto">
<table style="border-collapse:collapse;border-top:2px solid;border-bottom:2px solid;\
font-variant-numeric:tabular-nums">
{% if table.title %}
<caption style="caption-side:top;text-align:left;padding:.4em 0;color:inherit">\
{{ table.title|text }}</caption>
{% endif %}
<thead><tr style="border-bottom:1px solid">
{% for header in table.headers %}
<th scope="col" style="{{ styles[loop.index0] }};white-space:normal;vertical-align:bottom">\
{{ header|text }}</th>
{% endfor %}
</tr></thead>
<tbody>
{% for row in table.rows %}
{% set at = loop.index0 %}
<tr{% if at in table.heads %} style="font-weight:600;border-top:1px solid #8886"{% endif %}>
{%- for cell in row %}
<td style="{{ styles[loop.index0] }}\
{{ ';padding-left:1.8em' if loop.first and table.is_indented(at) }}\
{{ ';white-space:nowrap' if loop.first and cell|length < 20 }}">\
{% if loop.first and cell in table.links %}\
<a href="#{{ table.links[cell]|e }}">{{ cell|text }}</a>{% else %}{{ cell|text }}{% endif %}</td>
{%- endfor %}
</tr>
{% endfor %}
</tbody>
</table>
{% for note in table.notes %}
<p style="font-size:.9em;margin:.3em 0;max-width:60em">{{ note|text }}</p>
{% endfor %}
</div>"""


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    whole = isinstance(value, Integral) or 1e3 <= abs(float(value)) < 1e15
    return f"{round(value):,}" if whole else f"{value:.4g}"


def _name(label: Any) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return " ".join(str(part) for part in parts if part is not None)


def _longest(texts: Sequence[str]) -> int:
    return max([1, *map(len, texts)])


def _is_numeric(values: pd.Series) -> bool:
    """Numbers, or mostly strings such as `-4.5 (5.9)` and `12%`."""
    cells = [cell for cell in map(_cell, values) if cell]
    return 2 * sum(cell.lstrip("+-−([<>=. ")[:1].isdigit() for cell in cells) > len(cells)


@dataclass(repr=False)
class Table:
    """A table that writes itself in each format. Its strings are plain text, and are escaped."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]
    """Numeric columns are set flush right, and their numbers are never broken."""
    title: str = ""
    notes: Sequence[str] = ()
    heads: Sequence[int] = ()
    """The rows that head a panel. If there are any, the other rows are indented."""
    links: Mapping[str, str] = field(default_factory=dict)
    """In HTML, the place on the page that a row's first cell leads to, by that cell's text."""
    name_width: int = LONGEST_LINE
    """In LaTeX, the characters after which text wraps."""

    def __post_init__(self) -> None:
        self.headers = [one_line(header) for header in self.headers]
        self.rows = [[one_line(cell) for cell in row] for row in self.rows]
        self.title, self.notes = one_line(self.title), [one_line(it) for it in self.notes if it]

    @classmethod
    def from_panels(
        cls,
        headers: Mapping[str, str],
        panels: Sequence[Sequence[Mapping[str, str]]],
        title: str,
        notes: Iterable[str],
    ) -> "Table":
        """Rows map the headers' keys to cells. The first row of a panel heads it."""
        cells = [[row.get(key, "") for key in headers] for panel in panels for row in panel]
        heads = [0, *accumulate(map(len, panels))][:-1]
        numeric = [key not in ("name", "check") for key in headers]
        return cls(list(headers.values()), cells, numeric, title, list(notes), heads)

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, *, title: str = "", notes: Sequence[str] = (), index: bool = False
    ) -> "Table":
        """Any frame. Floats keep four significant digits; pass strings for any other format."""
        headers = [_name(label) for label in frame.columns]
        columns = [[_cell(value) for value in values] for _, values in frame.items()]
        numeric = [_is_numeric(values) for _, values in frame.items()]
        if index:
            headers.insert(0, _name(tuple(frame.index.names)))
            columns.insert(0, [_name(label) for label in frame.index])
            numeric.insert(0, False)
        return cls(headers, list(zip(*columns, strict=True)), numeric, title, notes)

    @property
    def _aligns(self) -> list[str]:
        return ["right" if numeric else "left" for numeric in self.numeric]

    def is_indented(self, at: int) -> bool:
        return bool(self.heads) and at not in self.heads

    def _widths(self, rows: list[list[str]]) -> list[int]:
        """Until the table fits: headers wrap, then text, and last the widest columns of numbers."""
        room = WIDTH - _GAP * (len(self.headers) - 1)
        columns = list(zip(self.headers, *rows, strict=True))
        widths = list(map(_longest, columns))
        if sum(widths) > room:
            widths = [_longest([*header.split(), *cells]) for header, *cells in columns]
        texts = [at for at, is_number in enumerate(self.numeric) if not is_number]
        while sum(widths) > room and any(widths[at] > _NARROWEST_TEXT for at in texts):
            widths[max(texts, key=widths.__getitem__)] -= 1
        for at in sorted(range(len(widths)), key=widths.__getitem__, reverse=True):
            if sum(widths) > room and self.numeric[at]:
                widths[at] = min(_longest(" ".join(columns[at]).split()), _NARROWEST_TEXT)
        return widths

    def to_text(self) -> str:
        """Plain text, within 100 columns where the numbers allow."""
        from tabulate import simple_separated_format, tabulate

        rows = [list(row) for row in self.rows]
        for at in filter(self.is_indented, range(len(rows))):
            rows[at][0] = _INDENT + rows[at][0]
        widths = self._widths(rows)
        headers = list(map(wrap, self.headers, widths))
        depth = max(map(len, headers), default=0)
        headers = [[""] * (depth - len(lines)) + lines for lines in headers]
        grid = [*zip(*headers, strict=True), ["-" * width for width in widths]]
        for row in rows:
            # Among panels, a hanging line would pass for a row.
            first = wrap(row[0], widths[0], subsequent_indent=_INDENT * (not self.heads))
            grid += zip_longest(first, *map(wrap, row[1:], widths[1:]), fillvalue="")
        style = simple_separated_format(" " * _GAP)
        body = tabulate(grid, tablefmt=style, colalign=self._aligns, disable_numparse=True)
        notes = [line for note in self.notes for line in wrap(note, subsequent_indent="  ")]
        parts = ["\n".join(wrap(self.title)), body.replace(_INDENT, "  "), "\n".join(notes)]
        return "\n\n".join(filter(None, parts))

    def to_markdown(self) -> str:
        """A pipe table, between its title and its notes."""
        from tabulate import tabulate

        rows = [[escape_markdown(cell) for cell in row] for row in self.rows]
        for at in self.heads:
            rows[at][0] = f"**{rows[at][0].strip()}**"
        headers = [escape_markdown(header) for header in self.headers]
        rows = rows or [[""] * len(headers)]
        body = tabulate(rows, headers, "pipe", colalign=self._aligns, disable_numparse=True)
        parts = [escape_markdown(self.title), body, *map(escape_markdown, self.notes)]
        return "\n\n".join(filter(None, parts))

    def to_latex(self, caption: str | None = None, label: str | None = None) -> str:
        """A `table` float for booktabs. The caption is plain text, and defaults to the title."""
        title = self.title if caption is None else one_line(caption)
        body = [(self.is_indented(at), row) for at, row in enumerate(self.rows)]
        return render_latex(
            self.headers, body, self.numeric, title, label, self.notes, self.name_width
        )

    def to_html(self) -> str:
        """A fragment that carries its own styles."""
        from jinja2 import Environment

        engine = Environment(trim_blocks=True)
        engine.filters["text"] = escape_html
        styles = [
            "padding:.25em .7em;text-align:" + ("right;white-space:nowrap" if numeric else "left")
            for numeric in self.numeric
        ]
        return engine.from_string(_HTML).render(table=self, styles=styles)

    __repr__ = to_text
    _repr_html_ = to_html


def render_frame(frame: pd.DataFrame, format: str = "text", **options: Any) -> str:
    """Any frame as `"text"`, `"markdown"`, `"latex"` or `"html"`. See `Table.from_frame`."""
    if format not in FORMATS:
        raise InputError(f"format must be one of {FORMATS}, not {format!r}.")
    return getattr(Table.from_frame(frame, **options), f"to_{format}")()
