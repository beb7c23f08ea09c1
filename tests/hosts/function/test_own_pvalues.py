from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import zamrobust as zr

DRAWS = np.random.default_rng(0).random((199, 40))


def experiment(n=14, seed=0, effect=1.6):
    rng = np.random.default_rng(seed)
    treat = np.arange(n) % 2
    return pd.DataFrame(
        {"treat": treat, "y": effect * treat + rng.normal(size=n), "g": np.arange(n) // 2}
    )


def permuted(frame):
    y, treat = frame.y.to_numpy(), frame.treat.to_numpy()
    weights = treat / treat.sum() - (1 - treat) / (1 - treat).sum()
    others = weights[DRAWS[:, frame.index].argsort(axis=1)] @ y
    return {"estimate": weights @ y, "pvalue": (1 + (abs(others) >= abs(weights @ y)).sum()) / 200}


@pytest.mark.parametrize(("seed", "effect"), [(0, 1.6), (1, 1.6), (2, 0.6), (3, 2.5)])
def test_the_search_agrees_with_brute_force(seed, effect):
    df = experiment(seed=seed, effect=effect)
    full = permuted(df)

    def overturns(rows):
        refit = permuted(df.drop(list(rows)))
        holds = refit["pvalue"] < 0.05 and refit["estimate"] * full["estimate"] > 0
        return holds != (full["pvalue"] < 0.05)

    fewest = next(k for k in range(1, 6) if any(map(overturns, combinations(df.index, k))))
    audit = zr.from_function(permuted, df).audit(targets="significance", max_share=0.4)
    finding = audit["significance"]
    assert (audit.pvalue, audit.significant) == (full["pvalue"], full["pvalue"] < 0.05)
    assert finding.lower_bound <= fewest == finding.n_drop
    assert permuted(df.drop(finding.rows)) == {
        "estimate": finding.estimate,
        "pvalue": finding.pvalue,
    }


def test_a_pvalue_at_the_level_is_not_significant():
    def stepped(frame):
        return {"estimate": frame.y.mean(), "pvalue": 0.0 if 3 in frame.index else 0.05}

    finding = zr.from_function(stepped, experiment()).audit(targets="significance")["significance"]
    assert list(finding.rows) == [3]


def test_no_standard_error_is_shown():
    fit = zr.from_function(permuted, experiment())
    audit = fit.audit(max_share=0.4)
    groups = fit.group_table(unit="g")
    assert np.isnan([audit.se, *audit.conf_int, audit["significance"].se, *fit.bse]).all()
    assert audit["significance"].amip.predicted is None
    assert fit.pvalues.item() == audit.pvalue
    for table in (audit.to_frame(), audit.path(), groups):
        hidden = table.filter(regex="(^|_)(se|ci_low|ci_high)$")
        assert hidden.shape[1] and hidden.isna().all(axis=None)
    assert list(fit.influence().scores) == ["estimate"]
    for text in (str(audit), audit.summary(), audit.to_latex()):
        assert "nan" not in str(text).lower().split()
        assert "(SE" not in str(text)
    for plotted in (audit, groups, zr.audit_many([fit, fit], max_share=0.4)):
        plt.close(plotted.plot().figure)


@pytest.mark.parametrize(
    ("answer", "options", "message"),
    [
        ({"estimate": 1.0, "pvalue": 1.5}, {}, "between 0 and 1"),
        ({"estimate": 1.0, "p": 0.5}, {}, "not a dict of estimate, p"),
        ({"estimate": 1.0, "pvalue": 0.5}, {"null": 2}, "taken to test zero"),
        ({"estimate": [1, 2], "pvalue": [0.5, 0.1]}, {"param": "theta0 - theta1"}, "covariance"),
    ],
)
def test_refusals(answer, options, message):
    with pytest.raises(zr.InputError, match=message):
        zr.from_function(lambda frame: answer, experiment()).audit(**options)
