"""A replication's files: tables, plots and one page that holds them all."""

import base64
import io
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from zamrobust import __version__
from zamrobust.report import safe_csv
from zamrobust.studies.carriers import concentration_table, frame_with_concentration
from zamrobust.studies.result import StudyResult
from zamrobust.studies.study import Study

_PAGE_NAME = "report.html"
_CAPTIONS = {
    "forest": "Each estimate and its 95% interval, with all rows and without each set found.",
    "path": "{case}: the estimate and its interval as rows are dropped.",
    "leverage": "{case}: the rows that flip the sign, by residual and leverage.",
}

_SECTION = """\
<section id="{{ study.key }}">
<h2>{{ study.title }}</h2>
<p>{{ study.about }}</p>
<p class="verdict{{ '' if result.ok else ' mismatch' }}"><b>{{ result.verdict() }}</b></p>
{% for table in tables %}{{ table.to_html()|safe }}
{% endfor %}
{% for caption, image in figures %}
<figure><img alt="{{ caption }}" src="data:image/png;base64,{{ image }}">
<figcaption>{{ caption }}</figcaption></figure>
{% endfor %}
{% if figures %}
<details><summary>The refit without each set found</summary>
{{ result.audits.to_html()|safe }}
</details>
{% endif %}
</section>"""

_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Case studies reproduced with zamrobust</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 3rem }
table { font-size: 14px; line-height: 1.3 }
nav a { margin-right: 1.2rem; white-space: nowrap }
figure { margin: 2rem 0 }
img { width: 46rem; max-width: 100% }
figcaption, footer { font-size: 13px; color: #555 }
footer { margin-top: 3rem }
summary { cursor: pointer }
.verdict { border-left: 4px solid #555; background: #f4f4f4; padding: .6rem 1rem }
.verdict b { font-weight: 500 }
.mismatch { border-color: #b00020; background: #fdecef }
.advice { white-space: pre-line; overflow-wrap: anywhere }
</style>
</head>
<body>
<h1>Case studies reproduced with zamrobust</h1>
<p>How few rows must be dropped to flip an estimate's <i>sign</i>, to change its
<i>significance</i>, or to do <i>both</i>, so that it is significant with the opposite sign?
Each table sets the published figures beside our own from the same data, then adds the smallest
set that our search found and the size below which no set can do it.</p>
<nav>
{% for result in results %}<a href="#{{ result.study.key }}">{{ result.study.title }}</a>
{% endfor %}
</nav>
{% for section in sections %}{{ section|safe }}
{% endfor %}
{% for key, advice in skipped.items() %}
<h2>Not run: {{ key|title }}</h2>
<p class="advice">{{ advice }}</p>
{% endfor %}
<footer>Made by zamrobust {{ version }}.</footer>
</body>
</html>
"""


def _render(template: str, **values: Any) -> str:
    from jinja2 import Environment

    return Environment(autoescape=True, trim_blocks=True).from_string(template).render(values)


def _plots(result: StudyResult) -> dict[str, bytes]:
    from matplotlib import pyplot

    featured = result.audits[result.study.featured]
    plots: list[Any] = [result.audits.plot, featured.plot, featured.plot_leverage]
    images = {}
    for kind, plot in zip(_CAPTIONS, plots, strict=True):
        figure, buffer = plot().figure, io.BytesIO()
        if not result.ok:
            figure.suptitle("MISMATCH: these are not the study's results")
        figure.savefig(buffer, format="png", dpi=150)
        pyplot.close(figure)
        images[kind] = buffer.getvalue()
    return images


def html_section(result: StudyResult, images: Mapping[str, bytes] | None = None) -> str:
    figures = [
        (_CAPTIONS[kind].format(case=result.study.featured), base64.b64encode(image).decode())
        for kind, image in (images or {}).items()
    ]
    tables = [replace(result.table(), title=""), concentration_table(result)]
    return _render(_SECTION, study=result.study, result=result, tables=tables, figures=figures)


def _names(study: Study) -> list[str]:
    endings = [".csv", ".md", ".tex", *(f"-{kind}.png" for kind in _CAPTIONS)]
    return [study.key + ending for ending in endings]


def file_names(studies: Iterable[Study]) -> list[str]:
    return [*(name for study in studies for name in _names(study)), _PAGE_NAME]


def folder_contents(
    results: list[StudyResult], skipped: Mapping[str, str]
) -> dict[str, str | bytes]:
    """The files by name, the page last."""
    contents, sections = dict[str, str | bytes](), []
    for result in results:
        tables, images = [result.table(), concentration_table(result)], _plots(result)
        texts = [
            safe_csv(frame_with_concentration(result)),
            "\n\n".join(table.to_markdown() for table in tables) + "\n",
            "\n\n".join(table.to_latex() for table in tables) + "\n",
        ]
        contents.update(zip(_names(result.study), [*texts, *images.values()], strict=True))
        sections.append(html_section(result, images))
    contents[_PAGE_NAME] = _render(
        _PAGE, results=results, sections=sections, skipped=skipped, version=__version__
    )
    return contents
