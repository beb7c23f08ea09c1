"""Keeps users' names as text in LaTeX, HTML, Markdown, plots and spreadsheets."""

import html
import re
import unicodedata
from numbers import Real
from typing import Any

import pandas as pd

_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    "“": "``",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
}
# pdfLaTeX reads accented letters, but has no Greek outside mathematics.
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].lower().replace("lamda", "lambda")
    _LATEX[_letter] = f"$\\{_name.title() if _letter.isupper() else _name}$"

_SPREADSHEET_FORMULA = re.compile(r"[\t\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


def one_line(text: object) -> str:
    """The text with a space for each run of line breaks and control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", str(text))


def escape_latex(text: str) -> str:
    signed = re.sub(r"(?<![^\s(\[])-(?=\d)", "−", text)
    quoted = re.sub(r'(?<![^\s(\[])"', "“", signed)
    return re.sub(r"-(?=-)", "-{}", quoted.translate(str.maketrans(_LATEX)))


def escape_latex_code(line: str) -> str:
    """For a typewriter font, in which each mark must come out as it was typed."""
    marks = {char: rf"\symbol{{{ord(char)}}}" for char in "\\&%$#_{}~^"}
    # A long formula may break after these, and they form no ligatures.
    marks |= {char: char + r"\allowbreak{}" for char in "+,"} | {
        char: char + "{}" for char in "-<>"
    }
    marks |= {"'": r"\textquotesingle{}", "`": _LATEX["`"], " ": "\\ "}
    # In a Python string the escape means the same as a letter that the font may lack.
    return (
        one_line(line).encode("ascii", "backslashreplace").decode().translate(str.maketrans(marks))
    )


def escape_html(text: str) -> str:
    # MathJax looks for its delimiters only within one element.
    return re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(text))


def escape_markdown(text: str) -> str:
    marked = re.sub(r"[\\`*_\[\]|#]", r"\\\g<0>", html.escape(text, quote=False))
    return marked.replace("~", "&#126;").replace("$", "<span>&#36;</span>")


def escape_mathtext(text: object) -> str:
    """For matplotlib, which reads what stands between dollar signs as mathematics."""
    return one_line(text).replace("$", r"\$")


def _inert(value: Any) -> Any:
    if isinstance(value, Real) or pd.isna(value) is True:
        return value
    # Some versions of the csv module leave a lone carriage return unquoted, to start a new row.
    text = re.sub(r"\r\n?", "\n", str(value))
    return f"'{text}" if _SPREADSHEET_FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def safe_csv(frame: pd.DataFrame, *, index: bool = False) -> str:
    """Any frame as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if index:
        frame = frame.reset_index(allow_duplicates=True)
    columns = [
        values if values.dtype.kind in "biufM" else pd.Series(map(_inert, values), dtype=object)
        for _, values in frame.reset_index(drop=True).items()
    ]
    headers = [_inert(name) for name in frame.columns]
    safe = pd.DataFrame(dict(enumerate(columns)))
    return safe.to_csv(index=False, header=headers, lineterminator="\n")
