"""The functions that an expression may call. All of them are increasing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from zamrobust.models.distributions import normal_density


class Function(NamedTuple):
    value: Callable[[Any], Any]
    slopes: Callable[[Any], tuple[Any, Any]]
    """The first and second derivatives."""
    inverse: Callable[[Any], Any]
    domain: tuple[float, float] = (-np.inf, np.inf)
    """An open interval."""


def _logarithm(value: Callable[[Any], Any], base: float) -> Function:
    unit = np.log(base)
    return Function(
        value,
        lambda x: (1 / (unit * x), -1 / (unit * x**2)),
        lambda y: np.exp(unit * y),
        (0, np.inf),
    )


def _logistic_slopes(x: Any) -> tuple[Any, Any]:
    density = expit(x) * expit(-x)
    return density, density * (expit(-x) - expit(x))


def _quantile_slopes(p: Any) -> tuple[Any, Any]:
    slope = 1 / normal_density(ndtri(p))
    return slope, ndtri(p) * slope**2


_LOGISTIC = Function(expit, _logistic_slopes, logit)
_LOGIT = Function(
    logit, lambda p: (1 / (p - p**2), (2 * p - 1) / (p - p**2) ** 2), expit, domain=(0, 1)
)
_NORMAL = Function(ndtr, lambda x: (normal_density(x), -x * normal_density(x)), ndtri)
_QUANTILE = Function(ndtri, _quantile_slopes, ndtr, (0, 1))

FUNCTIONS = {
    "exp": Function(np.exp, lambda x: (np.exp(x), np.exp(x)), np.log),
    "expm1": Function(np.expm1, lambda x: (np.exp(x), np.exp(x)), np.log1p),
    "log": _logarithm(np.log, np.e),
    "log2": _logarithm(np.log2, 2),
    "log10": _logarithm(np.log10, 10),
    "log1p": Function(np.log1p, lambda x: (1 / (1 + x), -((1 + x) ** -2)), np.expm1, (-1, np.inf)),
    "sqrt": Function(
        np.sqrt, lambda x: (x**-0.5 / 2, -(x**-1.5) / 4), lambda y: y * abs(y), (0, np.inf)
    ),
    "tanh": Function(
        np.tanh, lambda x: (np.cosh(x) ** -2, -2 * np.tanh(x) / np.cosh(x) ** 2), np.arctanh
    ),
    **dict.fromkeys(("expit", "plogis", "invlogit"), _LOGISTIC),
    **dict.fromkeys(("logit", "qlogis"), _LOGIT),
    **dict.fromkeys(("pnorm", "norm.cdf"), _NORMAL),
    **dict.fromkeys(("qnorm", "norm.ppf"), _QUANTILE),
}
