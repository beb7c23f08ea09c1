"""The fit that users hold when they wrap statsmodels' marginal effects."""

from typing import Any

from zamrobust.api.fit import Fit
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.hosts.base import Host
from zamrobust.hosts.statsmodels.margeff import Margins
from zamrobust.question.expression_parser import coefficient_at
from zamrobust.question.marginal.get_margeff import ColumnEffect
from zamrobust.question.quantity import Quantity
from zamrobust.sample import suggestion


class MarginsFit(Fit):
    """A `Fit` in which a coefficient's name stands for its effect in `get_margeff`."""

    def __init__(self, host: Host, margins: Any) -> None:
        if host.only_contrasts:
            raise UnsupportedModelError(host.only_contrasts)
        super().__init__(host)
        self._margins, self._results = Margins.of(margins), margins

    @property
    def results(self) -> Any:
        """The marginal effects, as statsmodels gives them."""
        return self._results

    def _readable(self) -> Any:
        return self._results

    def __getstate__(self) -> dict[str, Any]:
        # Another process needs only the numbers, and a formula's results do not pickle.
        return {**vars(self), "_results": None}

    def _everything(self) -> list[str]:
        identified = self.host.model.identified()
        return [self.host.names[at] for at in self._margins.reported if identified[at]]

    def _quantity(self, param: Any) -> Quantity:
        if isinstance(param, Quantity):
            return param
        column = coefficient_at(str(param), self.host.names)
        if column is None or column not in self._margins.reported:
            raise InputError(
                f"get_margeff has no effect named {param!r}. "
                f"{suggestion(param, self._everything())}"
            )
        margins = self._margins
        return ColumnEffect(
            margins.label(self.host.names[column]),
            column,
            margins.at,
            margins.method,
            column in margins.dummies,
            column in margins.counts,
            margins.reported[column],
            self.host.reported.tolerance,
        )

    def drop(self, rows: Any) -> "MarginsFit":
        """The same marginal effects, from statsmodels' refit without some rows."""
        host = super().drop(rows).host
        return MarginsFit(host, self._margins.repeat(host.results))
