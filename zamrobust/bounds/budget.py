"""How much work the proofs may do. Work is counted, not timed, so bounds are reproducible."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

# Unless stated, work is in array entries. One NumPy call costs about this many.
CALL_COST = 2_000
# Matrix products do about this many operations in the time of one entry.
PRODUCT_SPEED = 8
# The most entries of any one table.
MOST_STORED = 20_000_000


class Allowance(NamedTuple):
    """What one method may spend on one target."""

    default: float
    certified: float


SORTING = Allowance(4e6, 4e8)
SORTING_TABLE = Allowance(2e5, 4e6)
STRATA = Allowance(1.2e7, 1.2e9)
# Multiplications in the QR factorisation of the dummies for all absorbed factors but one.
DUMMY_COLUMNS = Allowance(5e8, 2e10)
# Such columns in the significance bound, which takes about twenty fits at the first number.
EXPANDED_DUMMY_COLUMNS = Allowance(64, 1000)
# Rounds of the fine regression bound, each a few passes over the rows.
FINE_ROUNDS = Allowance(24, 400)
# Expansions around an anchor in the significance bound, and its rounds of the fine bound.
EXPANSIONS = Allowance(3, 16)
ANCHORED_FINE_ROUNDS = Allowance(0, 250)
# Expansions, when the heaviest units are settled one by one.
BRANCHES = Allowance(0, 1500)
# Multiplications for the fourth moments of the controls.
CROWDING = Allowance(0, 3e10)
# Multiplications in the bound for two crossed factors, most of them for the spectral gap.
CROSSED = Allowance(1.5e9, 7e10)
# Rounds of the bounds for convex losses, each a few passes over the rows. By default a round on
# many rows counts as several.
LIKELIHOOD_ROUNDS = Allowance(40, 2500)
HUBER_ROUNDS = Allowance(45, 700)
# Rows of a likelihood with absorbed effects, whose proof takes some hundreds of passes over them.
ABSORBED_ROWS = Allowance(2e4, 2e5)
ENUMERATION = Allowance(1.5e8, 1.5e10)
# By default, enumeration among many units gets only this much unless it can settle the answer.
PARTIAL_ENUMERATION = 4e6


@dataclass(frozen=True)
class Budget:
    """One audit's choice between the allowances, and its progress callback."""

    certify: bool = False
    tick: Callable[[], object] = lambda: None

    def of(self, allowance: Allowance) -> float:
        return allowance.certified if self.certify else allowance.default

    def start(self, allowance: Allowance) -> "Work":
        return Work(self.of(allowance), self.tick)


@dataclass
class Work:
    """What is left of an allowance. Spending any of it reports progress."""

    left: float
    tick: Callable[[], object]

    def spend(self, amount: float) -> None:
        self.left -= amount
        self.tick()
