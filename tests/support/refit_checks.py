"""Checks every refit that an audit reports against statsmodels' fit of the reduced data."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from support.recipes import meets
from support.simulated import (
    economy,
    host_options,
)

# Significant and not, of either sign.
EFFECTS = [0.4, -0.3, 0.2, 0.0]


def assert_audit(fit, param, refit, data, rel=1e-8, **options):
    """`refit(frame)` is the host's fit. Returns the audit."""
    before, audit = refit(data), fit.audit(param, max_share=0.45, **options)
    assert (audit.estimate, audit.se, *audit.conf_int) == pytest.approx(numbers(before, param), rel)
    for target, finding in audit.findings.items():
        after = refit(data.drop(finding.rows))
        assert finding.n_drop and meets(target, before, after, param)
        assert reported(finding) == pytest.approx(numbers(after, param), rel, abs=rel / 100)
        assert numbers(fit.drop(finding), param) == pytest.approx(
            numbers(after, param), rel, abs=rel / 100
        )
        if finding.amip.estimate is not None:
            after = refit(data.drop(finding.amip.rows))
            assert reported(finding.amip) == pytest.approx(
                numbers(after, param), rel, abs=rel / 100
            )
            assert finding.amip.achieved == meets(target, before, after, param)
    return audit


def numbers(results, param):
    return results.params[param], results.bse[param], *results.conf_int().loc[param]


def reported(dropped):
    return dropped.estimate, dropped.se, *dropped.conf_int


def least_squares(formula, cov_type, weights=None, **options):
    def refit(data):
        model = smf.wls(formula, data, weights=data[weights]) if weights else smf.ols(formula, data)
        return model.fit(**host_options(data, cov_type)[0], **options)

    return refit


def small_firms(firms=45, seed=0):
    """Small firms, so that drops empty levels and leave singletons."""
    data = economy(3 * firms, seed)
    return data.assign(firm=np.random.default_rng(seed).integers(firms, size=len(data)))
