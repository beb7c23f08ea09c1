"""Collects the fits that the user's code makes, with any of the libraries."""

import sys
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any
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
MOST_REPEATS = 60
"""Of one specification on one line: room for a loop over states or years, but no bootstrap."""

Lines = tuple[tuple[str, int], ...]
"""The file and line of a fit, and then those of the calls that led to it."""

_LIBRARIES = ("statsmodels", "linearmodels", "pyfixest", "zamrobust")
_FIXEST_ESTIMATORS = ("feols", "fepois", "feglm", "quantreg")
_UNRECORDED = ("small_sample", "reweight", "bandwidth")
"""Arguments of `fit` that may leave no trace in its results, and yet change its refits."""
_OWN_ESTIMATORS = ("zamrobust.api.fitting", "zamrobust.api.function", "zamrobust.api.equations")


def reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, ZamrobustError) else f"{type(error).__name__}: {error}"


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _is_library(frame: FrameType) -> bool:
    module = _module(frame)
    return is_within(module, _LIBRARIES) and not is_within(module, ("zamrobust.cli",))


def _lines(callers: list[FrameType]) -> Lines:
    return tuple((frame.f_code.co_filename, frame.f_lineno) for frame in callers)


def _place(lines: Sequence[tuple[str, int]]) -> str:
    """Such as `main.py:16>tables.py:40>7`, from the outermost call to the fit."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    parts, previous = [], None
    for file, line in reversed(lines):
        cell = shell and shell.compile.format_code_name(file)
        name = cell[1] if cell else Path(file).name
        parts.append(f"{line}" if file == previous else f"{name}:{line}")
        previous = file
    return ">".join(parts)


def _own_columns(model: Any) -> pd.DataFrame | None:
    """For a statsmodels model that was given Series: a frame by which to describe its rows."""
    parts = [getattr(getattr(model, "data", None), it, None) for it in ("orig_endog", "orig_exog")]
    if not all(isinstance(part, pd.Series | pd.DataFrame) for part in parts):
        return None
    return pd.concat(parts, axis=1).drop(columns="const", errors="ignore")


@dataclass(eq=False)
class _Made:
    lines: Lines
    data: pd.DataFrame | None
    fit_options: dict[str, Any] | None = None
    outcome: str = ""
    regressors: tuple[str, ...] = ()
    fit: Any = None
    """None if it is left out, and the library's own results if they cannot be audited."""
    reason: str = ""

    def keep(self, results: Any) -> None:
        """Wraps at once, before the user's code can change the data."""
        try:
            self.fit, self.reason = self._wrapped(results), ""
        except Exception as error:  # No fault of ours may stop the user's code.
            self.fit, self.reason = results, reason_for(error)

    def _wrapped(self, results: Any) -> Fit:
        # The user's code must neither see our warnings nor turn them into errors.
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            if self.data is not None:
                with suppress(InputError):
                    return wrap(results, self.data, fit_options=self.fit_options)
            return wrap(results, fit_options=self.fit_options)


def _by_label(fits: list[_Made]) -> dict[str, _Made]:
    """A function's line tells little if many lines call it, so the label names the caller too."""
    callers = defaultdict(set)
    for lines in {made.lines for made in fits}:
        for depth in range(1, len(lines)):
            callers[lines[:depth]].add(lines[depth])
    labelled: dict[str, _Made] = {}
    for made in fits:
        lines = made.lines
        telling = [line for depth, line in enumerate(lines) if len(callers[lines[:depth]]) > 1]
        label = f"{_place([lines[0], *telling])} {made.outcome}".strip()
        labelled[distinct_label(label, labelled)] = made
    return labelled


class Recording(Mapping[str, Any]):
    """The fits that `record` saw, in order, under labels such as `"analysis.py:12 wage"`.

    Each is a `Fit`, or the library's own results if they cannot be audited.
    """

    def __init__(self) -> None:
        self._kept: list[_Made] = []
        self._labelled: dict[str, _Made] | None = None
        self._repeats: Counter[Any] = Counter()
        self.left_out: Counter[str] = Counter()
        """How many fits were not kept, by cause."""
        self.notes: list[str] = []
        """Sentences for the report of its audits."""

    @property
    def _fits(self) -> dict[str, _Made]:
        self._labelled = self._labelled or _by_label(self._kept)
        return self._labelled

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each fit that cannot be audited, by label."""
        return {label: made.reason for label, made in self._fits.items() if made.reason}

    def __getitem__(self, label: str) -> Any:
        return self._fits[label].fit

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._kept)

    def __repr__(self) -> str:
        return f"<zamrobust.Recording: {list(self)}>"

    def _offer(self, made: _Made, results: Any) -> None:
        """Keeps the fit or counts it. A function's line counts afresh for each of its callers."""
        self._labelled, place = None, _place(made.lines[:1])
        model = made.outcome, made.regressors
        on_line = [it for it in self._kept if it.lines == made.lines]
        self._repeats[made.lines, model] += 1
        if self._repeats[made.lines, model] > MOST_REPEATS:
            repeats = [it for it in on_line if (it.outcome, it.regressors) == model][1:]
            for repeat in repeats:
                self._kept.remove(repeat)
                repeat.fit = None
            self.left_out[f"on {place} that repeat its first, as in a simulation"] += (
                len(repeats) + 1
            )
        elif len(on_line) == MOST_PER_LINE:
            self.left_out[f"after the first {MOST_PER_LINE} on {place}"] += 1
        else:
            made.keep(results)
            self._kept.append(made)


class Recorder:
    """Fills a recording. `on_fit` is called for each of the user's fits, kept or not."""

    def __init__(self, on_fit: Callable[[], Any] = lambda: None) -> None:
        self._fits, self._on_fit = Recording(), on_fit
        self._one_thread_at_a_time = threading.RLock()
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
                return self._own_fit
            case "pyfixest", "FixestMulti", "__init__":
                return self._new_model
            case "pyfixest", "FixestMulti", "_estimate_all_models":
                return self._fixest_fits
            case "pyfixest", "Feols", "vcov":
                return self._changed_vcov
            case "pyfixest", _, "event_study" | "did2s" | "lpdid":
                return self._event_study
            case "statsmodels", _, "get_robustcov_results":
                return self._robust_copy
            case "statsmodels" | "linearmodels", _, "__init__" if is_model:
                return self._new_model
            case "statsmodels" | "linearmodels", _, "fit" | "fit_regularized" | "fit_constrained":
                return self._fit if is_model else None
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
        elif not _is_library(caller):
            self._frames[call.args[0]] = _own_columns(call.args[0])

    def _add(
        self,
        results: Any,
        callers: list[FrameType],
        data: pd.DataFrame | None,
        fit_options: dict[str, Any] | None = None,
    ) -> _Made:
        """A fit that a library makes, even through the user's callback, is not the user's."""
        made = _Made(_lines(callers), data, fit_options)
        if any(map(_is_library, callers)):
            return made
        is_installed = {"site-packages", "dist-packages"} & {*Path(made.lines[0][0]).parts}
        with self._one_thread_at_a_time:
            if is_installed and _module(callers[0]) != "__main__":
                self._fits.left_out[f"made inside {_module(callers[0]).partition('.')[0]}"] += 1
                return made
            self._on_fit()
            own = results.results if isinstance(results, Fit) else results
            made.outcome, made.regressors = specification(own)
            self._fits._offer(made, results)  # noqa: SLF001
        return made

    def _fit(self, call: Call) -> None:
        # A kernel density has a `fit` too, but no coefficients.
        if not any(map(_is_library, call.callers)) and hasattr(call.result, "params"):
            options = {name: call.keywords[name] for name in _UNRECORDED if name in call.keywords}
            made = self._add(call.result, call.callers, self._frames.get(call.args[0]), options)
            self._made[unwrapped(call.result)] = made

    def _robust_copy(self, call: Call) -> None:
        if call.result is None or any(map(_is_library, call.callers)):
            return
        made = self._made.get(call.args[0], _Made((), None))
        if made.lines != _lines(call.callers):
            self._made[call.result] = self._add(call.result, call.callers, made.data)
        elif made.fit is not None:  # In `fit().get_robustcov_results()`, only the copy is seen.
            made.keep(call.result)

    def _fixest_fits(self, call: Call) -> None:
        fits, callers = call.args[0], call.callers[1:]
        if any(map(_is_library, callers)):
            return
        for results in fits.all_fitted_models.values():
            lighter = without_spare_columns(results)
            self._made[results] = self._add(lighter, callers, self._frames.get(fits))

    def _changed_vcov(self, call: Call) -> None:
        made = self._made.get(results := call.args[0])
        if made is not None and made.fit is not None:
            made.keep(without_spare_columns(results))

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
    passed over. One line keeps up to 100 fits. If it makes more than 60 with the same outcome and
    regressors, as a bootstrap does, only the first of those is kept.
    """
    with Recorder().recording() as fits:
        yield fits
