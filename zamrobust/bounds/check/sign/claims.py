"""How claims follow from each other. A claim's `source` is the claim that it implies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zamrobust.bounds.check.kernel.proved import Proved, require


def conclusion(proved: Proved, claim: object) -> Proved:
    """The same count for `claim`, which must be what was proved or follow from it."""
    step: Any = proved.claim
    while step != claim:
        step = getattr(step, "source", None)
        require(step is not None)
    return Proved(claim, proved.count)


@dataclass(frozen=True)
class Conjunction:
    """Claims that together imply the `whole`."""

    parts: Sequence[Any]
    whole: object

    def check(self, proofs: Sequence[Proved]) -> Proved:
        require(len(proofs) == len(self.parts))
        counts = [proved.count for proved in map(conclusion, proofs, self.parts)]
        return Proved(self.whole, min(counts))
