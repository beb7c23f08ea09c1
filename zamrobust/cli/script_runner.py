"""Runs a script in this process as `python` would, and then undoes what it did to the process."""

import atexit
import os
import runpy
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import matplotlib
import numpy as np

_STDOUT = 1


def _discard_stdout(nowhere: int) -> None:
    with suppress(ValueError):  # The script may have closed it.
        print(end="", file=sys.__stdout__, flush=True)
    os.dup2(nowhere, _STDOUT)


@contextmanager
def _without_stdout() -> Iterator[None]:
    """By its descriptor too, to which subprocesses and compiled code write."""
    # It stays open, since a log handler of the script's may outlive the script.
    nowhere, ours = os.open(os.devnull, os.O_WRONLY), os.dup(_STDOUT)
    _discard_stdout(nowhere)
    try:
        with redirect_stdout(open(nowhere, "w", encoding="utf-8", closefd=False)):
            yield
    finally:
        _discard_stdout(nowhere)
        os.dup2(ours, _STDOUT)
        os.close(ours)
        # This runs before the script's own exit handlers, and before C empties its buffers.
        atexit.register(_discard_stdout, nowhere)


@contextmanager
def _without_windows() -> Iterator[None]:
    """Plots are drawn, so that the script can save them, but `show` does not wait."""
    matplotlib.use("agg")
    warnings.filterwarnings("ignore", ".* is non-interactive, and thus cannot be shown")
    with matplotlib.rc_context(), patch("matplotlib.use"):
        yield


def _show_warning(message: Any, category: Any, filename: str, lineno: int, *_: Any) -> None:
    """As Python does, so that the script's warnings do not pass for the command's."""
    sys.stderr.write(warnings.formatwarning(message, category, filename, lineno))


def _failure(error: BaseException, script: Path) -> str | None:
    if isinstance(error, SystemExit):
        return None if error.code in (None, 0) else f"sys.exit({error.code!r})"
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code.co_filename != str(script):
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace)
    lines = [it.lineno for it in traceback.extract_tb(trace) if it.filename == str(script)]
    return f"{type(error).__name__}: {error}" + (f" ({script.name}:{lines[-1]})" if lines else "")


def run_script(script: Path, arguments: list[str]) -> str | None:
    """Returns the script's error, if it failed."""
    script = script.absolute()
    try:
        with ExitStack() as undo:
            undo.callback(os.chdir, os.getcwd())
            for scope in (
                patch.object(sys, "argv", [str(script), *arguments]),
                patch.object(sys, "path", [str(script.resolve().parent), *sys.path]),
                warnings.catch_warnings(),
                patch.object(warnings, "showwarning", _show_warning),
                np.errstate(**np.geterr()),
                redirect_stderr(sys.stderr),
                _without_stdout(),
                _without_windows(),
            ):
                undo.enter_context(scope)
            runpy.run_path(str(script), run_name="__main__")
    except (Exception, SystemExit) as error:
        return _failure(error, script)
    return None
