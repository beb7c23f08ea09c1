"""A holdout that can be consulted many times.

This is Thresholdout, from Dwork, Feldman, Hardt, Pitassi, Reingold and Roth (2015).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from zamrobust._util.options import require_count
from zamrobust.arrays import Floats
from zamrobust.errors import InputError, LimitError
from zamrobust.sample import snapshot

__all__ = ["BudgetExhaustedError", "Thresholdout"]


class BudgetExhaustedError(LimitError):
    """The holdout has corrected as many overfitted answers as its budget allows."""


def _private(data: Any) -> Any:
    """A copy of a frame, an array, or a tuple of them."""
    if isinstance(data, tuple):
        return tuple(map(_private, data))
    if isinstance(data, pd.Series):
        return data.copy()
    if not isinstance(data, np.ndarray):
        return snapshot(data)
    copy = data.copy()
    copy.flags.writeable = False
    return copy


def _lent(data: Any) -> Any:
    """The data, such that a statistic cannot change them."""
    if isinstance(data, tuple):
        return tuple(map(_lent, data))
    return data if isinstance(data, np.ndarray) else _private(data)


def _count(data: Any, name: str) -> int:
    lengths = {part.shape[:1] for part in (data if isinstance(data, tuple) else (data,))}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError(f"The {name} set must have rows, and as many in each of its parts.")
    return int(lengths.pop()[0])


def _means(
    statistic: Callable[[Any], Any], data: Any, name: str, low: float, high: float
) -> Floats:
    """The means, rescaled to [0, 1]. No message shows a value, as that would leak the holdout."""
    values, nobs = np.asarray(statistic(_lent(data))), _count(data, name)
    try:
        values = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError("The statistic must return numbers, with none missing.") from None
    if values.ndim not in (1, 2) or len(values) != nobs:
        raise InputError(
            f"The statistic must return a value for each of the {nobs:,} {name} rows, not their "
            f"mean. Its answer has the shape {values.shape}."
        )
    if np.isnan(values).any():
        raise InputError(f"The statistic is missing for some {name} rows. Remove incomplete rows.")
    if (values < low).any() or (values > high).any():
        raise InputError(
            f"The statistic leaves its bounds, {low:g} to {high:g}, on some {name} rows. Clip it, "
            "or give wider bounds=."
        )
    return np.asarray((values.mean(axis=0) - low) / (high - low))


class Thresholdout:
    """Answers with the training mean, unless the holdout shows it to be overfitted.

    It then answers with a noisy holdout mean, and spends one unit of its budget.

    Args:
        train: The rows that the analysis may look at: a frame, an array, or a tuple of them.
        holdout: Other rows in the same form, which the analysis must not look at.
        budget: How many answers may come from the holdout.
        threshold: The gap between the two means that counts as overfitting, as a share of the
            statistic's range. The default is 4/√n, for n held-out rows.
        noise: The scale σ of the Laplace noise, as such a share. The default is `threshold` / 32.
        seed: Seeds the noise.
    """

    def __init__(
        self,
        train: Any,
        holdout: Any,
        *,
        budget: int = 100,
        threshold: float | None = None,
        noise: float | None = None,
        seed: int | None = 0,
    ) -> None:
        if train is holdout:
            raise InputError("The holdout must be other rows than the training set.")
        require_count(budget, "budget")
        self._train, self._holdout = _private(train), _private(holdout)
        _count(self._train, "training")
        nobs = _count(self._holdout, "held-out")
        self.threshold = 4 / nobs**0.5 if threshold is None else threshold
        self.noise = self.threshold / 32 if noise is None else noise
        if not 0 < self.threshold < 1:
            raise InputError(
                f"threshold must lie between 0 and 1, not {self.threshold:g}. Its default, 4/√n, "
                "needs more than 16 held-out rows, and is of use only with thousands."
            )
        if not 0 < self.noise < np.inf:
            raise InputError(f"noise must be a positive number, not {noise!r}.")
        self._budget = self._remaining = budget
        self._queries, self._rng = 0, np.random.default_rng(seed)
        self._draw_threshold()

    @property
    def remaining(self) -> int:
        """What is left of the budget."""
        return self._remaining

    @property
    def n_queries(self) -> int:
        """How many queries have been answered."""
        return self._queries

    def __repr__(self) -> str:
        return (
            f"<zamrobust.holdout.Thresholdout: {self._queries:,} queries, "
            f"{self._remaining:,} left of a budget of {self._budget:,}>"
        )

    def _draw_threshold(self) -> None:
        self._noisy_threshold = self.threshold + self._rng.laplace(scale=2 * self.noise)

    def _require_budget(self) -> None:
        if not self._remaining:
            raise BudgetExhaustedError(
                f"The budget is spent: {self._budget:,} of {self._queries:,} answers came from the "
                "holdout. Further questions need fresh held-out rows."
            )

    def _answer(self, trained: float, held: float) -> float:
        self._require_budget()
        self._queries += 1
        if abs(held - trained) <= self._noisy_threshold + self._rng.laplace(scale=4 * self.noise):
            return trained
        self._remaining -= 1
        self._draw_threshold()
        return min(max(held + self._rng.laplace(scale=self.noise), 0.0), 1.0)

    def mean(self, statistic: Callable[[Any], Any], bounds: tuple[float, float] = (0, 1)) -> Any:
        """Estimate the population mean of a bounded statistic.

        Args:
            statistic: Takes a set of rows and returns a value for each, which must depend on that
                row alone. Several columns are as many queries, and get an array of answers.
            bounds: The least and greatest value that it could take, whatever the data.
        """
        if np.shape(bounds) != (2,) or not -np.inf < bounds[0] < bounds[1] < np.inf:
            raise InputError(f"bounds must be two finite numbers, the lower first, not {bounds!r}.")
        if not callable(statistic):
            raise InputError("The statistic must be a function of the rows. For a fit, use .loss.")
        self._require_budget()
        low, high = bounds
        trained = _means(statistic, self._train, "training", low, high)
        held = _means(statistic, self._holdout, "held-out", low, high)
        if trained.shape != held.shape:
            raise InputError("The statistic returns different columns for the two sets.")
        pairs = zip(trained.ravel().tolist(), held.ravel().tolist(), strict=True)
        answers = low + (high - low) * np.array([self._answer(*pair) for pair in pairs])
        return answers if trained.ndim else float(answers[0])

    def loss(self, fit: Any, cap: float) -> float:
        """Estimate a fit's mean squared error or deviance, with each row's clipped at `cap`.

        Args:
            fit: A `Fit`, or results that `zamrobust.wrap` accepts, from the training rows.
            cap: The largest loss that counts, chosen without the holdout.
        """
        from zamrobust.api.fitting import wrap
        from zamrobust.valuation.heldout import heldout_arrays
        from zamrobust.valuation.predictors import Predictor

        if not 0 < cap < np.inf:
            raise InputError(f"cap must be a positive number, not {cap!r}.")
        host = wrap(fit).host
        predictor = Predictor(host.model)

        def clipped(rows: Any) -> Floats:
            regressors, outcome = heldout_arrays(host, predictor.outcome, rows)
            return np.minimum(predictor.losses(outcome, regressors @ host.reported.params), cap)

        return float(self.mean(clipped, (0, cap)))
