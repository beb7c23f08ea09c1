"""The types of a Parquet folder's partition keys, which are stored as text in its paths."""

import re
from collections import defaultdict
from os import PathLike
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = r"-?(0|[1-9]\d{0,17})"


def _key_type(values: set[str], written_as: str | None) -> pa.DataType:
    """Numbers, unless pandas wrote them as text or they are codes such as 010 or 1.10."""
    if written_as in ("unicode", "object", "categorical"):
        return pa.string()
    if all(re.fullmatch(_INTEGER, value) for value in values):
        return pa.int64()
    if all(re.fullmatch(rf"{_INTEGER}(\.0|\.\d*[1-9])?([eE][-+]?\d+)?", it) for it in values):
        return pa.float64()
    return pa.bool_() if {value.lower() for value in values} <= {"true", "false"} else pa.string()


def key_options(path: str | PathLike[str]) -> dict[str, Any]:
    """Options for Dask's `read_parquet`, which would otherwise make every key a category."""
    from fsspec.core import url_to_fs

    system, root = url_to_fs(path)
    found = system.glob(root) if "*" in root else system.find(root)
    files = [file for file in found if not file.rpartition("/")[2].startswith(("_", "."))]
    keys: dict[str, set[str]] = defaultdict(set)
    for file in files:
        for key, value in re.findall(r"([^/=]+)=([^/]*)(?=/)", file.removeprefix(root)):
            keys[unquote(key)] |= {unquote(value)} - {_MISSING}
    if not keys:
        return {}
    with system.open(files[0]) as first:
        stored = pq.read_schema(first)
    columns = (stored.pandas_metadata or {}).get("columns", [])
    written = {column["name"]: column["pandas_type"] for column in columns}
    types = {
        key: stored.field(key).type if key in stored.names else _key_type(values, written.get(key))
        for key, values in keys.items()
    }
    return {"dataset": {"partitioning": {"flavor": "hive", "schema": pa.schema(types)}}}
