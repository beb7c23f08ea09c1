"""A figure inside a document's own text, so that the document is one file."""

import base64
import html
import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.path import Path

from zamrobust.report.markup.escaping import escape_latex, one_line

_INCHES = 7.2, 4.6
# A fixed place for the axes: finding one would draw the figure twice more.
_AXES = 0.15, 0.24, 0.8, 0.75
_LITERAL = (
    r"\def\zrpdf#1{\ifdefined\pdfliteral\pdfliteral{#1}\else\ifdefined\pdfextension"
    r"\pdfextension literal{#1}\else\special{pdf:content #1}\fi\fi}"
)
_OPERATORS = {Path.MOVETO: "m", Path.LINETO: "l", Path.CURVE4: "c"}


def _numbers(values: Any) -> str:
    return " ".join(f"{round(value, 2):g}" for value in values)


def _on_white(color: Any) -> str:
    red, green, blue, alpha = (*color, 1)[:4]
    return _numbers(1 - alpha * (1 - np.array([red, green, blue])))


class _LatexPicture(RendererBase):
    """Shapes as PDF operators, and words as LaTeX.

    Matplotlib's PGF backend would need LaTeX to be installed where the document is written.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def flipy(self) -> bool:
        return False

    def draw_path(self, gc: Any, path: Any, transform: Any, rgbFace: Any = None) -> None:
        steps = [
            "h" if code == Path.CLOSEPOLY else f"{_numbers(points)} {_OPERATORS[code]}"
            for points, code in path.iter_segments(transform)
        ]
        stroked = gc.get_linewidth() > 0 and gc.get_rgb()[3] > 0
        filled = rgbFace is not None and (*rgbFace, 1)[3] > 0
        if not steps or not (stroked or filled):
            return
        state = [f"{_on_white(gc.get_rgb())} RG {gc.get_linewidth():.2f} w"]
        if filled:
            state.append(f"{_on_white(rgbFace)} rg")
        if (dashes := gc.get_dashes()[1]) is not None:
            state.append(f"[{_numbers(dashes)}] 0 d")
        if clip := gc.get_clip_rectangle():
            state.append(f"{_numbers(clip.bounds)} re W n")
        paint = "B" if stroked and filled else "S" if stroked else "f"
        self.lines.append(rf"\put(0,0){{\zrpdf{{q {' '.join([*state, *steps])} {paint} Q}}}}")

    def draw_text(  # type: ignore[override]
        self, gc: Any, x: float, y: float, s: str, prop: Any, angle: float, **_: Any
    ) -> None:
        words = rf"\fontsize{{{prop.get_size_in_points():.1f}}}{{0}}\selectfont {escape_latex(s)}"
        # Without its height, the box turns about the start of its baseline, as matplotlib means.
        box = rf"\rotatebox{{{angle:g}}}{{\smash{{{words}}}}}" if angle else words
        self.lines.append(rf"\put({x:.1f},{y:.1f}){{{box}}}")


@contextmanager
def _plain_style() -> Iterator[None]:
    """The user's own style might not fit the fixed layout."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": ""}
    with style.context(["default", settings]), warnings.catch_warnings():
        # Words are set in the reader's fonts, so the letters that matplotlib lacks do not matter.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class EmbeddedFigure:
    """It is unknown to pyplot, so it opens no window and needs no closing."""

    def __init__(self, description: str, draw: Callable[[Axes], object]) -> None:
        with _plain_style():
            self._figure, self._description = Figure(_INCHES, dpi=72), description
            ax = self._figure.add_axes(_AXES)
            ax.spines[["top", "right"]].set_visible(False)
            draw(ax)

    def to_html(self) -> str:
        text = io.StringIO()
        with _plain_style():
            self._figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        data = base64.b64encode(re.sub(r"\s*\n\s*", " ", text.getvalue()).encode()).decode()
        description = html.escape(one_line(self._description))
        return f'<img alt="{description}" src="data:image/svg+xml;base64,{data}">'

    def to_latex(self) -> str:
        picture = _LatexPicture()
        with _plain_style():
            self._figure.draw(picture)
        width, height = self._figure.bbox.size
        opening = rf"\setlength{{\unitlength}}{{1bp}}\begin{{picture}}({width:g},{height:g})"
        body = "\n".join([opening + r"\sffamily", *picture.lines, r"\end{picture}"])
        return f"{_LITERAL}\n\\scalebox{{.8}}{{{body}}}"
