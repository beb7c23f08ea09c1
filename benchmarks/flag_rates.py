"""How often the concentration flags clean and faulty data: python benchmarks/flag_rates.py [N].

Each design has about 1,000 rows. Its effect is three times the estimate's standard deviation,
before any fault is planted.
"""

import sys

import numpy as np
import pandas as pd
from tabulate import tabulate

import zamrobust as zr

ROWS, CLUSTERS, SAMPLES, T = 1000, 50, 200, 3.0
TREATED = np.arange(ROWS) % 2.0


def with_effect(x, errors, spread):
    """`spread` is the errors' standard deviation."""
    return pd.DataFrame({"x": x, "y": T * spread / (x.std() * np.sqrt(len(x))) * x + errors})


def normal(rng):
    return with_effect(rng.normal(size=ROWS), rng.normal(size=ROWS), 1)


def unequal_variances(rng):
    return with_effect(TREATED, rng.normal(size=ROWS) * (1 + 2 * TREATED), np.sqrt(5))


def counts(rng):
    return pd.DataFrame({"x": TREATED, "y": rng.poisson(0.5 + 0.14 * TREATED)})


def many_zeros(rng):
    spent = rng.random(ROWS) < 0.2 + 0.13 * TREATED
    return pd.DataFrame({"x": TREATED, "y": spent * rng.exponential(size=ROWS)})


def log_normal(sigma):
    spread = np.sqrt(np.expm1(sigma**2) * np.exp(sigma**2))
    return lambda rng: with_effect(TREATED, rng.lognormal(0, sigma, ROWS), spread)


def in_clusters(rng, sizes, treated):
    """The first clusters are treated. A fifth of the errors' variance is shared within each."""
    cluster = np.repeat(np.arange(CLUSTERS), sizes)
    errors = 0.5 * rng.normal(size=CLUSTERS)[cluster] + rng.normal(size=len(cluster))
    x = 1.0 * (cluster < treated)
    pulls = (x - x.mean()) / (len(x) * x.var())
    spread = np.sqrt(pulls @ pulls + 0.25 * np.square(np.bincount(cluster, pulls)).sum())
    return pd.DataFrame({"x": x, "y": T * spread * x + errors, "cluster": cluster})


def unequal_clusters(rng):
    sizes = rng.lognormal(0, 0.5, CLUSTERS)
    return in_clusters(rng, np.ceil(ROWS * sizes / sizes.sum()).astype(int), CLUSTERS // 2)


def three_treated(rng):
    return in_clusters(rng, ROWS // CLUSTERS, 3)


def rogue_cluster(rng):
    df = in_clusters(rng, ROWS // CLUSTERS, CLUSTERS // 2)
    return df.assign(y=df.y + 8 * (df.cluster == 0))


def leverage_point(rng):
    df = normal(rng)
    df.loc[0, ["x", "y"]] = 20, 20
    return df


def misplaced_decimals(factor):
    def design(rng):
        df = with_effect(TREATED, rng.normal(size=ROWS), 1)
        return df.assign(y=df.y * np.where(df.index < 3, factor, 1))

    return design


def effect_in_few_rows(rng):
    """Ten treated rows respond, and no other does."""
    responds = (np.arange(ROWS) < 20) * TREATED
    return pd.DataFrame({"x": TREATED, "y": rng.normal(size=ROWS) + 13 * responds})


DESIGNS = {
    "Normal errors": normal,
    "One arm's errors three times as large": unequal_variances,
    "Counts": counts,
    "Three outcomes in four are zero": many_zeros,
    "Log-normal outcome, σ = 1": log_normal(1),
    "Log-normal outcome, σ = 1.5": log_normal(1.5),
    "50 unequal clusters": unequal_clusters,
    "Three treated clusters of 50": three_treated,
    "One rogue cluster": rogue_cluster,
    "One leverage point": leverage_point,
    "Three outcomes times 10": misplaced_decimals(10),
    "Three outcomes times 100": misplaced_decimals(100),
    "An effect that lives in 1% of the rows": effect_in_few_rows,
}


def measure(design, samples):
    rng, flagged, statistics = np.random.default_rng(0), [], []
    for _ in range(samples):
        df = design(rng)
        errors = {"cluster": "cluster"} if "cluster" in df else {"cov_type": "HC1"}
        audit = zr.ols("y ~ x", df, **errors).audit("x", targets="sign", method="amip")
        flagged.append(audit.concentration().flagged.any())
        statistics.append(audit.estimate / audit.se)
    return f"{np.median(statistics):.1f}", f"{np.mean(flagged):.1%}"


if __name__ == "__main__":
    samples = int(sys.argv[1]) if sys.argv[1:] else SAMPLES
    rows = [[name, *measure(design, samples)] for name, design in DESIGNS.items()]
    print(tabulate(rows, ["Data", "Median t", "Flagged"], "github", disable_numparse=True))
