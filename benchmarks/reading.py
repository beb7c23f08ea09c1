"""Times the command's reading of a CSV file of 1,000,000 rows against pandas' reading of it.

python benchmarks/reading.py [--rows N]
"""

import argparse
import csv
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
import pandas as pd
from tabulate import tabulate

from zamrobust.cli.arguments import build_parser
from zamrobust.cli.column_uses import needs_of
from zamrobust.cli.requested_models import models_of
from zamrobust.cli.tables import read_table

FORMULA = "y ~ treat + x0 + x1 + region"
DIALECTS = {
    "Commas": {},
    "Commas, text in quotes": {"quoting": csv.QUOTE_NONNUMERIC},
    "Semicolons and decimal commas": {"sep": ";", "decimal": ","},
}


def survey(n):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        rng.normal(size=(n, 6)).round(6), columns=["y", *(f"x{j}" for j in range(5))]
    )
    return frame.assign(
        treat=rng.integers(0, 2, n),
        village=rng.integers(0, 5_000, n),
        region=rng.choice(["North", "South", "Bogotá"], n),
        household=np.arange(n),
    )


def table(frame, path):
    yield ["File", "Seconds", "pandas.read_csv, seconds"]
    options = ["--cluster", "village", "--id", "household"]
    args = build_parser().parse_args(["audit", str(path), FORMULA, *options])
    needs = partial(needs_of, models_of(args).values(), args)
    for name, dialect in DIALECTS.items():
        frame.to_csv(path, index=False, **dialect)
        marks = {key: value for key, value in dialect.items() if key != "quoting"}
        ours = min(repeat(partial(read_table, path, args, needs), number=1, repeat=3))
        theirs = min(repeat(partial(pd.read_csv, path, **marks), number=1, repeat=3))
        yield [name, f"{ours:.2f}", f"{theirs:.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with TemporaryDirectory() as folder:
        rows = table(survey(parser.parse_args().rows), Path(folder, "survey.csv"))
        print(tabulate(rows, headers="firstrow", tablefmt="github", disable_numparse=True))
