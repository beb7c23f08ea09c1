"""What a question needs to know of a fit, whichever library made it."""

from typing import Protocol

from zamrobust.arrays import Floats
from zamrobust.formula.rebuilding import NamedColumns
from zamrobust.models.base import Estimand, Model
from zamrobust.models.derived.wald import WaldRule
from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample


class Fitted(Protocol):
    """Every `Host` is one."""

    @property
    def model(self) -> Model: ...

    @property
    def names(self) -> list[str]:
        """Those of the model's coefficients."""

    @property
    def sample(self) -> Sample: ...

    def estimand(self, label: str, contrast: Floats) -> Estimand:
        """The contrast's estimand. Raises unless it reproduces the library's numbers."""

    def named_columns(self) -> NamedColumns:
        """Builds the design and the offset again, on changed data."""

    def units_to_drop(self, given: Grouping | None) -> Grouping | None:
        """The user's groups, or None for rows. Raises if the library cannot refit without them."""

    def wald_rule(self, restrictions: Floats, values: Floats) -> WaldRule:
        """The distribution that the library's Wald test uses for these restrictions."""
