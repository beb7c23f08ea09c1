"""What every formula fit keeps of its options."""

from functools import partial

import pytest
from support.simulated import economy

import zamrobust as zr
from zamrobust.api.fitting import likelihood


@pytest.mark.parametrize(
    "fit",
    [
        partial(zr.ols, "y ~ x"),
        partial(zr.ols, "y ~ x | h"),
        partial(zr.huber, "y ~ x"),
        partial(likelihood, "logit", "hit ~ x"),
        partial(likelihood, "logit", "hit ~ x | h"),
    ],
)
def test_notes_name_the_weights_though_another_column_equals_them(fit):
    data = economy().assign(twin=lambda frame: frame.w, hit=lambda frame: 1 * (frame.y > 0))
    whole = fit(data, weights="twin")
    for one in (whole, whole.drop(data.index[:3])):
        assert "Weighted by twin." in one.audit("x", method="amip").to_latex()
