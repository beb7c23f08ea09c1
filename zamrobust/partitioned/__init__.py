"""Least squares on a Dask frame. The data stay in their partitions; sums reach the client."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from os import PathLike
from typing import Any

from zamrobust._util.extras import require
from zamrobust._util.progress import progress
from zamrobust.errors import InputError


@contextmanager
def open_parquet(path: str | PathLike[str], scheduler: str | None = None) -> Iterator[Any]:
    """A Parquet file or folder as a Dask frame. Fit and audit it inside the `with` block.

    Args:
        path: The workers must find the same files at this path.
        scheduler: The address of a `dask.distributed` scheduler. Without one, the current
            client does the work, or else this process's threads.
    """
    frames = require("dask.dataframe", "dask")
    from tqdm.dask import TqdmCallback

    from zamrobust.partitioned.parquet_keys import key_options

    try:
        frame = frames.read_parquet(path, **key_options(path))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    if not len(frame.columns):
        raise InputError(f"{path} holds no Parquet file.")
    with TqdmCallback(tqdm_class=partial(progress, "Reading", unit="tasks")), ExitStack() as stack:
        if scheduler is not None:
            connect = require("distributed", "dask").Client
            try:
                stack.enter_context(connect(scheduler))
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
        yield frame
