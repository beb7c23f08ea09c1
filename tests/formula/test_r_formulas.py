"""R's formulas give R's numbers, under R's names. r_values.R wrote the expected values."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm

import zamrobust as zr
from zamrobust.api.fitting import likelihood
from zamrobust.formula.names import matching_names

CASES = json.loads(Path(__file__).with_name("r_values.json").read_text("utf-8"))


def psid():
    data = pytest.importorskip("linearmodels.datasets.mroz").load()
    names = {"educ": "education", "exper": "experience", "faminc": "fincome"}
    names |= {"kidslt6": "youngkids", "kidsge6": "oldkids"}
    names |= {"motheduc": "meducation", "fatheduc": "feducation"}
    return data.rename(columns=names).assign(
        wage=data.wage.fillna(0),
        participation=np.where(data.inlf, "yes", "no"),
        city=np.where(data.city, "yes", "no"),
        kids=np.where(data.kidslt6 + data.kidsge6 > 0, "yes", "no"),
        nwincome=(data.faminc - data.hours * data.wage.fillna(0)) / 1000,
    )


def produc():
    data = pytest.importorskip("linearmodels.datasets.munnell").load()
    names = {"YR": "year", "P_CAP": "pcap", "HWY": "hwy.cap", "WATER": "water cap"}
    data = data.drop(columns=["ST_ABB", "UTIL"]).rename(
        columns=lambda it: names.get(it, it.lower())
    )
    return data.assign(
        half=np.where(data.state.factorize()[0] % 2, "even", "odd"),
        gappy=data.unemp.mask(data.index % 7 == 6),
    )


@cache
def dataset(name):
    """R's data sets, from the copies that statsmodels and linearmodels ship."""
    if name in ("PSID1976", "Produc"):
        return psid() if name == "PSID1976" else produc()
    data = getattr(sm.datasets, name.lower()).load_pandas().data
    if name == "stackloss":
        return data.set_axis(["stack.loss", "Air.Flow", "Water.Temp", "Acid.Conc."], axis=1)
    if name == "longley":
        names = ["Employed", "GNP.deflator", "GNP", "Unemployed", "Armed.Forces", "Population"]
        return (data / [1000, 1, 1000, 10, 10, 1000, 1]).set_axis([*names, "Year"], axis=1)
    return data


def fitted(case, data):
    model, formula, options = case["model"], case["formula"], {"subset": case["subset"]}
    if model in ("logit", "probit", "poisson"):
        return likelihood(model, formula, data, **options)
    is_iv = model == "ivreg" or formula.count("~") > 1
    return (zr.iv if is_iv else zr.ols)(formula, data, cluster=case["cluster"], **options)


def assert_as_in_r(fit, case):
    found = [matching_names(name, list(fit.params.index)) for name in case["names"]]
    assert sorted(found) == sorted([name] for name in fit.params.index)
    order = [name for (name,) in found]
    assert fit.params[order].tolist() == pytest.approx(case["estimates"], rel=1e-6)
    # For a probit R takes the expected information, and statsmodels and Stata the observed.
    if case["model"] != "probit":
        assert fit.bse[order].tolist() == pytest.approx(case["errors"], rel=1e-6)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["formula"])
def test_in_memory(case):
    assert_as_in_r(fitted(case, dataset(case["data"])), case)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case["model"] in ("lm", "ivreg")],
    ids=lambda case: case["formula"],
)
def test_on_dask(case):
    data = pytest.importorskip("dask.dataframe").from_pandas(dataset(case["data"]), npartitions=3)
    assert_as_in_r(fitted(case, data), case)


def test_statistics_of_a_column_skip_missing_values():
    data = dataset("Produc")
    written = "I((gappy - mean(gappy, na.rm = TRUE)) / sd(gappy)) + I(emp > median(emp))"
    by_hand = data.assign(a=(data.gappy - data.gappy.mean()) / data.gappy.std())
    expected = sm.OLS.from_formula("gsp ~ a + I(emp > emp.median())", by_hand).fit()
    assert list(zr.ols(f"gsp ~ {written}", data).params) == pytest.approx(list(expected.params))


def test_a_users_own_offset_is_an_ordinary_term():
    def offset(values):
        return values + 1

    assert "offset(emp)" in zr.ols("gsp ~ offset(emp)", dataset("Produc")).params


@pytest.mark.parametrize(
    ("written", "python"),
    [
        ("xor(unemp > 6, year > 1975)", "I((unemp > 6) != (year > 1975))"),
        ("I(1 * xor(high, late))", "I(1 * (high != late))"),
        ("I(-2^high^2 + unemp^-late)", "I(-(2.0**high) + unemp ** -late)"),
        ("I(year^as.numeric(6) / 1e19)", "I((year / 1.0) ** 6 / 1e19)"),
    ],
)
def test_a_caret_is_a_power_unless_it_could_be_an_exclusive_or(written, python):
    data = dataset("Produc").eval("high = (unemp > 6) * 1").eval("late = (year > 1975) * 1")
    expected = list(sm.OLS.from_formula(f"gsp ~ {python}", data).fit().params)
    for frame in (data, pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)):
        assert list(zr.ols(f"gsp ~ {written}", frame).params) == pytest.approx(expected)
    for term in ("I(year ^ high)", "I(high ^ late)", "I((unemp > 6) ^ (year > 1975))"):
        with pytest.raises(zr.InputError, match="power in R and an exclusive or"):
            zr.ols(f"gsp ~ {term}", data)
