"""The search against brute force, and on data built to mislead it."""

import io
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from support.recipes import meets
from support.simulated import columns, economy, textbook

import zamrobust as zr
from zamrobust import auditing
from zamrobust.bounds import Proof
from zamrobust.models.linear.linear_model import LinearEstimand

MOST = 4


@pytest.fixture
def no_proofs(monkeypatch):
    """Enumeration would solve small problems for the search, so switch it off."""
    monkeypatch.setattr(auditing.Prover, "before_search", lambda *_: Proof())
    monkeypatch.setattr(auditing.Prover, "after_search", lambda *_: Proof())


def small_problem(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(14, 23))
    noise = (lambda: rng.standard_t(2, n)) if rng.integers(2) else (lambda: rng.normal(size=n))
    data = pd.DataFrame({"z": noise(), "c": noise(), "g": rng.permutation(n) % 7})
    if rng.integers(2):
        data["c"] = rng.permutation(n) % 3 == 0
    if rng.integers(3) == 0:
        data["z"] = rng.permutation(n) % 2
    instrumented = seed % 3 == 0
    data["x"] = data.z + (0.4 * noise() if instrumented else 0)
    data["y"] = 0.3 * data.x + 0.5 * data.c + noise()
    data["w"] = rng.uniform(0.3, 3, n) if rng.integers(2) else 1.0
    return data, instrumented, str(rng.choice(["nonrobust", "HC1", "cluster"]))


def brute_force(data, cov_type):
    """The true minimum for each target, up to MOST rows, from every subset's normal equations."""
    x, z, y, n = columns(data, ["x", "c"]), columns(data, ["z", "c"]), data.y.to_numpy(), len(data)
    members, minima = np.eye(7)[data.g], {}
    for size in range(MOST + 1):
        gone = np.array(list(combinations(range(n), size)), dtype=int)
        keep = 1 - np.eye(n)[gone].sum(axis=1) if size else np.ones((1, n))
        w = keep * data.w.to_numpy()
        moments = np.einsum("sn,ni,nj->sij", w, z, x)
        solvable = np.linalg.cond(moments) < 1e10
        keep, w, inverse = keep[solvable], w[solvable], np.linalg.inv(moments[solvable])
        beta = np.einsum("sij,sj->si", inverse, (w * y) @ z)
        residual, pull, m = y - beta @ x.T, inverse[:, 0] @ z.T, n - size
        scores, groups = w * pull * residual, (keep @ members > 0).sum(axis=1)
        variance = {
            "nonrobust": (w * residual**2).sum(1) / (m - 3) * (w * pull**2).sum(1),
            "HC1": (scores**2).sum(1) * m / (m - 3),
            "cluster": ((scores @ members) ** 2).sum(1) * groups / (groups - 1) * (m - 1) / (m - 3),
        }[cov_type]
        critical = stats.t.ppf(0.975, m - 3) if cov_type == "nonrobust" else stats.norm.ppf(0.975)
        ratio = beta[:, 0] / np.sqrt(variance) / critical
        if not size:
            side, significant = np.sign(ratio[0]), abs(ratio[0]) > 1
        ratio = side * ratio
        met = {"sign": ratio < 0, "significance": (ratio > 1) != significant, "both": ratio < -1}
        minima = {target: size for target in met if met[target].any()} | minima
    return minima


def agreement(seeds):
    answers = []
    for seed in seeds:
        data, instrumented, cov_type = small_problem(seed)
        function, formula = (zr.iv, "y ~ c + [x ~ z]") if instrumented else (zr.ols, "y ~ x + c")
        cluster = "g" if cov_type == "cluster" else None
        fit = function(formula, data, weights="w", cov_type=cov_type, cluster=cluster)
        audit, minima = fit.audit("x", max_share=MOST / len(data)), brute_force(data, cov_type)
        for target, finding in audit.findings.items():
            assert finding.lower_bound <= minima.get(target, np.inf) <= (finding.n_drop or np.inf)
        answers.append(all(audit[target].n_drop == minima.get(target) for target in audit))
    return np.mean(answers)


def test_the_audit_equals_brute_force_on_300_small_problems():
    assert agreement(range(300)) == 1


def test_the_search_alone_nearly_always_equals_brute_force(no_proofs):
    assert agreement(range(100, 200)) >= 0.98


def masked(kind, n=1000):
    """Designs after Huang et al.'s failure modes. The last few rows alone set the sign."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    y = -x + rng.normal(size=n)
    if kind == "one far point":
        far = np.array([[1e6, 1e6]])
    elif kind == "one very far point":
        far = np.array([[1e12, 1e12]])
    elif kind == "Simpson":
        far = np.array([25, 40]) + np.outer(rng.normal(size=10), [0.5, -0.5])
    elif kind == "poor conditioning":
        x, y = 0.01 * x, -0.01 * x + 0.001 * rng.normal(size=n)
        far = np.outer(rng.normal(-1, 0.1, size=10), [1, 1])
    else:
        far = np.tile([300.0, 300.0], (5, 1))
    return pd.DataFrame(np.vstack([np.column_stack([x, y]), far]), columns=["x", "y"]), len(far)


@pytest.mark.parametrize("n", [1_000, 300_000])
@pytest.mark.parametrize(
    "kind", ["one far point", "one very far point", "Simpson", "poor conditioning", "duplicates"]
)
def test_masking(kind, n, no_proofs):
    data, culprits = masked(kind, n)
    data.iloc[n:] *= np.sqrt(n / 1000)
    audit = zr.ols("y ~ x", data).audit("x")
    assert audit.estimate > 0
    assert audit["sign"].n_drop <= audit["both"].n_drop <= culprits
    assert smf.ols("y ~ x", data.drop(audit["sign"].rows)).fit().params["x"] < 0


@pytest.mark.parametrize("seed", range(8))
def test_groups_equal_brute_force(seed, no_proofs):
    data = economy(150, seed, effect=0.12)
    audit = zr.ols("y ~ x + c", data, cluster="g").audit(
        "x", unit="g", max_share=0.34, targets="sign"
    )

    def flips(groups):
        rest = data[~data.g.isin(groups)]
        return textbook(rest.y, columns(rest, ["x", "c"]))[0] * audit.estimate < 0

    sizes = [size for size in range(1, 5) if any(map(flips, combinations(range(12), size)))]
    assert audit["sign"].n_drop == min(sizes, default=None)
    assert not sizes or (flips(audit["sign"].groups) and audit["sign"].share == sizes[0] / 12)


def test_no_set_wins_by_removing_the_treated():
    data = economy(60).assign(treat=np.arange(60) < 3)
    data["y"] += 50 * data.treat
    audit = zr.ols("y ~ treat + x", data).audit("treat", max_share=0.1)
    assert [finding.n_drop for finding in audit.findings.values()] == [None] * 3
    assert len(audit["sign"].rows) == 0


@pytest.mark.parametrize("seed", range(6))
def test_the_answers_agree_with_each_other(seed):
    data = economy(300, seed, effect=0.25)
    before = smf.ols("y ~ x + c", data).fit(cov_type="HC1")
    audit = zr.audit(before, "x")
    for finding in audit.findings.values():
        after = smf.ols("y ~ x + c", data.drop(finding.rows)).fit(cov_type="HC1")
        for target in audit:
            assert not meets(target, before, after, "x") or audit[target].n_drop <= finding.n_drop
        assert not finding.amip.achieved or finding.n_drop <= finding.amip.n_drop


def test_path_against_brute_force():
    data = economy(18)
    fit = zr.ols("y ~ x + c", data, cov_type="HC1")
    path = fit.audit("x - c").path(3).set_index(["direction", "n_drop"])
    design = columns(data.assign(c=data.c + data.x), ["x", "c"])
    scores = np.sort(fit.influence("x - c").scores.estimate)
    for size in range(4):
        refits = [
            textbook(np.delete(data.y, gone), np.delete(design, gone, 0), cov_type="HC1")
            for gone in map(list, combinations(range(18), size))
        ]
        assert tuple(path.loc[("decrease", size), ["estimate", "se"]]) == pytest.approx(min(refits))
        assert tuple(path.loc[("increase", size), ["estimate", "se"]]) == pytest.approx(max(refits))
        predicted = path.estimate.iloc[0] - scores[:size].sum()
        assert path.predicted["increase", size] == pytest.approx(predicted)


def test_the_path_crosses_where_the_audit_does():
    audit = zr.ols("y ~ x", masked("Simpson")[0]).audit("x")
    path = audit.path().query("direction == 'decrease'")
    assert list(path.n_drop) == list(range(len(path)))
    assert path.n_drop[path.estimate < 0].min() == audit["sign"].n_drop


def test_an_interrupt_leaves_the_fit_usable(monkeypatch):
    fit, solve = zr.ols("y ~ x + c", economy()), LinearEstimand.solve

    def interrupted(self, *dropped):
        if dropped:
            raise KeyboardInterrupt
        return solve(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LinearEstimand, "solve", interrupted)
        fit.audit("x")
    assert fit.audit("x").to_frame().equals(zr.ols("y ~ x + c", economy()).audit("x").to_frame())


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr("zamrobust._util.progress._QUIET_SECONDS", 0)
    zr.ols("y ~ x", economy()).audit("x")
    assert ("Auditing x" in stream.getvalue()) == terminal


def test_an_outlier_that_inflates_the_error_is_found_in_large_data(no_proofs):
    """Dropping it moves the estimate the wrong way, so the approximation never would."""
    rng, n = np.random.default_rng(0), 200_000
    data = pd.DataFrame({"x": np.arange(n) % 2, "c": rng.normal(size=n)})
    data["y"] = 0.02 * data.x + rng.normal(size=n)
    data.loc[1, "y"] = 3_000
    finding = zr.ols("y ~ x + c", data).audit("x", targets="significance")["significance"]
    assert list(finding.rows) == [1]
    assert finding.amip.n_drop > 50


@pytest.mark.parametrize("column", ["y", "x", "c"])
@pytest.mark.parametrize("absorb", [None, ["g", "h"]])
def test_a_refit_without_a_wild_value_has_no_trace_of_it(column, absorb):
    data = economy()
    data.loc[data.index[0], column] = 1e13
    estimand = (
        zr.ols("y ~ x + c", data, absorb=absorb)
        .audit("x", method="amip")
        ._subject.question.estimand
    )
    refit, rest = estimand.solve(np.array([0])), data.iloc[1:]
    expected = textbook(rest.y, columns(rest, ["x", "c"], absorb or ()))
    assert (refit.estimate, refit.se) == pytest.approx(expected, rel=1e-10)
