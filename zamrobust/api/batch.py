"""One table of audits for many fits."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from numbers import Real
from typing import Any

from joblib import Parallel, delayed

from zamrobust._util.options import require_jobs
from zamrobust._util.progress import progress
from zamrobust.api.audits import Audit
from zamrobust.api.fit import Fit
from zamrobust.api.fitting import wrap
from zamrobust.api.table import AuditTable
from zamrobust.errors import InputError, ZamrobustError
from zamrobust.question.claim_text import without_formula
from zamrobust.sample import suggestion


@contextmanager
def _blaming(label: Any) -> Iterator[None]:
    try:
        yield
    except ZamrobustError as error:
        raise type(error)(f"Fit {label!r}: {error}") from None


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
    return dict(param)


def _without_results(fit: Fit) -> Fit:
    """A copy for another process. It lacks the results, whose formulas do not pickle."""
    bare = copy(fit)
    bare.host = copy(fit.host)
    bare.host.results = None
    return bare


def _audit(label: Any, fit: Fit, param: Any, options: dict[str, Any]) -> list[tuple[str, Audit]]:
    with _blaming(label):
        found = fit.audit(param, **options)
    if isinstance(found, AuditTable):
        return [(f"{label}: {name}", audit) for name, audit in found.items()]
    return [(str(label), found)]


def audit_many(
    fits: Any, param: Any = None, *, n_jobs: int = 1, data: Any = None, **audit_options: Any
) -> AuditTable:
    """Audit a paper's whole results table. The answers do not depend on `n_jobs`.

    Args:
        fits: A mapping from labels to fits, or a list, which is labelled `"(1)"`, `"(2)"` and so
            on. Each is a `Fit` or anything that `wrap` takes.
        param: What `Fit.audit` takes, for every fit; or a mapping from each fit's label to that.
        n_jobs: How many processes audit fits side by side, through joblib. -1 uses every core.
        data: The frame that was fitted, where the results have lost it or its index.
        **audit_options: Passed to `Fit.audit`.

    Returns:
        The audits by label. Where a fit has a list of coefficients, or None, each is labelled
        `"label: coefficient"`.
    """
    require_jobs(n_jobs)
    fits = _labelled(fits)
    params = _params(param, fits)
    for label, results in fits.items():
        with _blaming(label):
            fit = wrap(results, data)
            if n_jobs != 1:
                fit, params[label] = _without_results(fit), without_formula(params[label], fit.host)
        fits[label] = fit
    # Without max_nbytes=None, audits would come back holding maps of temporary files.
    finished = Parallel(n_jobs, max_nbytes=None, return_as="generator")(
        delayed(_audit)(label, fit, params[label], audit_options) for label, fit in fits.items()
    )
    rows = []
    for audits in progress("Auditing", len(fits), "fits", over=finished):
        rows += audits
    table = dict(rows)
    if len(table) < len(rows):
        raise InputError("Two fits have labels that read the same as text. Rename one.")
    return AuditTable(table)
