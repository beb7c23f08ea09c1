"""Small families of outcomes, whose fewest rows or groups are found by trying every set."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests, multitest_alias

import zamrobust as zr

METHODS = sorted(set(multitest_alias.values()))
OUTCOMES = ["a", "b", "c", "d"]
MOST = 3


def sample(seed, size=20):
    rng = np.random.default_rng(seed)
    x, shared = rng.normal(size=(2, size))
    effects = rng.choice([-1, 1], 4) * rng.uniform(1.5, 3.7, 4) / size**0.5
    outcomes = np.outer(x, effects) + 0.5 * shared[:, None] + 0.8 * rng.normal(size=(size, 4))
    return pd.DataFrame(outcomes, columns=OUTCOMES).assign(x=x, g=np.arange(size) * 3 // 4)


def table(frame, **options):
    fits = {y: zr.ols(f"{y} ~ x", frame) for y in OUTCOMES}
    return zr.audit_many(fits, "x", targets="significance", **options)


def pvalues_by_size(frame, unit):
    """For each size up to `MOST`, the outcomes' p-values without each set, from correlations."""
    codes = frame[unit].to_numpy() if unit else np.arange(len(frame))
    values = frame[["x", *OUTCOMES]].to_numpy()
    for size in range(MOST + 1):
        kept = [values[~np.isin(codes, one)] for one in combinations(np.unique(codes), size)]
        r = np.array([np.corrcoef(rows.T)[0, 1:] for rows in kept])
        dof = np.array([[len(rows) - 2] for rows in kept])
        yield 2 * stats.t.sf(np.abs(r) * np.sqrt(dof / (1 - r**2)), dof)


def fewest(by_size, method):
    """None if no set of up to `MOST` leaves no survivor."""
    # Holm's first step is Bonferroni's, and statsmodels collects garbage at each call of it.
    method = "b" if method == "h" else method
    for size, sets in enumerate(by_size):
        if any(not multipletests(pvalues, 0.05, method)[0].any() for pvalues in sets):
            return size
    return None
