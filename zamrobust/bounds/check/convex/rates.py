"""The rate lemma: how fast each likelihood's information can change with the index."""

from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, expit

from zamrobust.arrays import Bools, Floats
from zamrobust.bounds.check.kernel.rounding import MARGIN
from zamrobust.models.glm.families import Binomial, Family, NegativeBinomial, PowerVariance

# Further out, the formulas for probit and cloglog cancel, and wider limits take their place.
_NORMAL_TAIL = 30.0
_SMALL_HAZARD = 1e-3
_RATE_ROUNDING = 10 * MARGIN

Limits = tuple[Floats, Floats]


class Ceilings(NamedTuple):
    """Bounds over all indices on the observed information w, and on |w′|."""

    information: float = np.inf
    slope: float = np.inf


def covered(family: Family) -> bool:
    """Whether the likelihood is finite at every index, and its rates are known."""
    if type(family) is PowerVariance:
        return 1 <= family.power <= 2 if family.log_link else family.power == 0
    if type(family) is Binomial:
        return family.link in ("logit", "probit", "cloglog", "loglog")
    return type(family) is NegativeBinomial and family.alpha > 0


def ceilings(family: Family) -> Ceilings:
    link = family.link if isinstance(family, Binomial) else ""
    return {"logit": Ceilings(0.25, 0.0963), "probit": Ceilings(1.0, 0.3)}.get(link, Ceilings())


def single_peaked(family: Family, outcome: Floats) -> Bools:
    """The rows whose observed information has no trough, and whose rate is not constant."""
    if isinstance(family, Binomial) and family.link != "logit":
        return np.asarray((outcome == 0) | (outcome == 1))
    return np.full(len(outcome), not isinstance(family, PowerVariance))


def rates(
    family: Family, outcome: Floats, low: Floats, high: Floats, *, observed: bool = True
) -> Limits:
    """The least and greatest slope of the log information, for indices from `low` to `high`."""
    if isinstance(family, NegativeBinomial):
        falls, rises = (expit(-index - np.log(family.alpha)) for index in (high, low))
        return (2 * falls - 1, 2 * rises - 1) if observed else (falls, rises)
    if isinstance(family, PowerVariance):
        return _power_rates(family, outcome, low, high, observed)
    assert isinstance(family, Binomial)
    if family.link == "logit":
        return -np.tanh(high / 2), -np.tanh(low / 2)
    if family.link == "probit":
        least, most = _probit_rates(outcome, low, high, observed)
    elif family.link == "cloglog":
        least, most = _cloglog_rates(outcome, low, high, observed)
    else:
        least, most = _mirrored(_cloglog_rates(1 - outcome, -high, -low, observed))
    return least - _RATE_ROUNDING * (1 + np.abs(least)), most + _RATE_ROUNDING * (1 + np.abs(most))


def _mirrored(limits: Limits) -> Limits:
    return -limits[1], -limits[0]


def _mixed(outcome: Floats, success: Limits, failure: Limits) -> Limits:
    """The rate of a sum lies between those of its parts."""
    sides = ((outcome > 0, success), (outcome < 1, failure))
    least = np.minimum(*(np.where(present, part[0], np.inf) for present, part in sides))
    most = np.maximum(*(np.where(present, part[1], -np.inf) for present, part in sides))
    return least, most


def _power_rates(
    family: PowerVariance, outcome: Floats, low: Floats, high: Floats, observed: bool
) -> Limits:
    rise = 2 - family.power if family.log_link else 0.0
    if not (family.log_link and observed and 1 < family.power < 2):
        rate = np.full(len(low), -1.0 if observed and family.power == 2 else rise)
        return rate, rate
    # The information is a sum of two exponentials, of rates `rise` and `rise` − 1.
    odds = np.log((1 - rise) / rise * outcome)
    return rise - expit(odds - low), rise - expit(odds - high)


def _truncated_normal(index: Floats) -> Limits:
    """The mean and variance of a normal about `index`, given that it is positive. Both rise."""
    hazard = np.sqrt(2 / np.pi) / erfcx(-index / np.sqrt(2))
    mean = index + hazard
    return mean, 1 - hazard * mean


def _success_rates(low: Floats, high: Floats) -> Limits:
    """The rate of −log Φ is variance / mean − mean, which is negative."""
    low_mean, low_variance = _truncated_normal(np.maximum(low, -_NORMAL_TAIL))
    high_mean, high_variance = _truncated_normal(np.maximum(high, -_NORMAL_TAIL))
    near = low > -_NORMAL_TAIL
    most = np.minimum(high_variance / low_mean - low_mean, 0)
    return np.where(near, low_variance / high_mean, 0) - high_mean, np.where(near, most, 0)


def _probit_rates(outcome: Floats, low: Floats, high: Floats, observed: bool) -> Limits:
    if observed:
        return _mixed(outcome, _success_rates(low, high), _mirrored(_success_rates(-high, -low)))
    least, most = (_truncated_normal(-at)[0] - _truncated_normal(at)[0] for at in (high, low))
    return least, most


def _cloglog_rates(outcome: Floats, low: Floats, high: Floats, observed: bool) -> Limits:
    def rate(index: Floats) -> Floats:
        hazard = np.maximum(np.exp(index), _SMALL_HAZARD)
        excess = hazard / -np.expm1(-hazard) - 1
        return hazard / excess - 2 * excess - 1 + hazard if observed else 1 - excess

    # Both rates fall from 1 as the index rises.
    limits = rate(high), np.where(low > np.log(_SMALL_HAZARD), rate(low), 1)
    ones = np.ones(len(low))
    return _mixed(outcome, limits, (ones, ones)) if observed else limits
