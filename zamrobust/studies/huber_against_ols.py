"""Huber regression against OLS on the cash transfers, after Azar, Feldman and Nadler."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from zamrobust.api.audits import Audit
from zamrobust.api.fitting import huber, ols
from zamrobust.studies.cash_transfers import FORMULA, OPTIONS, households
from zamrobust.studies.sources import Sources
from zamrobust.studies.study import Case, Study, sign_shares

_SAMPLES = [("poor", 8), ("poor", 9), ("poor", 10), ("nonpoor", 9), ("nonpoor", 10)]


def _cleaned(data: pd.DataFrame) -> pd.DataFrame:
    """Without non-response codes (Rubinstein and Hopkins), and with land in logs."""
    unanswered = (
        (data["hhhage"] >= 97)
        | data["hhhspouse"].isin([2, 99])
        | (data[["hhhsex", "hhhalpha", "p16"]] == 9).any(axis=1)
    )
    return data.assign(hectareas=np.log1p(data["hectareas"]))[~unanswered]


def _load(sources: Sources) -> dict[str, Case]:
    cases = {}
    for group, period in _SAMPLES:
        data = _cleaned(households(sources, group, period))
        outcome = data["Cind"]
        facts = {"outliers": int(((outcome - outcome.mean()).abs() > 5 * outcome.std()).sum())}
        cases[f"ols/{group}/{period}"] = Case(ols, FORMULA, data, OPTIONS, facts=facts)
        cases[f"huber/{group}/{period}"] = Case(
            huber, FORMULA, data, OPTIONS | {"t": 1.0}, facts=facts
        )
    return cases


def _conclude(audits: Mapping[str, Audit]) -> str:
    return (
        f"For the non-poor, the sets found for the sign take {sign_shares(audits, 'ols/nonpoor')} "
        f"under OLS and {sign_shares(audits, 'huber/nonpoor')} under Huber's loss. For the poor "
        f"they take {sign_shares(audits, 'ols/poor')} and {sign_shares(audits, 'huber/poor')}."
    )


STUDY = Study(
    "huber",
    "Huber regression against OLS",
    "The cash transfers again, without non-response codes and with land in logs, fitted by OLS "
    "and by Huber regression (t = 1, MAD scale). Both have errors clustered by village. "
    "Outliers are rows beyond 5 standard deviations "
    "of the outcome. Published figures: Azar, Feldman and Nadler, Robustness of OLS to sample "
    "removals (arXiv:2512.23069). Their counts come from a search, so a smaller set is an "
    "improvement and a larger one is a mismatch.",
    _load,
    _conclude,
    featured="ols/nonpoor/10",
    targets=("sign",),
    places=3,
)
