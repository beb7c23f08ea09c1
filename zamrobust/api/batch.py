"""One table of audits for many fits."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from numbers import Real
from typing import Any

from joblib import Parallel, delayed
from pandas.api.types import is_list_like

from zamrobust._util.options import require_jobs
from zamrobust._util.progress import progress
from zamrobust.api.audits import Audit
from zamrobust.api.fit import Fit
from zamrobust.api.fitting import wrap
from zamrobust.api.param_choice import DEFAULT_RULE, default_param, matching
from zamrobust.api.recording import Recording, reason_for
from zamrobust.api.table import AuditTable
from zamrobust.errors import InputError, ZamrobustError
from zamrobust.question.claim_text import without_formula
from zamrobust.question.question import Settings
from zamrobust.question.targets import ALL_TARGETS
from zamrobust.sample import suggestion

_READ_BY_EACH_FIT = ("unit", "name")


@contextmanager
def _blaming(label: Any, skipped: dict[str, str] | None) -> Iterator[None]:
    """Puts a failure into `skipped`, or without that raises it under the fit's label."""
    try:
        yield
    except Exception as error:
        if skipped is not None:
            skipped[str(label)] = reason_for(error)
        elif isinstance(error, ZamrobustError):
            raise type(error)(f"Fit {label!r}: {error}") from None
        else:
            raise


def _labelled(fits: Any) -> dict[Any, Any]:
    # pyfixest returns one object for a split sample or several outcomes.
    fits = getattr(fits, "all_fitted_models", fits)
    if isinstance(fits, Sequence | Iterator) and not isinstance(fits, str):
        fits = {f"({number})": fit for number, fit in enumerate(fits, start=1)}
    if not isinstance(fits, Mapping):
        raise InputError(
            f"fits must be a list of fits, or a mapping from labels to fits, not "
            f"{type(fits).__name__}. For one fit, use zr.audit."
        )
    if not fits:
        raise InputError("There are no fits to audit.")
    return dict(fits)


def _params(param: Any, fits: Mapping[Any, Any]) -> dict[Any, Any]:
    # A mapping to numbers is one contrast, for every fit.
    if not isinstance(param, Mapping) or all(isinstance(one, Real) for one in param.values()):
        return dict.fromkeys(fits, param)
    for label in param:
        if label not in fits:
            raise InputError(f"param: no fit is labelled {label!r}. {suggestion(label, fits)}")
    for label in fits:
        if label not in param:
            raise InputError(f"param names no coefficient for the fit labelled {label!r}.")
    return {label: param[label] for label in fits}


def _without_results(fit: Fit) -> Fit:
    """A copy for another process. It lacks the results, whose formulas do not pickle."""
    bare = copy(fit)
    bare.host = copy(fit.host)
    bare.host.results = None
    return bare


def _audit(
    label: Any, fit: Fit, param: Any, options: dict[str, Any], skip: bool
) -> tuple[list[tuple[str, Audit]], dict[str, str]]:
    """The fit's audits by label, and the reason if it was skipped."""
    skipped: dict[str, str] = {}
    with _blaming(label, skipped if skip else None):
        found = fit.audit(param, **options)
        if isinstance(found, AuditTable):
            return [(f"{label}: {name}", audit) for name, audit in found.items()], skipped
        return [(str(label), found)], skipped
    return [], skipped


def require_options(options: Mapping[str, Any]) -> None:
    """A mistake in the options of `Fit.audit` must not pass for the fault of each fit."""
    settings = {name: value for name, value in options.items() if name not in _READ_BY_EACH_FIT}
    if "targets" in settings:
        targets = settings["targets"]
        settings["targets"] = tuple(targets) if is_list_like(targets) else (targets,)
    Settings(**settings)


def audit_many(
    fits: Any,
    param: Any = None,
    *,
    skip: bool | None = None,
    n_jobs: int = 1,
    data: Any = None,
    **audit_options: Any,
) -> AuditTable:
    """Audit a paper's whole results table. The answers do not depend on `n_jobs`.

    Args:
        fits: What `record` gives, a mapping from labels to fits, or a list, which is labelled
            `"(1)"`, `"(2)"` and so on. Each is a `Fit` or anything that `wrap` takes.
        param: What `Fit.audit` takes, for every fit; or a mapping from each fit's label to that.
            A name may be a pattern, with `*` and `?`. For a recording, None means each fit's
            instrumented regressor, or else its first.
        skip: List a fit that cannot be audited in the table's `skipped`, and count one that lacks
            `param`, in place of raising. By default this is done for a recording only.
        n_jobs: How many processes audit fits side by side, through joblib. -1 uses every core.
        data: The frame that was fitted, where the results have lost it or its index.
        **audit_options: Passed to `Fit.audit`. For a recording, the default `targets` include
            `"half"`.

    Returns:
        The audits by label. Where a fit has several, each is labelled `"label: coefficient"`.
    """
    require_jobs(n_jobs)
    is_recorded = isinstance(fits, Recording)
    recording, fits = (fits, dict(fits)) if is_recorded else (Recording(), _labelled(fits))
    skip = is_recorded if skip is None else skip
    if is_recorded:
        audit_options.setdefault("targets", ALL_TARGETS)
    if skip:
        require_options(audit_options)
    skipped = dict(recording.skipped) if skip else {}
    left_out, notes = recording.left_out.copy(), list(recording.notes)
    jobs = []
    for label, asked in _params(param, fits).items():
        if label in skipped:
            continue
        with _blaming(label, skipped if skip else None):
            fit = wrap(fits[label], data)
            if asked is None:
                asked = default_param(fit) if is_recorded else None
            elif (asked := matching(fit, asked, optional=skip)) is None:
                left_out["with no matching parameter"] += 1
                continue
            if n_jobs != 1:
                fit, asked = _without_results(fit), without_formula(asked, fit.host)
            jobs.append(delayed(_audit)(label, fit, asked, audit_options, skip))
    # Without max_nbytes=None, audits would come back holding maps of temporary files.
    finished = Parallel(n_jobs, max_nbytes=None, return_as="generator")(jobs)
    rows = []
    for audits, reasons in progress("Auditing", len(jobs), "fits", over=finished):
        rows += audits
        skipped |= reasons
    table = dict(rows)
    if len(table) < len(rows):
        raise InputError("Two fits have labels that read the same as text. Rename one.")
    if is_recorded and param is None and table:
        notes.append(DEFAULT_RULE)
    return AuditTable(table, skipped=skipped, left_out=left_out, notes=notes)
