"""Names the rows or groups of small sets."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd

from zamrobust.auditing import AuditResult
from zamrobust.question.findings import Dropped
from zamrobust.report import wording
from zamrobust.report.subject import Subject
from zamrobust.sample import Sample

SMALL = 5
"""Sets of up to this many are named."""


def plain(label: Any) -> str:
    """A label as text, without a midnight or a trailing `.0`."""
    if isinstance(label, tuple):
        return "/".join(map(plain, label))
    if isinstance(label, pd.Timestamp) and label == label.normalize():
        return str(label.date())
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def value_labels(sample: Sample, column: Any) -> Mapping[Any, str]:
    """What a Stata file calls the column's codes."""
    columns = {} if sample.source is None else sample.source.attrs.get("value_labels", {})
    return dict(columns.get(column, {}))


def of_labels(sample: Sample, labels: pd.Index) -> list[str]:
    """Each label as text: its value label if the frame has one, with the code if that repeats."""
    texts = value_labels(sample, labels.name)
    uses = Counter(texts.values())
    return [
        f"{texts[label]}" + f" [{plain(label)}]" * (uses[texts[label]] > 1)
        if label in texts
        else plain(label)
        for label in labels
    ]


def of_units(sample: Sample, labels: pd.Index, noun: str, conjunction: str = "and") -> str:
    """Such as `Ohio and Texas`. Numbers would read as counts, so they follow their column's name.

    Where the column has none, the `noun` stands in for it.
    """
    if labels.names == ["row", "label"]:
        # A Dask frame's labels may repeat, so its rows go by their numbers.
        labels, noun = labels.get_level_values("row").rename(None), "row"
    elif labels.names == [None, "position"] and labels.unique(0).tolist() == ["unlabelled"]:
        labels = labels.get_level_values("position")
    names = of_labels(sample, labels.sort_values() if labels.dtype.kind in "iufM" else labels)
    text = wording.listed(names, conjunction)
    if not text[:1].isdigit():
        return text
    lead = "/".join(str(name) for name in labels.names if name is not None) or noun
    is_plural = lead in ("row", "group", "position") and len(names) > 1 and conjunction == "and"
    return f"{lead}{'s' * is_plural} {text}"


def members(dropped: Dropped) -> pd.Index:
    return dropped.rows if dropped.groups is None else dropped.groups


def of_set(audit: AuditResult, dropped: Dropped, noun: str = "labelled") -> str:
    """The members of a small set, and nothing for any other. The default `noun` follows a count."""
    if dropped.n_drop is None or dropped.n_drop > SMALL:
        return ""
    return of_units(audit.sample, members(dropped), noun)


def singles(subject: Subject, target: str) -> str:
    """If the set found is one unit: a sentence on which others do the same."""
    audit = subject.result
    if audit[target].n_drop != 1:
        return ""
    labels, noun = subject.known_singles[target], wording.noun(audit)
    if labels is None:
        return f"Other single {noun}s may do it too."
    if len(labels) < 2:
        # Others may take p past the level, by less than the bootstrap's own error.
        has_margin = audit.inference and audit.inference.margin and target not in ("sign", "half")
        return f"No other single {noun} does{' so beyond Monte Carlo error' * bool(has_margin)}."
    others = labels[~labels.isin(members(audit[target]))]
    # Rows that share a label cannot be told apart by it.
    if len(labels) > SMALL or len(others) != len(labels) - 1:
        return f"Any one of {len(labels):,} {noun}s does it."
    return f"So does {of_units(audit.sample, others, noun, 'or')} by itself."
