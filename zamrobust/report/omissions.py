"""The fits that a table of audits leaves out, and what its maker has to add."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from zamrobust.report import number_formats, wording


class Omissions(NamedTuple):
    skipped: Mapping[str, str]
    left_out: Mapping[str, int]
    notes: Sequence[str]

    def remarks(self) -> Iterator[str]:
        yield from self.notes
        for which, count in self.left_out.items():
            yield f"Left out: {number_formats.plural(count, 'fit')} {which}."

    def reasons(self) -> Iterator[str]:
        for reason, labels in wording.by_phrase(self.skipped).items():
            yield f"Skipped {wording.listed(labels)}: {reason}"

    def json_fields(self) -> dict[str, Any]:
        return {
            "skipped": [{"label": at, "reason": why} for at, why in self.skipped.items()],
            "left_out": [{"reason": why, "count": count} for why, count in self.left_out.items()],
            "notes": list(self.notes),
        }
