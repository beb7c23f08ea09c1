"""The change without each unit, against least squares on dummies by NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from zamrobust.hosts.statsmodels.cov_options import CovOptions
from zamrobust.models.covariance import Covariance
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.left_out.each_unit import EachUnit
from zamrobust.models.linear.linear_model import LinearModel

COVARIANCE: Covariance = CovOptions("HC0", use_t=False).covariance(None)


def first_coefficient(y, regressors, instruments, weights):
    """NaN if the data do not identify it."""
    roots = np.sqrt(weights)[:, None]
    z = instruments * roots
    fitted = z @ np.linalg.lstsq(z, regressors * roots, rcond=1e-10)[0]
    if np.linalg.matrix_rank(fitted, 1e-8) == np.linalg.matrix_rank(fitted[:, 1:], 1e-8):
        return np.nan
    return np.linalg.lstsq(fitted, y * roots[:, 0], rcond=1e-10)[0][0]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    n_groups=st.sampled_from([0, 4, 15]),
    n_factors=st.integers(0, 3),
    is_iv=st.booleans(),
    one_treated=st.booleans(),
)
def test_changes_are_those_of_refits(seed, n_groups, n_factors, is_iv, one_treated):
    rng, n = np.random.default_rng(seed), 45
    codes = rng.integers(n_groups, size=n) if n_groups else np.arange(n)
    levels = [codes if n_groups else rng.integers(12, size=n), *rng.integers(4, size=(2, n))]
    factors = [Grouping(values) for values in levels[:n_factors]]
    excluded, weights = rng.uniform(1, 2, (n, 2)), rng.uniform(0.5, 2, n) * (np.arange(n) != 9)
    x = excluded.sum(axis=1) + rng.random(n)
    if one_treated and not is_iv:
        x *= codes == codes[0]
    # Leaving out the last unit empties its dummy.
    controls = np.column_stack([np.ones(n), rng.uniform(1, 2, n), codes == codes[-1]])
    y, regressors = x + rng.normal(size=n), np.column_stack([x, controls])
    iv = {"endogenous": np.array([0]), "excluded": excluded} if is_iv else {}
    model = LinearModel(y, regressors, COVARIANCE, weights=weights, factors=factors, **iv)

    regressors = np.hstack([regressors, *(np.eye(it.count)[it.codes] for it in factors)])
    instruments = np.hstack([excluded, regressors[:, 1:]]) if is_iv else regressors
    full, groups = first_coefficient(y, regressors, instruments, weights), Grouping(codes)
    expected = [
        first_coefficient(y, regressors, instruments, weights * (groups.codes != code)) - full
        for code in range(groups.count)
    ]
    if not np.isnan(full):
        changes = EachUnit(model, groups if n_groups else None).changes(np.eye(4)[0])
        np.testing.assert_allclose(changes, expected, atol=1e-8)
