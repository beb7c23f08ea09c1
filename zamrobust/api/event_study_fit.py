"""The fit that users hold when they wrap pyfixest's saturated event study."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from zamrobust.api.fit import Fit
from zamrobust.errors import InputError
from zamrobust.hosts.pyfixest.feols_host import SaturatedHost
from zamrobust.question.count_weighted import PeriodEffect
from zamrobust.question.quantity import Quantity
from zamrobust.question.wald_tests import JointTest


class EventStudyFit(Fit):
    """A `Fit` in which `0` or `"period 0"` stands for that period's line of `aggregate()`.

    `"ATT"` is the average of the periods from 0 on, each weighted by its rows.
    """

    host: SaturatedHost

    def __init__(self, host: SaturatedHost) -> None:
        super().__init__(host)
        self._periods = {f"period {time:.15g}": time for time in host.study.times}
        self._reported: dict[float, float] = {}
        # pyfixest fails where its cohorts are not the user's. Its coefficients still stand.
        with suppress(KeyError):
            self._reported = host.results.aggregate()["Estimate"].astype(float).to_dict()

    def _everything(self) -> list[str]:
        return list(self._periods)

    def _quantity(self, param: Any) -> Quantity:
        if isinstance(param, str) and param == "ATT":
            return self._average(param, [time for time in self._periods.values() if time >= 0])
        is_number = isinstance(param, int | float | np.number) and not isinstance(param, bool)
        label = f"period {param:.15g}" if is_number else param
        parts = param.restrictions if isinstance(param, JointTest) else [param]
        if not (isinstance(label, str) and re.fullmatch(r"period \S+", label)):
            if any(re.search(r"\bperiod -?\d|\bATT\b|^-?\d+$", str(part)) for part in parts):
                raise InputError(
                    "Periods are audited one at a time, as is the ATT. Test or combine the "
                    "cohorts' coefficients instead. For the pre-trends: zr.joint([name for name "
                    "in results.coef().index if name.startswith('rel_time::-')])."
                )
            return super()._quantity(param)
        if label not in self._periods:
            raise InputError(f"The event study has no {label}, only {', '.join(self._periods)}.")
        return self._average(label, [self._periods[label]])

    def _average(self, label: str, times: list[float]) -> PeriodEffect:
        study = self.host.study
        if not times:
            raise InputError("The event study has no period after treatment.")
        lines = [self._reported.get(time, np.nan) for time in times]
        reported = float(np.average(lines, weights=[study.rows_at(time) for time in times]))
        return PeriodEffect(label, *study.cells(times), reported, self.host.reported.tolerance)

    def drop(self, rows: Any) -> "EventStudyFit":
        """pyfixest's own event study without some rows, wrapped."""
        host = super().drop(rows).host
        assert isinstance(host, SaturatedHost)
        return EventStudyFit(host)
