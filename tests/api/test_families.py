"""Families of outcomes, against statsmodels' refits and multipletests, and against brute force."""

import json

import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.multitest import multipletests

import zamrobust as zr
from tests.support.families import METHODS, OUTCOMES, fewest, pvalues_by_size, sample, table
from zamrobust.cli import main
from zamrobust.question.corrections import Correction


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    """statsmodels collects garbage at each call of Holm's method, which takes up to a second."""
    monkeypatch.setattr("gc.collect", lambda *_: 0)


@pytest.mark.parametrize("method", METHODS)
def test_the_cutoffs_decide_whether_anything_survives(method):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(300):
        count, size = rng.integers(1, 7), rng.choice([0.01, 0.05, 0.2])
        cutoffs = Correction(method, 1 - size, count).cutoffs
        line = cutoffs[rng.integers(len(cutoffs))]
        pvalues = np.sort(line * rng.choice([0.999, 1.001, 1.37, np.pi], count))
        verdicts.append(multipletests(pvalues, size, method)[0].any())
        assert (pvalues > cutoffs).all(axis=1).any() != verdicts[-1]
    assert 0 < sum(verdicts) < len(verdicts)


@pytest.mark.parametrize("seed", range(6))
def test_the_fewest_agree_with_brute_force(seed):
    frame, unit = sample(seed), "g" if seed % 2 else None
    audits, by_size = table(frame, unit=unit, max_share=0.3), list(pvalues_by_size(frame, unit))
    for method in ("sidak", "hommel", "fdr_tsbky"):
        found, least = audits.common_set(adjust=method), fewest(by_size, method)
        if least is None:
            assert found.n_drop is None or found.n_drop > 3
        else:
            assert found.lower_bound <= least == found.n_drop


@pytest.fixture(scope="module")
def frame():
    frame = sample(2, 300)
    return frame.assign(d=frame.d.where(frame.index % 3 > 0), w=np.cos(frame.index))


@pytest.fixture(scope="module")
def audits(frame):
    return table(frame)


def by_hand(frame):
    return [smf.ols(f"{y} ~ x", frame).fit().pvalues["x"] for y in OUTCOMES]


@pytest.mark.parametrize("method", ["holm", "fdr_by", "fdr_tsbky"])
def test_adjusted_pvalues_are_those_of_statsmodels(frame, audits, method):
    family = audits.common_set("significance", adjust=method)
    before = multipletests(by_hand(frame), 0.05, method)
    after = multipletests(by_hand(frame.drop(family.rows)), 0.05, method)
    assert before[0].any()
    assert not after[0].any()
    refits = json.loads(family.to_json())["common_set"]["refits"]
    for name, (_, expected, *_) in {
        "adjusted_pvalue": before,
        "refit_adjusted_pvalue": after,
    }.items():
        assert list(family.to_frame()[name]) == pytest.approx(expected)
        assert [refit[name] for refit in refits] == pytest.approx(expected)
    # The table's own bound is no bound here.
    assert 1 < family.lower_bound <= family.n_drop < audits["c"]["significance"].lower_bound
    ticks = " ".join(tick.get_text() for tick in family.plot().get_yticklabels())
    assert "gain" not in family.to_text() + family.summary() + ticks
    assert f"{before[1][1]:.3f} to {after[1][1]:.3f}" in family.summary()


def test_a_sharpened_q_value_is_the_least_level_that_rejects(frame, audits):
    family, pvalues = audits.common_set(adjust="sharpened"), by_hand(frame)
    assert "the q-value" in family.summary()
    for at, q in enumerate(family.adjusted_pvalues.values()):
        assert multipletests(pvalues, q, "fdr_tsbky")[0][at]
        assert not multipletests(pvalues, q - 0.001, "fdr_tsbky")[0][at]
    assert min(family.refit_adjusted_pvalues.values()) > 0.05


def test_results_that_survive_only_together_are_bounded_together(frame):
    fit = zr.ols("a ~ x", frame)
    copies = zr.audit_many(dict.fromkeys("ABC", fit), "x", targets="significance")
    assert copies.common_set(adjust="bonferroni").n_drop == 0
    fit = zr.ols("b ~ x", frame)
    copies = zr.audit_many(dict.fromkeys("ABC", fit), "x", targets="significance")
    family, alone = copies.common_set(adjust="fdr_bh"), copies["A"]["significance"]
    assert (family.lower_bound, family.n_drop) == (alone.lower_bound, alone.n_drop)


def test_joint_tests_make_a_family(frame):
    fits = {y: zr.ols(f"{y} ~ x + w", frame) for y in OUTCOMES}
    family = zr.audit_many(fits, zr.joint(["x", "w"])).common_set(adjust="fdr_bh")
    after = [smf.ols(f"{y} ~ x + w", frame.drop(family.rows)).fit().f_pvalue for y in OUTCOMES]
    assert 0 < family.lower_bound <= family.n_drop
    assert list(family.refit_adjusted_pvalues.values()) == pytest.approx(
        multipletests(after, 0.05, "fdr_bh")[1]
    )
    assert min(family.refit_adjusted_pvalues.values()) > 0.05


@pytest.mark.parametrize(
    ("options", "size", "words"),
    [({"level": 0.9999}, 0, "none survives"), ({"max_share": 0.005}, None, "found no set")],
)
def test_a_family_without_a_set_says_why(frame, options, size, words):
    family = table(frame, **options).common_set(adjust="sidak")
    assert family.n_drop == size
    assert words in " ".join(family.to_text().split())
    assert words in family.summary()
    assert json.loads(family.to_json())["common_set"]["n_drop"] == size
    assert len(family.to_csv(rows=True).splitlines()) == 1
    family.plot()
    with pytest.raises(zr.InputError, match="no set to drop"):
        family.to_code("python")


def test_what_is_no_family_is_refused(frame):
    fit = zr.ols("a ~ x", frame.assign(g=frame.index % 12), cluster="g")
    plain = fit.audit("x", method="amip")
    drawn = fit.audit("x", method="amip", inference=zr.wild_bootstrap(999))
    strength = zr.iv("a ~ [b ~ x]", frame).audit(zr.first_stage(below=5), method="amip")
    for other, target, adjust, message in (
        (plain, "sign", "holm", "for 'significance'"),
        (plain, "significance", "holmes", "not a correction.*holm"),
        (fit.audit("x", method="amip", level=0.9), "significance", "holm", "one level"),
        (drawn, "significance", "holm", "wild cluster bootstrap"),
        (strength, "significance", "holm", "threshold"),
    ):
        with pytest.raises(zr.InputError, match=message):
            zr.AuditTable({"a": plain, "b": other}).common_set(target, adjust=adjust)


def test_the_command_takes_a_family(frame, audits, tmp_path, capsys):
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    formulas = [f"{y} ~ x" for y in OUTCOMES]
    main(["audit", str(path), *formulas, "--param", "x", "--adjust", "holm", "--format", "json"])
    record = json.loads(capsys.readouterr().out)["common_set"]
    assert (record["adjust"], record["n_drop"]) == ("holm", audits.common_set(adjust="h").n_drop)
