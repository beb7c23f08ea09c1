"""Names the rows or groups of small sets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from zamrobust.auditing import AuditResult
from zamrobust.question.findings import Dropped
from zamrobust.report import wording
from zamrobust.report.subject import Subject
from zamrobust.sample import Sample

SMALL = 5
"""Sets of up to this many are named."""
_NAMED_AUDITS = 3


def _plain(label: Any) -> str:
    if isinstance(label, tuple):
        return "/".join(map(_plain, label))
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
        f"{texts[label]}" + f" [{_plain(label)}]" * (uses[texts[label]] > 1)
        if label in texts
        else _plain(label)
        for label in labels
    ]


def listed(names: Sequence[str], conjunction: str = "and") -> str:
    """Names that hold commas are parted by semicolons."""
    comma = "; " if any("," in name for name in names) else ", "
    return f" {conjunction} ".join(filter(None, [comma.join(names[:-1]), *names[-1:]]))


def some_of(labels: Sequence[str], total: int) -> str:
    """Some of a table's audits: by their labels if they are few, and else by their number."""
    if len(labels) == total > 1:
        return "both results" if total == 2 else f"all {total:,} results"
    return (
        listed(list(map(str, labels)))
        if len(labels) <= _NAMED_AUDITS
        else f"{len(labels):,} results"
    )


def _in_order(labels: pd.Index) -> pd.Index:
    return labels.sort_values() if labels.dtype.kind in "iufM" else labels


def of_set(audit: AuditResult, dropped: Dropped) -> str:
    """The members of a small set, such as `state Ohio and Texas`; nothing for any other."""
    if dropped.n_drop is None or dropped.n_drop > SMALL:
        return ""
    labels = _in_order(dropped.rows if dropped.groups is None else dropped.groups)
    return _introduced(labels, of_labels(audit.sample, labels), "and")


def as_object(audit: AuditResult, dropped: Dropped) -> str:
    """The same, to follow a verb: bare labels need their noun there."""
    who = of_set(audit, dropped)
    if not who.startswith("labelled "):
        return who
    return f"the {wording.noun(audit)}{'s' * (dropped.n_drop != 1)} {who}"


def _introduced(labels: pd.Index, names: Sequence[str], conjunction: str) -> str:
    """Bare numbers would read as counts, so they follow the name of their column."""
    text = listed(names, conjunction)
    if not text[:1].isdigit():
        return text
    columns = "/".join(str(name) for name in labels.names if name is not None)
    return f"{columns or 'labelled'}{'s' * (columns == 'row' and len(names) > 1)} {text}"


def singles(subject: Subject, target: str) -> str:
    """A sentence, if the set found is one unit and others may do the same."""
    audit = subject.result
    if audit[target].n_drop != 1:
        return ""
    labels, noun = subject.known_singles[target], wording.noun(audit)
    if labels is None:
        return f"Other single {noun}s may do it too."
    if len(labels) < 2:
        return f"No other single {noun} does."
    who = ""
    if len(labels) <= SMALL:
        who = f": {_introduced(labels, of_labels(audit.sample, _in_order(labels)), 'or')}"
    return f"Any one of {len(labels):,} {noun}s does it{who}."
