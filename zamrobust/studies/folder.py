"""A replication's files: tables, plots and one page that holds them all."""

import base64
import io
from collections.abc import Iterable, Mapping
from dataclasses import replace
from html import escape
from typing import Any

from zamrobust import __version__
from zamrobust.report import safe_csv
from zamrobust.report.markup.document import Code, Heading, html_page
from zamrobust.studies.result import StudyResult
from zamrobust.studies.study import Study

_PAGE_NAME = "report.html"
_CAPTIONS = {
    "forest": "Each estimate and its 95% interval, with all rows and without each set found.",
    "path": "{case}: the estimate and its interval as rows are dropped.",
    "leverage": "{case}: the rows that flip the sign, by residual and leverage.",
}
_TITLE = "Case studies reproduced with zamrobust"
_INTRODUCTION = """\
<p>How few rows must be dropped to flip an estimate's <i>sign</i>, to change its
<i>significance</i>, or to do <i>both</i>, so that it is significant with the opposite sign?
Each table sets the published figures beside our own from the same data, then adds the smallest
set that our search found and the size below which no set can do it.</p>"""


def _plots(result: StudyResult) -> list[bytes]:
    """In the order of the captions."""
    from matplotlib import pyplot

    featured = result.audits[result.study.featured]
    plots: list[Any] = [result.audits.plot, featured.plot, featured.plot_leverage]
    images = []
    for plot in plots:
        figure, buffer = plot().figure, io.BytesIO()
        if not result.ok:
            figure.suptitle("MISMATCH: these are not the study's results")
        figure.savefig(buffer, format="png", dpi=150)
        pyplot.close(figure)
        images.append(buffer.getvalue())
    return images


def html_section(result: StudyResult) -> str:
    study, shade = result.study, "#f4f4f4" if result.ok else "#fdc9d0"
    parts = [
        Heading(study.title, anchor=study.key).to_html(),
        f"<p>{escape(study.about)}</p>",
        f'<p style="background:{shade};padding:.6em 1em"><b>{escape(result.verdict())}</b></p>',
        replace(result.table(), title="").to_html(),
        result.carriers().to_html(),
    ]
    return "\n".join(parts)


def _figure(caption: str, image: bytes) -> str:
    source, caption = base64.b64encode(image).decode(), escape(caption)
    return f'<img alt="{caption}" width="736" src="data:image/png;base64,{source}"><p>{caption}</p>'


def _names(study: Study) -> list[str]:
    endings = [".csv", ".md", ".tex", *(f"-{kind}.png" for kind in _CAPTIONS)]
    return [study.key + ending for ending in endings]


def file_names(studies: Iterable[Study]) -> list[str]:
    return [*(name for study in studies for name in _names(study)), _PAGE_NAME]


def folder_contents(
    results: list[StudyResult], skipped: Mapping[str, str]
) -> dict[str, str | bytes]:
    """The files by name, the page last."""
    links = (f'<a href="#{it.study.key}">{escape(it.study.title)}</a>' for it in results)
    page = [Heading(_TITLE, 1).to_html(), _INTRODUCTION, f"<nav>{' · '.join(links)}</nav>"]
    contents: dict[str, str | bytes] = {}
    for result in results:
        tables, images = [result.table(), result.carriers()], _plots(result)
        texts = [
            safe_csv(result.to_frame()),
            "\n\n".join(table.to_markdown() for table in tables) + "\n",
            "\n\n".join(table.to_latex() for table in tables) + "\n",
        ]
        contents.update(zip(_names(result.study), [*texts, *images], strict=True))
        captions = (caption.format(case=result.study.featured) for caption in _CAPTIONS.values())
        page += [html_section(result), *map(_figure, captions, images)]
        summary = "<summary>The refit without each set found</summary>"
        page.append(f"<details>{summary}{result.audits.to_html()}</details>")
    for key, advice in skipped.items():
        page += [Heading(f"Not run: {key.title()}").to_html(), Code(advice).to_html()]
    page.append(f"<footer>Made by zamrobust {__version__}.</footer>")
    return contents | {_PAGE_NAME: html_page(_TITLE, page)}
