"""The one builder of results, under statsmodels' names, for estimates that zamrobust computes."""

from typing import Any

from zamrobust.results.coefficient_table import Coefficients, Estimates, Heading
from zamrobust.results.statsmodels_classes import Shell

__all__ = ["Estimates", "Heading", "build_results"]


def build_results(
    estimates: Estimates, about: Shell | Heading | None = None, **attributes: Any
) -> Any:
    """Results that report these estimates, and have the `attributes` too, such as `cov_type`.

    Args:
        about: What else is known of the fit. With a `Shell`, which holds the rows, the results
            are statsmodels' own class, with residuals, tests and predictions. Otherwise they are
            a table of coefficients, whose summary prints any `Heading`.
    """
    results: Any
    if isinstance(about, Shell):
        results = about.results_class(about, estimates.params, estimates.cov)
    else:
        results = Coefficients(estimates, about)
    for name, value in attributes.items():
        setattr(results, name, value)
    return about.wrapper_class(results) if isinstance(about, Shell) else results
