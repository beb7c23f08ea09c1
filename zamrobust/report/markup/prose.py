"""Paragraphs of plain text, and their line breaks."""

import textwrap
from collections.abc import Iterable
from typing import Any

from zamrobust.report.markup.escaping import escape_html, escape_latex, one_line

WIDTH = 100
"""The longest line of plain text."""


def wrap(text: str, width: int = WIDTH, **options: Any) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False, **options) or [""]


class Prose(str):
    """Paragraphs of plain text. It is a string that shows as prose at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(wrap(paragraph)) for paragraph in self.split("\n\n"))

    def to_latex(self) -> str:
        """The paragraphs, escaped for a LaTeX document."""
        return escape_latex(self)

    def to_html(self) -> str:
        body = "\n".join(f"<p>{escape_html(paragraph)}</p>" for paragraph in self.split("\n\n"))
        return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:50em">{body}</div>'

    _repr_html_ = to_html


def prose_of(*paragraphs: Iterable[str]) -> Prose:
    """From each paragraph's sentences. Empty ones are left out."""
    texts = (one_line(" ".join(filter(None, sentences))) for sentences in paragraphs)
    return Prose("\n\n".join(filter(None, texts)))
