"""Which rows of two fits a common set takes for the same, and what groups are called."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import zamrobust as zr


@pytest.fixture(scope="module")
def panel():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["x", "y", "w"])
    return frame.assign(year=frame.index % 6, firm=frame.index // 6, t=frame.index // 30 % 2)


def halves(frame):
    return frame[:60], frame[60:].reset_index(drop=True)


def arrays(frame, outcome="y", regressor="x"):
    return sm.OLS(frame[outcome].to_numpy(), frame[[regressor]].to_numpy()).fit()


def common(first, second):
    fits = zr.wrap(first), zr.wrap(second)
    audits = [
        it.audit(it.host.names[-1], targets="sign", method="amip", max_share=0.6) for it in fits
    ]
    return zr.AuditTable(dict(zip("ab", audits, strict=True))).common_set("sign")


@pytest.mark.parametrize(
    "fit",
    [
        arrays,
        lambda rows: arrays(rows, regressor="year"),
        lambda rows: arrays(rows, regressor="t"),
        lambda rows: sm.OLS(rows.y, rows[["year", "t"]]).fit(),
        lambda rows: zr.ols("y ~ t", rows[["y", "t", "year"]]),
    ],
)
def test_other_rows_under_the_same_labels_are_refused(panel, fit):
    with pytest.raises(zr.InputError, match="different rows"):
        common(*map(fit, halves(panel)))


@pytest.mark.parametrize(
    "fits",
    [
        lambda rows: (arrays(rows), arrays(rows, outcome="w")),
        lambda rows: (arrays(rows), zr.ols("w ~ x", rows)),
        lambda rows: [zr.ols(f"{it} ~ t", rows.assign(v=[*np.eye(len(rows))])) for it in "yw"],
        lambda rows: (zr.ols("y ~ t", rows), zr.ols("y ~ t", rows.assign(y=rows.w))),
        lambda rows: (zr.ols("y ~ t", rows[["y", "t"]]), zr.ols("w ~ t", rows[10:])),
    ],
)
def test_rows_that_the_data_show_to_be_the_same_are_matched(panel, fits):
    found = common(*fits(panel))
    assert found.n_units == len(panel)
    assert found.n_drop < sum(it.n_drop for it in found.refits.values())


def test_fits_that_are_not_neighbours_are_compared(panel):
    first, last = halves(panel)
    fits = [zr.ols("y ~ x", rows) for rows in (first, panel[60:], last)]
    with pytest.raises(zr.InputError, match=r"'\(1\)' and '\(3\)'"):
        zr.audit_many(fits, "x", targets="sign", method="amip").common_set("sign")


def test_groups_keep_a_columns_name_only_if_they_have_its_values(panel):
    fit = zr.ols("y ~ x", panel)
    for unit, name in ((panel.firm[::-1], "firm"), (panel.firm + 1, "firm (recoded)")):
        assert fit.audit("x", unit=unit, method="amip").unit == name


def test_numpy_numbers_serve_as_options(panel):
    fit = zr.iv("y ~ [x ~ v]", panel.assign(v=panel.x + panel.w))
    options = {"null": -0.25, "level": 0.875, "max_share": 0.25}
    given = fit.audit("x", **{name: np.float32(it) for name, it in options.items()})
    assert given.summary() == fit.audit("x", **options).summary()


def test_rows_that_were_reordered_early_in_a_long_frame_are_refused():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1_500, 2)), columns=["x", "y"])
    reordered = pd.concat([frame[:100][::-1], frame[100:]], ignore_index=True)
    with pytest.raises(zr.InputError, match="different rows"):
        common(zr.ols("y ~ x", frame), zr.ols("y ~ x", reordered))
