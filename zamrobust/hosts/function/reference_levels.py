"""Notices a refit in which a coefficient has kept its name, and is measured from another level.

When the reference level loses its last row, a formula takes the next one in its place. That level's
coefficient then goes missing, although it still has rows.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.formula.names import factors_of
from zamrobust.formula.rebuilding import is_level

_INTERCEPTS = ("Intercept", "const", "(Intercept)")
_POLYNOMIAL = r"(\.Linear|\.Quadratic|\.Cubic|\^\d+)(?=:|$)"
_COLUMN = r"""(?:C\(|i\()?(?:Q\(['"](.+?)['"]\)|([^(),]+))(?:,.*)?\)?"""

Levels = dict[str, str]
"""The rows of one dummy, as the level that they have in each of some columns."""


def _factors(name: str, frame: pd.DataFrame) -> dict[str, str | None]:
    """The factors in a coefficient's name, with their levels as patsy, fixest and pandas write."""
    if name in _INTERCEPTS:
        return {}
    if name in frame:
        return {name: None}
    dummy_of = (it for it in frame.columns if name.startswith(f"{it}_"))
    if column := max(map(str, dummy_of), key=len, default=None):
        return {column: name[len(column) + 1 :]}
    name = re.sub(r"::([^:]*)", r"[\1]", re.sub(rf"(?<=\)){_POLYNOMIAL}", r"[\1]", name))
    return {code: suffix[1:-1].removeprefix("T.") or None for code, suffix in factors_of(name)}


def _levels_of(factors: dict[str, str | None]) -> Levels:
    columns = {code: re.fullmatch(_COLUMN, code) for code in factors}
    return {
        (found[1] or found[2] if (found := columns[code]) else code): level
        for code, level in factors.items()
        if level is not None
    }


def _has_rows(levels: Levels, frames: Sequence[Any]) -> bool | None:
    """Whether any row has these levels, in the first frame with their columns. None if none."""
    for frame in frames:
        if frame is not None and all(name in frame for name in levels):
            inside = np.ones(len(frame), dtype=bool)
            for name, level in levels.items():
                codes, values = pd.factorize(np.asarray(frame[name]))
                inside &= np.array([*(is_level(it, level) for it in values), False])[codes]
            return bool(inside.any())
    return None


def _fitted_frame(results: Any) -> pd.DataFrame | None:
    """The frame that statsmodels or pyfixest was given, with any columns that were added to it."""
    data = getattr(getattr(results, "model", None), "data", None)
    frame = getattr(results, "_data", getattr(data, "frame", None))
    return frame if isinstance(frame, pd.DataFrame) else None


class OtherLevels:
    """The coefficients of other levels that share a reference with the audited ones."""

    def __init__(
        self, audited: Collection[str], names: Sequence[str], results: Any, frame: pd.DataFrame
    ) -> None:
        own, frames = (
            [_factors(name, frame).keys() for name in audited],
            (_fitted_frame(results), frame),
        )
        self._levels: dict[str, Levels | None] = {}
        """Each coefficient's levels. None if its name does not tell them."""
        for name in names:
            factors = _factors(name, frame)
            coded = {code for code, level in factors.items() if level is not None}
            # The intercept, and x beside x:g, belong to the reference level of g.
            if coded and any(coded & it or it <= factors.keys() for it in own):
                levels = _levels_of(factors)
                self._levels[name] = levels if _has_rows(levels, frames) else None

    def displaced(
        self, names: Collection[str], results: Any, kept: Callable[[], Any]
    ) -> str | None:
        """A coefficient that a refit lacks though it may still have rows: a new reference."""
        for name in sorted(self._levels.keys() - set(names)):
            levels = self._levels[name]
            if levels is None or _has_rows(levels, (_fitted_frame(results), kept())) is not False:
                return name
        return None
