"""Sends an audit to standard output or to a file, in the chosen format."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from zamrobust._util.files import require_free, write_files
from zamrobust.errors import InputError
from zamrobust.report.unit_names import SMALL, of_labels
from zamrobust.report.wording import target_name

_ENDINGS = {".csv": "csv", ".json": "json", ".md": "markdown", ".tex": "latex", ".html": "html"}


class Output:
    """Made before the work starts, so that a bad destination wastes none of it."""

    def __init__(self, args: Namespace, source: Path | None = None) -> None:
        self.path, self.overwrite = args.output, args.force
        ending = "" if self.path is None else self.path.suffix.lower()
        self.format = args.format or _ENDINGS.get(ending, "csv" if args.list_rows else "text")
        if args.list_rows and self.format != "csv":
            raise InputError(f"--list-rows writes CSV, so it does not go with {self.format}.")
        self._options = {"rows": True} if args.list_rows else {}
        if self.path is None:
            return
        if source is not None and self.path.resolve().is_relative_to(source.resolve()):
            what = "script" if args.command == "run" else "data"
            raise InputError(f"--output {self.path} would write over the {what}.")
        require_free([self.path], self.overwrite)

    def send(self, audit: Any, before: str = "", after: str = "", whole: bool = False) -> None:
        """Only plain text has room for words `before` and `after` the table.

        With `whole`, HTML and LaTeX are documents in place of tables.
        """
        if whole and self.format in ("html", "latex"):
            text = audit.to_report(self.format)
        else:
            text = getattr(audit, f"to_{self.format}")(**self._options)
        text = text.rstrip("\n")
        if self.format not in ("csv", "json"):
            text = text.replace("certify=True", "--certify")
            text = re.sub(r"max\\?_share(?=\s+sets)", "--max-share", text)
        if self.format == "text":
            text = "\n\n".join(filter(None, [before, text, after]))
        if self.format == "html" and not whole:
            text = f'<meta charset="utf-8">\n{text}'
        if self.path is None:
            print(text)
        else:
            write_files({self.path: text + "\n"}, self.overwrite)


def name_rows(
    audit: Any, label: str, findings: Any = None, most: int = 8, small_too: bool = False
) -> str:
    """The first labels of each set, except those so small that a table's notes name them."""
    lines = []
    for target, finding in (findings or audit.findings).items():
        labels = finding.rows if finding.groups is None else finding.groups
        if len(labels) > (0 if small_too else SMALL):
            more = f" and {len(labels) - most:,} more" * (len(labels) > most)
            first = ", ".join(of_labels(audit.sample, labels[:most]))
            lines.append(f"  {target_name(audit, target)}: {first}{more}")
            name = audit.unit or "/".join(map(str, labels.names))
    if not lines:
        return ""
    name = "(position from 0, index)" if name == "row/label" else name  # A Dask frame's pairs
    return "\n".join([f"Dropped for {label}, by {name} (--list-rows gives all):", *lines])
