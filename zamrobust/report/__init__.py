"""Audits as tables, sentences and plots."""

from zamrobust.report.markup.escaping import safe_csv
from zamrobust.report.markup.plain_table import Table, render_frame
from zamrobust.report.markup.prose import Prose

__all__ = ["Prose", "Table", "render_frame", "safe_csv"]
