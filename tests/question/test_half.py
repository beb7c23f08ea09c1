"""The target "half", against statsmodels' refits, brute force and the sign at another null."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import zamrobust as zr

EVERY = ("sign", "significance", "both", "half")


def sample(seed, size):
    rng = np.random.default_rng(seed)
    z, w, u, e = rng.normal(size=(4, size))
    frame = pd.DataFrame({"z": z, "w": w, "x": z + u / 2, "g": np.arange(size) // 2})
    frame["y"] = (0.6 * frame.x + w + u / 2 + e) * (-1) ** seed
    return frame.assign(treated=1 * (z > 0), high=1 * (frame.y > 0), block=frame.index % 3)


@pytest.mark.parametrize("unit", [None, "g"])
@pytest.mark.parametrize(("seed", "null"), [(0, 0), (1, 0), (2, 1.5), (3, 0.2)])
def test_the_fewest_agree_with_brute_force(seed, null, unit):
    frame = sample(seed, 18)
    design = np.column_stack([frame.x, frame.w, np.ones(18)])
    codes = frame.g.to_numpy() if unit else np.arange(18)

    def distance(dropped):
        kept = ~np.isin(codes, dropped)
        return np.linalg.lstsq(design[kept], frame.y[kept], rcond=None)[0][0] - null

    full = distance([])
    sets = (one for size in range(1, 6) for one in combinations(np.unique(codes), size))
    fewest = next(len(one) for one in sets if distance(one) / full < 0.5)
    fit = zr.ols("y ~ x + w", frame)
    found = fit.audit("x", targets=EVERY, null=null, unit=unit, max_share=0.6)["half"]
    assert found.lower_bound == found.n_drop == fewest
    refit = smf.ols("y ~ x + w", frame.drop(found.rows)).fit()
    assert found.estimate == pytest.approx(refit.params["x"])
    assert found.pvalue == pytest.approx(refit.t_test(f"x = {null}").pvalue)


@pytest.mark.parametrize(
    ("make", "param"),
    [
        (lambda frame: zr.ols("y ~ x + w", frame), "x"),
        (lambda frame: zr.ols("y ~ x + w", frame), "x / w"),
        (lambda frame: zr.ols("y ~ treated", frame), "treated"),
        (lambda frame: zr.ols("y ~ treated | block", frame), "treated"),
        (lambda frame: zr.iv("y ~ w + [x ~ z]", frame), "x"),
        (lambda frame: zr.wrap(smf.logit("high ~ x", frame).fit(disp=0)), "x"),
    ],
)
def test_it_has_the_proofs_of_the_sign_at_the_half_way_null(make, param):
    fit = make(sample(4, 200))
    audit = fit.audit(param, targets=["sign", "half"], max_share=0.4)
    half = audit["half"]
    crossing = fit.audit(param, targets="sign", null=audit.estimate / 2, max_share=0.4)["sign"]
    assert 3 < half.lower_bound <= half.n_drop == crossing.n_drop
    assert half.lower_bound == pytest.approx(crossing.lower_bound, abs=1)
    assert half.estimate < audit.estimate / 2


def test_a_joint_test_has_no_half():
    fit, test = zr.ols("y ~ x + w", sample(1, 30)), zr.joint(["x", "w"])
    assert list(fit.audit(test, targets=EVERY, method="amip")) == ["significance"]
    with pytest.raises(zr.InputError, match="its one target"):
        fit.audit(test, targets="half")


def test_every_report_words_it():
    fit = zr.ols("y ~ x + w", sample(1, 60))
    assert "half" not in fit.audit("x")
    audit = fit.audit("x", targets=EVERY, max_share=0.6)
    assert "halve estimate" in audit.to_text()
    assert f"greater than {audit.estimate / 2:.4f} (half-way to 0)" in audit.summary()
    assert "halve distance" in fit.audit("x", targets="half", null=1).to_text()
    assert json.loads(audit.to_json())["audits"][0]["findings"][3]["target"] == "half"
    assert "Half-way to 0" in audit.plot().get_legend_handles_labels()[1]
    table = zr.AuditTable({"x": audit, "w": fit.audit("w", targets="half", max_share=0.6)})
    assert set(table.overview().half_n_drop) == {it["half"].n_drop for it in table.values()}
    common = table.common_set("half")
    assert all(common.refits[at].estimate / it.estimate < 0.5 for at, it in table.items())
    assert "halve estimate" in [tick.get_text() for tick in common.plot().get_yticklabels()]
