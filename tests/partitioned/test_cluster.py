"""Partitioned fits on worker processes, which listen on loopback alone."""

import json
import os
import signal
import socket
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from support.partitioned import MODELS, assert_same_audit, assert_same_fit, households, split

import zamrobust as zr
from zamrobust.cli import main
from zamrobust.partitioned import open_parquet
from zamrobust.partitioned.block_table import BlockTable

DATA = households(600)
WORKERS, MEMORY_LIMIT = 2, 400_000_000
CONFIG = {
    "dataframe.convert-string": False,
    "distributed.comm.timeouts.connect": "120s",
    "distributed.worker.profile.enabled": False,
    # Python and its libraries take half of so small a limit, so spilling must start early.
    "distributed.worker.memory.target": 0.1,
    "distributed.worker.memory.pause": False,
    # Otherwise glibc keeps freed partitions, and they count against the limit.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 65536,
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        dask.config.set(CONFIG),
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=MEMORY_LIMIT,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=str(tmp_path_factory.mktemp("spill")),
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(WORKERS, timeout=120)
        yield client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet")
    for at, start in enumerate(range(0, len(DATA), 50)):
        DATA[start : start + 50].to_parquet(path / f"part.{at}.parquet", index=False)
    return path


@pytest.mark.parametrize("name", ["classical", "IV, clustered"])
def test_workers_give_the_answers_of_memory(client, name):
    fit, formula, param, options = MODELS[name]
    formula += " + bs(age, df=4) + C(rooms, Treatment(1)):center(x)"
    ours, theirs = fit(formula, split(DATA), **options), fit(formula, DATA, **options)
    assert any(client.has_what().values())
    assert_same_fit(ours, theirs)
    assert_same_audit(ours.audit(param, targets="sign"), theirs)


@pytest.mark.parametrize("on_cluster", [True, False])
def test_open_parquet(cluster, folder, on_cluster):
    fit, formula, param, options = MODELS["clustered"]
    done = cluster.scheduler.n_tasks
    with open_parquet(folder, cluster.scheduler_address if on_cluster else None) as data:
        ours = fit(formula, data, **options)
        assert (cluster.scheduler.n_tasks > done) == on_cluster
        audit = ours.audit(param, targets="sign")
        found = ours.lookup(audit["sign"])
    assert_same_audit(audit, fit(formula, DATA, **options))
    assert list(found["odd name"]) == list(DATA["odd name"][found.index.get_level_values("row")])
    assert "sign" in str(audit).lower() and audit.summary()


def test_the_command_line_on_a_scheduler(cluster, folder, capsys):
    command = ["audit", str(folder), "y ~ treat + x", "--param", "treat", "--cluster", "village"]
    command += ["--method", "amip", "--format", "json", "--scheduler", cluster.scheduler_address]
    done = cluster.scheduler.n_tasks
    assert main(command) == 0
    assert cluster.scheduler.n_tasks > done
    found = json.loads(capsys.readouterr().out)["audits"][0]["findings"][0]["amip"]
    expected = zr.ols("y ~ treat + x", DATA, cluster="village").audit("treat", method="amip")
    assert [row for row, _ in found["rows"]] == list(expected["sign"].amip.rows)
    assert found["refit_se"] == pytest.approx(expected["sign"].amip.se)


def test_open_parquet_names_what_is_wrong(folder, tmp_path, monkeypatch):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(zr.InputError, match="Parquet"), open_parquet(path):
            pass
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(zr.InputError, match="No Dask scheduler"), open_parquet(folder, address):
            pass
    monkeypatch.setitem(sys.modules, "dask.dataframe", None)
    with pytest.raises(zr.MissingExtraError, match="'dask' extra"), open_parquet(folder):
        pass


COLUMNS = ["y", "treat", *(f"x{at}" for at in range(6))]


def large_partition(seed, size=125_000):
    values = np.random.default_rng(seed).random((len(COLUMNS), size)) - 0.5
    values[0] += values[2]
    return pd.DataFrame(values.T, columns=COLUMNS, copy=False)


def test_data_three_times_the_memory_of_all_workers(client):
    count, size = 300, len(large_partition(0))
    assert count * large_partition(0).to_numpy().nbytes >= 3 * WORKERS * MEMORY_LIMIT
    processes = client.run(os.getpid)
    data = dd.from_map(large_partition, range(count), meta=large_partition(0, 0))
    fit = zr.ols(f"y ~ 0 + {' + '.join(COLUMNS[1:])}", data)
    found = fit.audit("treat", targets="sign", method="amip")["sign"]
    assert client.run(os.getpid) == processes, "a worker ran out of memory"

    # The normal equations, with and without the rows found.
    owners, places = np.divmod(found.rows.get_level_values("row").to_numpy(), size)
    whole = lost = 0
    for seed in range(count):
        values = large_partition(seed).to_numpy()
        gone = values[places[owners == seed]]
        whole, lost = whole + values.T @ values, lost + gone.T @ gone
    before, after = (np.linalg.solve(it[1:, 1:], it[1:, 0])[0] for it in (whole, whole - lost))
    assert (fit.params["treat"], found.estimate) == pytest.approx((before, after), abs=1e-13)
    assert before * after < 0


def test_a_worker_killed_in_mid_pass_changes_nothing(client, monkeypatch):
    fit, formula, param, options = MODELS["clustered"]
    calm = fit(formula, split(DATA), **options).audit(param, targets="sign")

    ours = fit(formula, split(DATA), **options)
    holders = client.who_has(ours.host.table.blocks[-1])
    victim = client.run(os.getpid)[next(iter(holders.values()))[0]]
    reduce, passes = BlockTable.reduce, []

    def deadly_reduce(table, function, *rest):
        def deadly(block):
            if os.getpid() == victim:
                os.kill(victim, signal.SIGKILL)
            return function(block)

        passes.append(function)
        return reduce(table, deadly if len(passes) > 2 else function, *rest)

    monkeypatch.setattr(BlockTable, "reduce", deadly_reduce)
    stormy = ours.audit(param, targets="sign")
    assert victim not in client.run(os.getpid).values()
    assert stormy.to_json() == calm.to_json()
