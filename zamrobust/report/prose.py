"""A string of paragraphs that shows as prose."""

from collections.abc import Iterable

from zamrobust.report.escape import escape_html, escape_latex, one_line
from zamrobust.report.grid import wrap


class Prose(str):
    """Paragraphs of plain text. It is a string that shows as prose at a prompt or in a notebook."""

    @classmethod
    def of(cls, *paragraphs: Iterable[str]) -> "Prose":
        """From each paragraph's sentences. Empty ones are left out."""
        texts = (one_line(" ".join(filter(None, sentences))) for sentences in paragraphs)
        return cls("\n\n".join(filter(None, texts)))

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(wrap(paragraph)) for paragraph in self.split("\n\n"))

    def to_latex(self) -> str:
        """The paragraphs, escaped for a LaTeX document."""
        return escape_latex(self)

    def to_html(self) -> str:
        body = "\n".join(f"<p>{escape_html(paragraph)}</p>" for paragraph in self.split("\n\n"))
        return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:50em">{body}</div>'

    _repr_html_ = to_html
