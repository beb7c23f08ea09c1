"""A table as LaTeX that needs booktabs alone. LaTeX itself picks the font and breaks the pages."""

import re
from collections.abc import Sequence

from zamrobust.errors import InputError
from zamrobust.report.markup.escaping import escape_latex
from zamrobust.report.markup.prose import wrap

Cells = Sequence[str]
_SHORTEST_HEADER_LINE = 8
"""So that "At least" stays on one line over a column of small numbers."""
LONGEST_LINE = 24
"""Longer text is set on several lines, so that one name does not shrink the whole table."""
_SURELY_ONE_PAGE = 16
"""A table of no more lines is written as a plain float, which is easier to edit."""

_TEMPLATE = r"""<% macro tabular(body) %>
\def\zrtable{\begin{tabular}{@{}<< aligns >>@{}}
\toprule
<< header >> \\
\midrule
<< body >>
\bottomrule
\end{tabular}}
% Puts the table in box 0, in the largest font that fits the line.
\def\zrtry#1{\ifdim\wd0>\linewidth\sbox0{#1}\fi}
\def\zrfit{\setlength{\tabcolsep}{3pt}\sbox0{\small\zrtable}%
  \zrtry{\footnotesize\zrtable}\zrtry{\scriptsize\zrtable}%
  \zrtry{\ifdefined\resizebox\resizebox{\linewidth}{!}{\scriptsize\zrtable}%
    \else\setlength{\tabcolsep}{2pt}\tiny\zrtable\fi}}
<%- endmacro %>
% Needs \usepackage{booktabs}. With graphicx, a table too wide for any font is scaled.
<% if short %>
\begin{table}[htbp]
\centering
<< caption >>
<< tabular(panels|join('\n\\addlinespace\n' if heads else '\n')) >>
\smallskip\zrfit\usebox0
<% if notes %>
\par\smallskip<< notes >>
<% endif %>
\end{table}
<% else %>
\par\begingroup
\def\zrcaption{<< caption >>}
\def\zrnotes{<< notes >>}
<< tabular('\\zrrows') >>
% Gathers rows, and starts a new float whenever they would outgrow the page.
\def\zrrows{}\def\zrroom{.85\textheight}
\def\zrfloat#1{\begin{table}[htbp]\centering\zrcaption\par\smallskip\zrfit\usebox0\par
  \smallskip#1\end{table}\def\zrcaption{(continued)}}
\def\zradd#1{\let\zrkept\zrrows
  \ifx\zrkept\empty\def\zrrows{#1}\else
    \expandafter\def\expandafter\zrrows\expandafter{\zrrows<< '\\addlinespace' if heads >>#1}%
    \zrfit\ifdim\dimexpr\ht0+\dp0>\zrroom
      \let\zrrows\zrkept\zrfloat{}\def\zrrows{#1}\fi\fi}
<% for panel in panels %>
<% if loop.last %>
\sbox2{\zrnotes}\edef\zrroom{\the\dimexpr\zrroom-\ht2-\dp2\relax}
<% endif %>
\zradd{<< panel >>}
<% endfor %>
\zrfit\sbox2{\zrnotes}
\ifdim\dimexpr\ht0+\dp0+\ht2+\dp2>.9\textheight
  \zrfloat{}\begin{table}[htbp]\zrnotes\end{table}%
\else\zrfloat{\zrnotes}\fi
\endgroup
<% endif %>"""


def _cell(lines: list[str], align: str, anchor: str) -> str:
    """Several lines make a small table of their own."""
    text = r"\\".join(map(escape_latex, lines))
    if len(lines) == 1:
        return text
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{align}@{{}}}}{text}\end{{tabular}}"


def _header(headers: Cells, rows: Sequence[Cells], aligns: str) -> str:
    """A header wraps to the width of its cells, but never within a word."""
    cells = []
    for at, (header, align) in enumerate(zip(headers, aligns, strict=True)):
        longest = max(map(len, [*header.split(), *(row[at] for row in rows)]), default=0)
        width = min(max(longest, _SHORTEST_HEADER_LINE), LONGEST_LINE)
        cells.append(_cell(wrap(header, width), align, "b"))
    return " & ".join(cells)


def render_latex(
    headers: Cells,
    body: Sequence[tuple[bool, Cells]],
    numeric: Sequence[bool],
    title: str,
    label: str | None,
    notes: Sequence[str],
    name_width: int,
) -> str:
    """Each row of the `body` says whether it is indented. No page breaks before one that is."""
    from jinja2 import Environment

    if label and re.search(r"[\\{}%#~\n]", label):
        raise InputError(f"A LaTeX label cannot hold \\, braces, %, # or ~, as {label!r} does.")
    aligns = "".join("r" if is_number else "l" for is_number in numeric)
    panels, depth = list[str](), 0
    for is_indented, row in body:
        lines = [
            [cell] if is_number else wrap(cell, name_width)
            for cell, is_number in zip(row, numeric, strict=True)
        ]
        cells = " & ".join(_cell(*pair, "t") for pair in zip(lines, aligns, strict=True))
        above = f"{panels.pop()}\n" if is_indented and panels else ""
        panels.append(above + r"\quad " * is_indented + cells + r" \\")
        depth += max(map(len, lines), default=1)
    # Without a caption, a float has no number for its label to refer to.
    caption = rf"\caption{{{escape_latex(title)}}}" * bool(title or label)
    text = "\n".join(map(escape_latex, notes))
    engine = Environment("<%", "%>", "<<", ">>", "<#", "#>", trim_blocks=True)
    return engine.from_string(_TEMPLATE).render(
        short=depth <= _SURELY_ONE_PAGE,
        caption=caption + rf"\label{{{label}}}" * bool(label),
        aligns=aligns,
        header=_header(headers, [row for _, row in body], aligns),
        heads=len(panels) < len(body),
        panels=panels,
        notes=rf"\parbox{{\linewidth}}{{\footnotesize\raggedright {text}}}" * bool(text),
    )
