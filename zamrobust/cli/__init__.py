"""The `zamrobust` command. Nothing heavy is imported until the arguments are parsed."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from zamrobust.cli.arguments import parse
from zamrobust.cli.console import Status, note
from zamrobust.errors import ZamrobustError


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")


def _run(argv: Sequence[str] | None) -> int:
    args = parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, a pipe would get a code page that cannot hold every column's name.
        sys.stdout.reconfigure(encoding="utf-8")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        return int(import_module(f"zamrobust.cli.{args.command}").run(args))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        try:
            return _run(argv)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.BROKEN_PIPE
    except (ZamrobustError, OSError) as error:
        note(f"error: {error}")
        return Status.BAD_INPUT
    except MemoryError:
        note("error: out of memory. For large data, use a Parquet folder or --absorb.")
        return Status.BAD_INPUT
