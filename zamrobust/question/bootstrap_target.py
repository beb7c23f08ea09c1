"""Significance by the wild cluster bootstrap, whose critical value is each refit's own."""

from dataclasses import dataclass
from typing import Any

from zamrobust.models.linear.wild_bootstrap import BootstrapEstimand
from zamrobust.question.targets import NullTarget, Target, named_target


@dataclass(frozen=True, kw_only=True)
class BootstrapTarget(NullTarget):
    """The p-value passes the level by more than the Monte Carlo margin, on the right side.

    It is no `IntervalTarget`, so no proof or screen that needs a t critical value takes it.
    """

    estimand: BootstrapEstimand
    loses: bool

    @property
    def multiplications(self) -> float:
        return self.estimand.draw_work

    def _side_decides(self, solution: Any) -> bool:
        """Whether the estimate is on the other side of the null from the significance at stake."""
        return bool((self.distance(solution.estimate) < 0) == self.loses)

    def _reach(self, solution: Any) -> float:
        # Any critical value then gives the same verdict, so the refit need not draw.
        drawn = self.estimand.full if self._side_decides(solution) else solution
        tail = drawn.tail(self.null)
        return float(-tail.to_lose if self.loses else tail.to_gain)

    def missed(self, solution: Any) -> bool:
        """Within the margin of the level, other draws might find that the set meets the target."""
        if not solution.has_se:
            return True
        if self._side_decides(solution):
            return not self.loses
        past = (solution.pvalue(self.null) - self.estimand.size) * (1 if self.loses else -1)
        return bool(past < -self.estimand.inference.margin)


def bootstrap_target(name: str, estimand: BootstrapEstimand, level: float, null: float) -> Target:
    """As `named_target`, with the bootstrap's verdict in place of the t test's."""
    full = estimand.full
    plain = named_target(name, full, level, null)
    if not plain.needs_se:
        return plain
    flips, back = name == "both", -1 if full.estimate > null else 1
    loses = not flips and full.pvalue(null) < estimand.size
    common = name, back if flips or loses else -back, level, null, full.se
    return BootstrapTarget(*common, estimand=estimand, loses=loses, flips=flips)
