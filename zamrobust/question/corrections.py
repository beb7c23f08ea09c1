"""Corrections for multiple testing, and the p-values at which each rejects nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from zamrobust.arrays import Floats
from zamrobust.errors import InputError
from zamrobust.sample import suggestion

_Q_VALUES = np.arange(1, 1001) / 1000
"""The grid on which Anderson (2008) computes sharpened q-values."""


class _Method(NamedTuple):
    title: str
    cutoffs: Callable[[float, int, Floats], Floats | float]
    """From the size of the test, the number m of results and their ranks k, from 1 to m."""


def _bonferroni(size: float, m: int, k: Floats) -> float:
    return size / m


def _sidak(size: float, m: int, k: Floats) -> float:
    return float(-np.expm1(np.log1p(-size) / m))


def _simes(size: float, m: int, k: Floats) -> Floats:
    return size * k / m


def _two_stage(size: float, m: int, k: Floats) -> Floats:
    return _simes(size / (1 + size), m, k)


def _hommel(size: float, m: int, k: Floats) -> Floats:
    """Simes's test accepts the smallest p-value together with the j − 1 largest, for some j."""
    j = k[:, None]
    return np.asarray(size * np.maximum(k - m + j, 1) / j)


# A step-down or two-stage method rejects nothing exactly when its first step does not.
METHODS = {
    "bonferroni": _Method("Bonferroni", _bonferroni),
    "holm": _Method("Holm", _bonferroni),
    "sidak": _Method("Sidak", _sidak),
    "holm-sidak": _Method("Holm-Sidak", _sidak),
    "simes-hochberg": _Method("Hochberg", lambda size, m, k: size / (m - k + 1)),
    "hommel": _Method("Hommel", _hommel),
    "fdr_bh": _Method("Benjamini-Hochberg", _simes),
    "fdr_by": _Method("Benjamini-Yekutieli", lambda size, m, k: _simes(size, m, k) / sum(1 / k)),
    "fdr_tsbh": _Method("two-stage Benjamini-Hochberg", _simes),
    "fdr_tsbky": _Method("Benjamini-Krieger-Yekutieli", _two_stage),
    "sharpened": _Method("sharpened q-value", _two_stage),
    "fdr_gbs": _Method("Gavrilov-Benjamini-Sarkar", lambda size, m, k: size / (m + size)),
    "lfdr": _Method("local false discovery rate", _simes),
}


def method_named(adjust: object) -> str:
    """The key in `METHODS`, for any name that the installed statsmodels knows."""
    from statsmodels.stats.multitest import multitest_alias

    aliases = multitest_alias | {"sharpened": "sharpened"}
    known = {aliases[name]: name for name in METHODS if name in aliases}
    if name := known.get(aliases.get(str(adjust).lower())):
        return name
    raise InputError(
        f"{adjust!r} is not a correction. {suggestion(str(adjust), [*known.values()])}"
    )


class Correction:
    """One method, for a family of `count` results that are tested at `level`."""

    def __init__(self, adjust: object, level: float, count: int) -> None:
        self.method, self.size = method_named(adjust), round(1 - level, 12)
        ranks = np.arange(1.0, count + 1)
        cutoffs = METHODS[self.method].cutoffs(self.size, count, ranks)
        self.cutoffs: Floats = np.atleast_2d(cutoffs * np.ones(count))
        """Nothing survives exactly when the sorted p-values are all above those of some line."""

    def adjusted(self, pvalues: Sequence[float]) -> Floats:
        """The adjusted p-values. A result survives if its own is at most `size`."""
        from statsmodels.stats.multitest import multipletests

        if self.method != "sharpened":
            with np.errstate(divide="ignore"):
                return np.asarray(multipletests(pvalues, self.size, self.method)[1])
        grid = np.append(_Q_VALUES, self.size)
        rejected = [multipletests(pvalues, q, "fdr_tsbky")[0] for q in grid]
        return np.asarray(np.where(rejected, grid[:, None], 1.0).min(axis=0))

    def levels(self, pvalues: Floats) -> Floats:
        """For each result, the level at which it must be insignificant, on the nearest line."""
        order = np.argsort(pvalues, kind="stable")
        shortfalls = (self.cutoffs / pvalues[order].clip(1e-300)).max(axis=1)
        return np.asarray(1 - self.cutoffs[np.argmin(shortfalls), np.argsort(order)])
