"""Times zamrobust against the host's own fit, in one run, and prints Markdown tables.

python benchmarks/run.py [goals] [features] [scale] [startup] [--only TEXT]
"""

import argparse
import subprocess
import sys
import time
import tracemalloc
import warnings

import workloads
from tabulate import tabulate


def seconds(work, patience=1.0):
    """The best of the runs that fit in `patience` seconds, and the last result."""
    times = []
    # A first run is slowed by imports and fresh memory, so only a long one stands alone.
    while (sum(times) < patience and len(times) < 15) or (len(times) == 1 and times[0] < 5):
        result = None
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(job, patience=1.0, memory=True):
    host, results = seconds(job.host, patience)
    ours, audit = seconds(lambda: job.ours(results), patience)
    return host, ours, peak_bytes(lambda: job.ours(results)) if memory else None, audit


def bracket(audit):
    sign = getattr(audit, "findings", {}).get("sign")
    return f"{sign.lower_bound:,} to {sign.n_drop:,}" if sign and sign.n_drop else ""


def goals(only):
    yield ["Work", "Goal, fits", "Fits", "Seconds", "Sign: bound to set"]
    for name, (make, goal) in workloads.GOALS.items():
        if only in name:
            host, ours, _, audit = measure(make(), patience=0.5, memory=False)
            ratio = float(f"{ours / host:.2g}")
            yield [name, goal or "", f"{ratio:g}", f"{ours:.3g}", bracket(audit)]


def features(only):
    shapes = workloads.SHAPES
    yield ["Fits", *(f"{n:,} × {columns}" for n, columns in shapes), "Peak / design"]
    for name, options in workloads.FEATURES.items():
        if only in name:
            ratios = []
            for shape in shapes:
                job = workloads.simulated(*shape, **options)
                host, ours, peak, _ = measure(job, patience=0.2, memory=shape == (100_000, 20))
                ratios.append(f"{float(f'{ours / host:.2g}'):g}")
                if peak:
                    memory = f"{peak / job.design_bytes:.1f}"
            yield [name, *ratios, memory]


def scale(_):
    yield ["Rows × 20, clustered", "Fits", "Seconds", "Against the row above", "Peak / design"]
    before = None
    for n in (100_000, 1_000_000, 10_000_000):
        job = workloads.simulated(n, 20, cov_type="cluster")
        host, ours, peak, _ = measure(job)
        growth = f"{ours / before:.1f}" if before else ""
        yield [
            f"{n:,}",
            f"{ours / host:.1f}",
            f"{ours:.3g}",
            growth,
            f"{peak / job.design_bytes:.1f}",
        ]
        before = ours


def startup(_):
    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    script = (
        "import statsmodels.api, time; start = time.perf_counter(); "
        "from zamrobust import ols; print(time.perf_counter() - start)"
    )
    yield ["Start-up", "Seconds"]
    added = min(float(python("-c", script).stdout) for _ in range(5))
    yield ["`from zamrobust import ols`, after statsmodels", f"{added:.2g}"]
    yield ["`zamrobust --help`", f"{seconds(lambda: python('-m', 'zamrobust', '--help'))[0]:.2g}"]
    everything = ["replicate", "all", "--data", str(workloads.recipes.SHARED / "data")]
    yield [
        "`zamrobust replicate all`",
        f"{seconds(lambda: python('-m', 'zamrobust', *everything))[0]:.2g}",
    ]


def main():
    suites = {suite.__name__: suite for suite in (goals, features, scale, startup)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)}; by default all")
    parser.add_argument("--only", default="", help="run only the rows whose name has this text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.suites or suites:
        rows = []
        for row in suites[name](arguments.only):
            print(*row, sep=" | ", file=sys.stderr, flush=True)
            rows.append(row)
        print(
            tabulate(rows, headers="firstrow", tablefmt="github", disable_numparse=True), end="\n\n"
        )


if __name__ == "__main__":
    main()
