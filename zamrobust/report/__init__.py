"""Audits as tables, sentences and plots."""

from zamrobust.report.export import safe_csv
from zamrobust.report.prose import Prose
from zamrobust.report.table import Table, render_frame

__all__ = ["Prose", "Table", "render_frame", "safe_csv"]
