"""Finds the rows or groups that turn up in the sets of many audits."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from zamrobust.question.question import Question
from zamrobust.question.shared_rows import have_same_rows

_FEWEST_SETS = 3
_CHANCE = 0.05
"""Sets drawn at random would put some unit in that many of them no more often than this."""
_MOST_FRAMES = 4
"""Each frame that is tried costs a comparison with every fit."""


class Recurrence(NamedTuple):
    audits: list[str]
    """The audits that have a set, and whose rows are known to come from one frame."""
    units: pd.Index
    """The commonest first."""
    counts: list[int]
    """How many of the sets hold each."""


def _labels_identify(question: Question) -> bool:
    """A Dask frame's labels are not at hand, and labels that repeat name no one row."""
    sample = question.sample
    labels = sample.labels if sample.source is None else sample.source.index
    return isinstance(labels, pd.Index) and labels.is_unique


def _unit(question: Question) -> str | None:
    return question.units.grouping.name if question.units.grouping else None


def _recurring(questions: Mapping[str, Question], sets: Mapping[str, pd.Index]) -> Recurrence:
    """Only the first fit's units count: the other fits were compared on no others."""
    first = next(iter(questions.values()))
    known = first.labels(np.arange(first.units.count))
    places = np.concatenate([known.get_indexer(sets[label]) for label in questions])
    counts = np.bincount(places[places >= 0], minlength=len(known))
    share = np.mean([len(sets[at]) / it.units.n_observed for at, it in questions.items()])
    by_chance = len(known) * bdtrc(counts - 1, len(questions), share)
    often = np.flatnonzero((counts >= _FEWEST_SETS) & (by_chance < _CHANCE))
    often = often[np.argsort(-counts[often], kind="stable")]
    return Recurrence(list(questions), known[often], counts[often].tolist())


def recurrences(
    questions: Mapping[str, Question], sets: Mapping[str, pd.Index]
) -> Iterator[Recurrence]:
    """One for each frame whose units recur. `sets` holds labels of rows or groups, by audit."""
    left = {label: questions[label] for label in sets if _labels_identify(questions[label])}
    for _ in range(_MOST_FRAMES):
        tally = Counter((_unit(it), one) for label, it in left.items() for one in sets[label])
        if max(tally.values(), default=0) < _FEWEST_SETS:
            return
        (unit, commonest), _ = tally.most_common(1)[0]
        alike = {label: it for label, it in left.items() if _unit(it) == unit}
        holders = (label for label in alike if commonest in set(sets[label]))
        largest = max(holders, key=lambda label: len(alike[label].sample))
        family = {largest: alike.pop(largest)}
        family |= {at: it for at, it in alike.items() if have_same_rows(family[largest], it)}
        if (found := _recurring(family, sets)).counts:
            yield found
        left = {label: it for label, it in left.items() if label not in family}
