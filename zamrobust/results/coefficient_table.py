"""Results that hold coefficients and their covariance, and nothing for each row."""

from typing import Any, NamedTuple

import pandas as pd

from zamrobust._util.options import require_level
from zamrobust.arrays import Floats
from zamrobust.errors import UnsupportedModelError
from zamrobust.models.base import critical_value
from zamrobust.models.distributions import two_sided_pvalue

_OFFERED = "params, bse, tvalues, pvalues, conf_int(), cov_params(), nobs, df_resid and summary()"


class Estimates(NamedTuple):
    """What the data do not determine is NaN."""

    names: list[str]
    params: Floats
    cov: Floats
    dof: float
    """The degrees of freedom of t tests. Infinite for normal critical values."""


class Heading(NamedTuple):
    """Describes a regression whose rows are out of reach."""

    outcome: str
    facts: dict[str, str]
    notes: list[str]
    where: str
    """Where the rows are, as in "on a Dask frame"."""


class NotOfferedError(UnsupportedModelError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


class Coefficients:
    _heading: Heading | None = None

    def __init__(
        self, estimates: Estimates, heading: Heading | None = None, **attributes: Any
    ) -> None:
        """The summary prints any `heading`. The `attributes` are such as `cov_type`."""
        names, params, cov, self.inference_dof = estimates
        self.params = pd.Series(params, names, copy=True)
        self._cov, self._heading = pd.DataFrame(cov, names, names), heading
        self.bse = pd.Series(cov.diagonal(), names) ** 0.5
        self.tvalues = self.params / self.bse
        self.pvalues = two_sided_pvalue(self.tvalues, self.inference_dof)
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        if self._heading is None:
            return object.__getattribute__(self, name)  # Raises Python's usual error.
        raise NotOfferedError(
            f"{name} is not supported {self._heading.where}. Its fit has {_OFFERED}."
        )

    def cov_params(self) -> pd.DataFrame:
        return self._cov.copy()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        require_level(1 - alpha)
        reach = critical_value(1 - alpha, self.inference_dof) * self.bse
        return pd.DataFrame({0: self.params - reach, 1: self.params + reach})

    def summary(self, alpha: float = 0.05) -> Any:
        """A frame of the coefficients or, under a heading, statsmodels' printed tables."""
        columns = [self.params, self.bse, self.tvalues, self.pvalues, self.conf_int(alpha)]
        if self._heading is not None:
            return self._printed(self._heading, columns, alpha)
        names = ["estimate", "se", "statistic", "p_value", "ci_low", "ci_high"]
        return pd.concat(columns, axis=1).set_axis(names, axis=1)

    def _printed(self, heading: Heading, columns: list[Any], alpha: float) -> Any:
        from statsmodels.iolib.summary import Summary, summary_params
        from statsmodels.iolib.table import SimpleTable

        summary, facts = Summary(), {"Dep. Variable": heading.outcome} | heading.facts
        rows = [[f"{name}:", value] for name, value in facts.items()]
        summary.tables += [
            SimpleTable(rows, title="Regression Results", txt_fmt={"data_aligns": "lr"}),
            summary_params(
                (self, *(column.to_numpy() for column in columns)),
                yname=heading.outcome,
                xname=list(self.params.index),
                alpha=alpha,
                use_t=self.use_t,
            ),
        ]
        if heading.notes:
            summary.add_extra_txt(heading.notes)
        return summary
