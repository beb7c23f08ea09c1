"""An audit with the wild cluster bootstrap beside an ordinary one. The goal is at most 5 times.

python benchmarks/bootstrap.py          # seconds
python benchmarks/bootstrap.py --count  # refits, and refits that drew
"""

import argparse
import time
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from causaldata import castle

import zamrobust as zr
from zamrobust.models.linear.linear_solution import LinearSolution
from zamrobust.models.linear.wild_bootstrap import BootstrapSolution


def panel(rows, clusters, formula):
    """Uneven clusters, and an effect of about three standard errors at any size."""
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 0.7, clusters)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["x", "a", "b", "y"])
    frame["g"] = rng.choice(clusters, rows, p=sizes / sizes.sum())
    frame["t"] = rng.integers(10, size=rows)
    first = zr.ols(formula, frame, cluster="g")
    frame["y"] += (3 * first.bse["x"] - first.params["x"]) * frame.x
    return partial(zr.ols, formula, frame, cluster="g"), "x"


def cases():
    """Each name, with what makes its fit, its coefficient and its unit."""
    states, formula = castle.load_pandas().data, "l_homicide ~ post | sid + year"
    doctrine = partial(zr.ols, formula, states, weights="popwt", cluster="sid"), "post"
    yield "castle doctrine, rows", *doctrine, None
    yield "castle doctrine, states", *doctrine, "sid"
    yield "8 clusters, 200 rows", *panel(200, 8, "y ~ x + a + b"), None
    yield "12 clusters of 600 rows, by cluster", *panel(600, 12, "y ~ x + a + b | g"), "g"
    yield "30 clusters, 3,000 rows", *panel(3_000, 30, "y ~ x + a + b"), None
    yield "50 clusters, 100,000 rows", *panel(100_000, 50, "y ~ x + a + b | g + t"), None
    yield "500 clusters, 10,000 rows", *panel(10_000, 500, "y ~ x + a + b | g + t"), None


def seconds(make, param, **options):
    times = []
    for _ in range(3):
        fit, start = make(), time.perf_counter()
        fit.audit(param, **options)
        times.append(time.perf_counter() - start)
    return min(times)


def counts(make, param, **options):
    def spy(owner, name):
        return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))

    fit = make()
    with spy(LinearSolution, "__init__") as refits, spy(BootstrapSolution, "_draw") as draws:
        sizes = [it.n_drop for it in fit.audit(param, **options).findings.values()]
    return f"{refits.call_count:4} refits, {draws.call_count:4} drew, sets {sizes}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", action="store_true")
    measure = counts if parser.parse_args().count else seconds
    for name, make, param, unit in cases():
        plain, drawn = (
            measure(make, param, unit=unit, inference=it) for it in (None, zr.wild_bootstrap())
        )
        if measure is counts:
            print(f"{name}\n  t test    {plain}\n  bootstrap {drawn}")
        else:
            print(f"{name:36} {plain:7.3f} s {drawn:7.3f} s {drawn / plain:5.2f}x")
