"""What a recording reads from any library's results, whether or not they can be audited."""

from copy import copy
from functools import partial
from types import FunctionType
from typing import Any


def unwrapped(results: Any) -> Any:
    """statsmodels' methods run on the object inside the wrapper that users hold."""
    return vars(results).get("_results", results)


def specification(results: Any) -> tuple[str, tuple[str, ...]]:
    """The names of the outcome and of the coefficients. Either is empty if it is not known."""
    if hasattr(results, "_depvar"):
        return results._depvar, tuple(results._coefnames)
    model = getattr(results, "model", None)
    dependent = getattr(model, "dependent", None)
    outcome = getattr(model, "endog_names", None)
    outcome = outcome or getattr(dependent, "vars", None) or getattr(dependent, "cols", "")
    names = getattr(model, "exog_names", None) or getattr(results, "_var_names", ())
    is_several = isinstance(outcome, list | tuple)
    return ", ".join(map(str, outcome)) if is_several else str(outcome), tuple(names)


def instrumented(results: Any) -> list[str]:
    """The endogenous regressors of any IV estimator of linearmodels."""
    return getattr(getattr(getattr(results, "model", None), "endog", None), "cols", [])


def without_spare_columns(results: Any) -> Any:
    """A copy of pyfixest's results, each of which would otherwise hold a whole frame."""
    lighter = copy(results)
    # Nothing may lead back to the original, or to its first stage's frame.
    for name, value in vars(results).items():
        if isinstance(value, partial) and "models" in value.keywords:
            setattr(lighter, name, partial(value.func, models=[lighter]))
        elif isinstance(value, FunctionType):
            delattr(lighter, name)
        elif name == "_model_1st_stage":
            setattr(lighter, name, without_spare_columns(value))
    if hasattr(results, "_data"):
        # The formula, the weights, the clusters and any other role name their columns in text.
        roles = [*vars(results).values(), *(getattr(results, "_clustervar", None) or ())]
        text = " ".join(role for role in roles if isinstance(role, str))
        used = [str(name) in text for name in results._data.columns]
        lighter._data = results._data.loc[:, used].copy()
    return lighter
