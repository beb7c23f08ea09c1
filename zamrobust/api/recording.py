"""Collects the fits that the user's code makes, with any of the libraries."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from zamrobust._util.watched_calls import Call, Watcher, is_within, watching
from zamrobust.api.fit import Fit, distinct_label
from zamrobust.api.fitting import wrap
from zamrobust.errors import InputError, ZamrobustError
from zamrobust.hosts.recorded_results import specification, unwrapped, without_spare_columns
from zamrobust.sample import shared_snapshot

MOST_PER_LINE = 100
"""Room for a loop over a paper's outcomes and specifications."""
MOST_REPEATS = 50
"""Of one specification on one line: room for a loop over states or years, but no bootstrap."""

_LIBRARIES = ("statsmodels", "linearmodels", "pyfixest", "zamrobust")
_FIXEST_ESTIMATORS = ("feols", "fepois", "feglm", "quantreg")
_OWN_ESTIMATORS = ("zamrobust.api.fitting", "zamrobust.api.function", "zamrobust.api.equations")


def reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, ZamrobustError) else f"{type(error).__name__}: {error}"


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _is_library(frame: FrameType) -> bool:
    module = _module(frame)
    return is_within(module, _LIBRARIES) and not is_within(module, ("zamrobust.cli",))


def _place(frame: FrameType) -> str:
    file = frame.f_code.co_filename
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    cell = shell and shell.compile.format_code_name(file)
    return f"{cell[1] if cell else Path(file).name}:{frame.f_lineno}"


def _lines(callers: list[FrameType]) -> tuple[Any, ...]:
    """A function's line counts afresh for each line that calls the function."""
    return tuple((frame.f_code.co_filename, frame.f_lineno) for frame in callers)


def _wrapped(results: Any, data: pd.DataFrame | None) -> Fit:
    # The user's code must neither see our warnings nor turn them into errors.
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if data is not None:
            with suppress(InputError):
                return wrap(results, data)
        return wrap(results)


class Recording(Mapping[str, Any]):
    """The fits that `record` saw, in order, under labels such as `"analysis.py:12 wage"`.

    Each is a `Fit`, or the library's own results if they cannot be audited.
    """

    def __init__(self) -> None:
        self._fits: dict[str, Any] = {}
        self.skipped: dict[str, str] = {}
        """The reason for each fit that cannot be audited, by label."""
        self.left_out: Counter[str] = Counter()
        """How many fits were not kept, by cause."""
        self.notes: list[str] = []
        """Sentences for the report of its audits."""

    def __getitem__(self, label: str) -> Any:
        return self._fits[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def __repr__(self) -> str:
        return f"<zamrobust.Recording: {list(self)}>"

    def keep(self, label: str, results: Any, data: pd.DataFrame | None) -> None:
        """Wraps at once, before the user's code can change the data."""
        self.skipped.pop(label, None)
        try:
            self._fits[label] = _wrapped(results, data)
        except Exception as error:  # No fault of ours may stop the user's code.
            self._fits[label], self.skipped[label] = results, reason_for(error)


class _Made(NamedTuple):
    label: str | None
    """None for a fit that was left out."""
    lines: tuple[Any, ...]
    data: pd.DataFrame | None


class Recorder:
    """Fills a recording. `on_fit` is called for each of the user's fits, kept or not."""

    def __init__(self, on_fit: Callable[[], Any] = lambda: None) -> None:
        self._fits, self._on_fit = Recording(), on_fit
        self._counts: Counter[Any] = Counter()
        self._latest_frame: pd.DataFrame | None = None
        self._frames: WeakKeyDictionary[Any, pd.DataFrame | None] = WeakKeyDictionary()
        self._made: WeakKeyDictionary[Any, _Made] = WeakKeyDictionary()

    @contextmanager
    def recording(self) -> Iterator[Recording]:
        with watching(_LIBRARIES, self._watcher):
            yield self._fits

    def _watcher(self, owner: Any, name: str) -> Watcher | None:
        # `from_formula`, `feols` and `zr.ols` are not patched, since they read their caller's
        # variables. The methods that they call are.
        library = getattr(owner, "__module__", owner.__name__).partition(".")[0]
        is_model = isinstance(owner, type) and hasattr(owner, "fit")
        match library, owner.__name__, name:
            case "zamrobust", "Fit", "__init__":
                return Watcher(after=self._own_fit)
            case "pyfixest", "FixestMulti", "__init__":
                return Watcher(before=self._new_model)
            case "pyfixest", "FixestMulti", "_estimate_all_models":
                return Watcher(after=self._fixest_fits)
            case "pyfixest", "Feols", "vcov":
                return Watcher(after=self._changed_vcov)
            case "pyfixest", _, "event_study" | "did2s" | "lpdid":
                return Watcher(after=self._event_study)
            case "statsmodels", _, "get_robustcov_results":
                return Watcher(after=self._robust_copy)
            case "statsmodels" | "linearmodels", _, "__init__" if is_model:
                return Watcher(before=self._new_model)
            case "statsmodels" | "linearmodels", _, "fit" | "fit_regularized" | "fit_constrained":
                return Watcher(after=self._fit) if is_model else None
        return None

    def _snapshot(self, data: Any) -> pd.DataFrame | None:
        if not (isinstance(data, pd.DataFrame) or hasattr(data, "to_pandas")):
            return None
        self._latest_frame = shared_snapshot(data, self._latest_frame)
        return self._latest_frame

    def _new_model(self, call: Call) -> None:
        caller = call.callers[0]
        if _is_library(caller) and caller.f_code.co_name in ("from_formula", *_FIXEST_ESTIMATORS):
            self._frames[call.args[0]] = self._snapshot(caller.f_locals.get("data"))

    def _label(self, results: Any, callers: list[FrameType]) -> str | None:
        """None if the fit is only counted."""
        caller, lines = callers[0], _lines(callers)
        is_installed = {"site-packages", "dist-packages"} & {*Path(lines[0][0]).parts}
        if is_installed and _module(caller) != "__main__":
            self._fits.left_out[f"made inside {_module(caller).partition('.')[0]}"] += 1
            return None
        self._on_fit()
        outcome, names = specification(results.results if isinstance(results, Fit) else results)
        limits = {lines: MOST_PER_LINE, (lines, outcome, names): MOST_REPEATS}
        for key, most in limits.items():
            if self._counts[key] == most:
                self._fits.left_out[f"after the first {most} on {_place(caller)}"] += 1
                return None
        self._counts.update(limits.keys())
        return distinct_label(f"{_place(caller)} {outcome}".strip(), self._fits)

    def _add(self, results: Any, callers: list[FrameType], data: pd.DataFrame | None) -> _Made:
        """A fit that a library makes, even through the user's callback, is not the user's."""
        label = None if any(map(_is_library, callers)) else self._label(results, callers)
        if label is not None:
            self._fits.keep(label, results, data)
        return _Made(label, _lines(callers), data)

    def _fit(self, call: Call) -> None:
        # A kernel density has a `fit` too, but no coefficients.
        if not any(map(_is_library, call.callers)) and hasattr(call.result, "params"):
            made = self._add(call.result, call.callers, self._frames.get(call.args[0]))
            self._made[unwrapped(call.result)] = made

    def _robust_copy(self, call: Call) -> None:
        if call.result is None or any(map(_is_library, call.callers)):
            return
        made = self._made.get(call.args[0], _Made(None, (), None))
        if made.lines != _lines(call.callers):
            self._made[call.result] = self._add(call.result, call.callers, made.data)
        elif made.label is not None:  # In `fit().get_robustcov_results()`, only the copy is seen.
            self._fits.keep(made.label, call.result, made.data)

    def _fixest_fits(self, call: Call) -> None:
        fits, callers = call.args[0], call.callers[1:]
        if any(map(_is_library, callers)):
            return
        for results in fits.all_fitted_models.values():
            lighter = without_spare_columns(results)
            self._made[results] = self._add(lighter, callers, self._frames.get(fits))

    def _changed_vcov(self, call: Call) -> None:
        made = self._made.get(results := call.args[0])
        if made is not None and made.label is not None:
            self._fits.keep(made.label, without_spare_columns(results), made.data)

    def _event_study(self, call: Call) -> None:
        data = call.args[0] if call.args else call.keywords["data"]
        self._add(call.result, call.callers, self._snapshot(data))

    def _own_fit(self, call: Call) -> None:
        *within, entry = takewhile(_is_library, call.callers)
        if _module(entry) in _OWN_ESTIMATORS and entry.f_code.co_name not in ("wrap", "audit"):
            self._add(call.args[0], call.callers[len(within) + 1 :], None)


@contextmanager
def record() -> Iterator[Recording]:
    """Collect every fit made inside a `with` block, for `audit_many`.

    It sees statsmodels, linearmodels, pyfixest and zamrobust, however and whenever they are
    imported. Each fit keeps its data as they were. Fits that a library makes for itself are
    passed over. One line keeps up to 100 fits, and up to 50 with the same outcome and regressors.
    """
    with Recorder().recording() as fits:
        yield fits
