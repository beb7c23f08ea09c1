"""Progresa's cash transfers and consumption, from Angelucci and De Giorgi (2009)."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from zamrobust.api.audits import Audit
from zamrobust.api.fitting import ols
from zamrobust.studies.sources import Mirrored, Sources
from zamrobust.studies.study import BRODERICK, Case, Study, cost, sign_shares

FILE = Mirrored(
    "angelucci_table1.dta",
    "https://raw.githubusercontent.com/ittai-rubinstein/ols_robustness/"
    "a70dc07fce859a31ef938d6b7dc40313050317d1/data/data_files",
    "75484c0e640a6c2f0e9c76ac8613a6c242a3374e886fa37ada2bce3ea86759fa",
)
FORMULA = (
    "Cind ~ treatment + avg_shock + hhhage + C(hhhsex) + C(p16) + C(hhhalpha) + C(hhhspouse)"
    " + yycali_1 + C(region_1) + indice + hectareas + vhhnum"
)
OPTIONS = {"cluster": "village", "small_sample": False}
_TREATMENTS = {"poor": "treatp", "nonpoor": "treatnp"}
_HOUSEHOLD = ["Cind", "hhhage", "hhhsex", "p16", "hhhalpha", "hhhspouse", "indice", "hectareas"]
_VILLAGE = ["village", "avg_shock", "yycali_1", "region_1", "vhhnum"]
_TRIM = 10_000
"""The authors dropped households whose consumption was this or more."""


def _read(path: Path) -> pd.DataFrame:
    columns = [*_HOUSEHOLD, *_VILLAGE, *_TREATMENTS.values(), "t"]
    return pd.read_stata(path, columns=columns, convert_categoricals=False).astype(float)


def households(sources: Sources, group: str, period: int) -> pd.DataFrame:
    """The complete rows of one group and period, trimmed as the authors did."""
    table = sources.table(FILE, _read)
    table = table[(table["Cind"] < _TRIM) & (table["t"] == period)]
    return table[_HOUSEHOLD + _VILLAGE].assign(treatment=table[_TREATMENTS[group]]).dropna()


def _load(sources: Sources) -> dict[str, Case]:
    return {
        f"{group}/{period}": Case(ols, FORMULA, households(sources, group, period), OPTIONS)
        for group in _TREATMENTS
        for period in (8, 9, 10)
    }


def _conclude(audits: Mapping[str, Audit]) -> str:
    last = audits["nonpoor/10"]
    return (
        f"The authors had already trimmed outliers (consumption of {_TRIM:,} or more). Even so, "
        f"the non-poor's effect flips its sign on dropping {sign_shares(audits, 'nonpoor')}, and "
        f"in period 10 its significance changes with {cost(last, 'significance')}. For the poor, "
        f"the sets found for the sign take {sign_shares(audits, 'poor')}."
    )


STUDY = Study(
    "cash_transfers",
    "Cash transfers in Mexico",
    "The effect of Progresa on the consumption of poor households and of their non-poor "
    "neighbours, in three periods (Angelucci and De Giorgi, 2009). Clustered by village without "
    f"correction, normal critical value. Published figures, for period 10: {BRODERICK}. Periods "
    "8 and 9 are checked against a recomputation of their recipe.",
    _load,
    _conclude,
    featured="nonpoor/10",
)
