"""What reading a large file costs, by counts and memory, and the progress that it shows."""

import io
import re
import sys
import tracemalloc
from functools import partial

import charset_normalizer
import numpy as np
import pandas as pd
import pytest
from pyarrow import csv

from zamrobust._util import progress
from zamrobust.cli.arguments import build_parser
from zamrobust.cli.column_uses import needs_of
from zamrobust.cli.requested_models import models_of
from zamrobust.cli.tables import decoding, read_table
from zamrobust.errors import InputError
from zamrobust.partitioned import open_parquet

ROWS = 2_500
DATA = pd.DataFrame({"y": np.arange(ROWS) / 4, "g": "Sur", "x": np.arange(ROWS) % 7})
DATA.loc[ROWS - 5, ["g", "x"]] = "Bogotá", None
WIDE = DATA.assign(**{f"unused{at}": "text" * 25 for at in range(10)})


def read(path):
    args = build_parser().parse_args(["audit", str(path), "y ~ g + x"])
    return read_table(path, args, partial(needs_of, models_of(args).values(), args))


def assert_is_the_data(table):
    assert table.g.tolist() == DATA.g.tolist()
    np.testing.assert_array_equal(table[["y", "x"]].astype(float), DATA[["y", "x"]])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK", 10_000)


def test_a_csv_is_sampled_for_its_encoding_and_parsed_once(tmp_path, monkeypatch):
    path, sampled, parsed = tmp_path / "data.csv", [], []
    WIDE.to_csv(path, index=False, lineterminator="\n")

    def from_bytes(data, real=charset_normalizer.from_bytes, **options):
        sampled.append(len(data))
        return real(data, **options)

    def read_csv(*args, real=csv.read_csv):
        parsed.append(real(*args))
        return parsed[-1]

    monkeypatch.setattr(charset_normalizer, "from_bytes", from_bytes)
    monkeypatch.setattr(csv, "read_csv", read_csv)
    assert_is_the_data(read(path))
    assert len(sampled) == 1 and sampled[0] < 12_000
    assert [it.shape for it in parsed if len(it) > 100] == [(ROWS, 3)]


def test_a_stata_file_is_never_held_whole(tmp_path):
    path = tmp_path / "data.dta"
    pd.DataFrame(np.ones((30_000, 50))).add_prefix("x").assign(y=1, g=2, x=3).to_stata(path)
    tracemalloc.start()
    assert len(read(path)) == 30_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_an_accent_far_down_the_file(tmp_path, encoding):
    DATA.to_csv(tmp_path / "data.csv", encoding=encoding, lineterminator="\r\n")
    assert_is_the_data(read(tmp_path / "data.csv"))


def test_two_encodings_in_one_column(tmp_path):
    path = tmp_path / "data.csv"
    path.write_bytes("Año\n".encode() + DATA.to_csv().encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        read(path)


class Terminal(io.StringIO):
    def isatty(self):
        return True


AS_OBJECTS = DATA.astype({"g": object})
WRITERS = {
    "csv": DATA.to_csv,
    "csv.gz": DATA.to_csv,
    "csv.zip": DATA.to_csv,
    "dta": partial(DATA.to_stata, version=118, convert_strl=["g"]),
    "parquet": partial(DATA.to_parquet, row_group_size=1_000),
    "xlsx": DATA.to_excel,
    "sav": lambda path: pytest.importorskip("pyreadstat").write_sav(DATA, str(path)),
    "rds": lambda path: pytest.importorskip("rdata", "1.0").write_rds(path, AS_OBJECTS),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_only_a_terminal_shows_progress(tmp_path, monkeypatch, ending):
    path = tmp_path / f"data.{ending}"
    WRITERS[ending](path)
    monkeypatch.setattr(progress, "tqdm", partial(progress.tqdm, mininterval=0))
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    for stream in (Terminal(), io.StringIO()):
        monkeypatch.setattr(sys, "stderr", stream)
        assert_is_the_data(read(path))
        shown = stream.getvalue()
        assert re.search(r"Reading: +[1-9]\d+%", shown) if stream.isatty() else not shown


def test_a_pass_over_a_parquet_folder_shows_progress(tmp_path, monkeypatch):
    pytest.importorskip("dask.dataframe")
    DATA.to_parquet(tmp_path / "0.parquet")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    with open_parquet(tmp_path) as frame:
        assert frame.y.sum().compute() == DATA.y.sum()
    assert "Reading" in sys.stderr.getvalue()
