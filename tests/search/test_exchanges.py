"""Sets among rows that share absorbed levels or clusters."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import zamrobust as zr
from zamrobust.search.cluster_batches import across_clusters
from zamrobust.search.exchanges import exchange
from zamrobust.search.ranked_moves import rank_moves
from zamrobust.search.refits import Refits
from zamrobust.search.restarts import Search


def panel(seed, rows=4_000):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"x": rng.normal(size=rows), "worker": np.arange(rows) // 5})
    df["firm"] = rng.integers(150, size=rows)
    return df.assign(y=10 / rows**0.5 * df.x + rng.normal(size=rows))


def slope(df):
    within = df[["x", "y"]] - df.groupby("worker")[["x", "y"]].transform("mean")
    return within.x @ within.y / (within.x @ within.x)


@pytest.mark.parametrize("seed", range(3))
def test_an_exchange_gains_about_what_it_predicts(seed):
    df = panel(seed)
    audit = zr.audit(zr.ols("y ~ x", df, absorb="worker"), "x", targets="sign", method="amip")
    question, start = audit._subject.question, audit["sign"].amip.positions[:60]
    (target,) = question.targets
    refits = Refits(question.estimand, question.units, [], len(df), lambda: None)
    trial = refits.attempt(start)
    plan = exchange(refits, target, trial, rank_moves(refits, target, trial, 60))
    assert len(plan.chosen) == len(start)
    assert plan.profit > 0
    gained = slope(df.drop(index=start)) - slope(df.drop(index=plan.chosen))
    assert gained == pytest.approx(plan.profit, rel=0.3)


def searched(fit, name):
    """The set that the search alone finds for one target, and its count of refits."""
    audit = fit.audit("x", targets=name, method="amip")
    question = audit._subject.question
    (target,) = question.targets
    refits = Refits(question.estimand, question.units, [target], question.limit, lambda: None)
    search = Search(refits, target, 1)
    search.begin(refits.attempt(audit[name].amip.positions))
    search.restart()
    return refits.best[target], refits.count


def test_crossed_effects_take_few_refits():
    df, effects = panel(0, 20_000), ["worker", "firm"]
    rows, count = searched(zr.ols("y ~ x", df, absorb=effects), "sign")
    assert count < 30
    assert zr.ols("y ~ x", df.drop(index=rows), absorb=effects).params.x < 0


def test_uneven_clusters_take_few_refits():
    rng, n = np.random.default_rng(0), 100_000
    df = pd.DataFrame({"x": rng.normal(size=n), "g": (25 * rng.random(n) ** 2).astype(int)})
    df["y"] = df.x * (0.2 + 0.1 * rng.normal(size=25)[df.g]) + rng.normal(size=n)
    rows, count = searched(zr.ols("y ~ x", df, cluster="g"), "both")
    assert count < 200, "ranked singly, the batches take over 400"
    rest = df.drop(index=rows)
    after = smf.ols("y ~ x", rest).fit(cov_type="cluster", cov_kwds={"groups": rest.g})
    assert after.conf_int().loc["x", 1] < 0


def test_matched_pairs_need_no_more_rows_than_their_differences():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"pair": np.arange(40_000) // 2, "x": np.arange(40_000) % 2})
    df["y"] = 0.15 * df.x + rng.normal(size=len(df))
    differences = np.sort(np.diff(df.y.to_numpy().reshape(-1, 2)).ravel())
    fewest = len(differences) - np.count_nonzero(np.cumsum(differences) < 0)
    question = zr.ols("y ~ x", df, absorb="pair").audit("x", method="amip")._subject.question
    target = next(it for it in question.targets if it.name == "sign")
    refits = Refits(question.estimand, question.units, [target], question.limit, lambda: None)
    Search(refits, target, 1).begin(refits.start)
    assert len(refits.best[target]) == fewest
    assert refits.count < 20


def test_a_batch_across_few_clusters_costs_less_than_one_ranked_singly():
    df = panel(0, 20_000).assign(y=lambda df: df.y + 0.2 * df.x, state=lambda df: df.firm % 25)
    audit = zr.ols("y ~ x", df, cluster="state").audit("x", targets="both")
    question, (target,) = audit._subject.question, audit._subject.question.targets
    refits = Refits(question.estimand, question.units, [], len(df), lambda: None)
    trial = refits.attempt(audit["both"].positions)

    def upper_end(chosen):
        rest = df.drop(index=chosen)
        fit = smf.ols("y ~ x", rest).fit(cov_type="cluster", cov_kwds={"groups": rest.state})
        return fit.conf_int().loc["x", 1]

    singly = rank_moves(refits, target, trial, 0)
    spread = across_clusters(target, trial, singly)
    before, after = upper_end(trial.chosen), upper_end(spread.apply(0, 100))
    assert before < 0 < after < upper_end(singly.apply(0, 100))
    assert after - before < spread.costs[:100].sum() < 2 * (after - before)
