"""Tables, paragraphs, code and figures as one HTML page or LaTeX document that stands alone."""

import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from zamrobust.errors import InputError
from zamrobust.report.markup.escaping import escape_html, escape_latex, escape_latex_code, one_line

_PAGE = """\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>%s</title>
<style>
body{font:15px/1.4 system-ui,sans-serif;color:#111;background:#fff;max-width:68em;margin:2em auto;
  padding:0 1em;overflow-wrap:break-word}
h2{font-size:1.2em;margin:2em 0 .5em;padding-top:.5em;border-top:1px solid #bbb;break-after:avoid}
a{color:#14375a}
caption{font-weight:600}
img{display:block;max-width:100%%;margin:1em 0}
pre{font-size:.85em;white-space:pre-wrap;overflow-wrap:anywhere;background:#f3f5f8;padding:.6em}
tr,img{break-inside:avoid}
@page{margin:15mm}
@media print{
  body{font-size:8pt;margin:0;padding:0}
  h2[id]{break-before:page;margin-top:0;border:0}
  a{color:inherit;text-decoration:none}
  img{width:135mm;margin:.5em 0}
  td,th{padding-block:.1em!important}
  pre,p{margin:.3em 0}
  pre{padding:.3em}
  .zamrobust{overflow:visible!important}
}
</style>
</head>
<body>
%s
</body>
</html>
"""
_LATEX = r"""\documentclass[10pt]{article}
\usepackage{iftex,booktabs,graphicx,lmodern}
\usepackage[margin=2cm]{geometry}
\makeatletter
\ifPDFTeX
  \usepackage[T1]{fontenc}
  %% A letter that pdfLaTeX lacks is set as a question mark.
  \def\UTFviii@undefined@err#1{?}
\fi
%% Tables stay under their headings.
\renewenvironment{table}[1][]{\par\medskip\noindent\minipage{\linewidth}}{\endminipage\par\medskip}
\def\caption#1{\par{\raggedright\bfseries#1\par}}
\makeatother
\setlength{\parindent}{0pt}\setlength{\parskip}{3pt}\raggedright
\begin{document}\small
%s
\end{document}
"""


class Block(Protocol):
    def to_html(self) -> str: ...

    def to_latex(self) -> str: ...


@dataclass
class Heading:
    text: str
    level: int = 2
    anchor: str = ""
    """A heading that has one can be linked to, and starts a page on paper."""

    def to_html(self) -> str:
        name = f' id="{self.anchor}"' * bool(self.anchor)
        return f"<h{self.level}{name}>{escape_html(one_line(self.text))}</h{self.level}>"

    def to_latex(self) -> str:
        command = r"\clearpage" * bool(self.anchor) + "\\" + "sub" * (self.level - 1) + "section*"
        return f"{command}{{{escape_latex(one_line(self.text))}}}"


@dataclass
class Code:
    text: str

    def to_html(self) -> str:
        return f"<pre>{html.escape(self.text)}</pre>"

    def to_latex(self) -> str:
        lines = "\\par\n".join(map(escape_latex_code, self.text.split("\n")))
        return rf"{{\ttfamily\scriptsize\parskip=0pt {lines}\par}}"


def html_page(title: str, parts: Iterable[str]) -> str:
    return _PAGE % (html.escape(one_line(title)), "\n".join(parts))


def document(format: str, title: str, blocks: Iterable[Block]) -> str:
    """Each block is written as soon as it is made, so that no figure is held for long."""
    if format == "html":
        return html_page(title, (block.to_html() for block in blocks))
    if format == "latex":
        return _LATEX % "\n\n".join(block.to_latex() for block in blocks)
    raise InputError(f"format must be 'html' or 'latex', not {format!r}.")
