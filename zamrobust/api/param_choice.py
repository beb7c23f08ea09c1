"""Chooses what to audit in fits that do not share their coefficients."""

import re
from typing import Any

import numpy as np

from zamrobust.api.fit import Fit
from zamrobust.errors import InputError
from zamrobust.hosts.recorded_results import instrumented

DEFAULT_RULE = (
    "No parameter was named, so each audit is of the instrumented regressor, or else the first."
)
_LEVEL = r"\[[^\]]*\]|::[^:]*"
"""What follows a factor's name in its dummy's: `[T.Ohio]`, or `::Ohio` in pyfixest."""


def _regressors(fit: Fit) -> list[str]:
    """Those that can be audited, less the intercept if there is any other."""
    host, names = fit.host, fit._everything()  # noqa: SLF001
    # A multinomial logit has one for each alternative, as `bus:Intercept`.
    constant = {name for name in names if name.split(":")[-1] in ("Intercept", "const")}
    columns: Any = getattr(host.model, "regressors", ())
    if np.shape(columns)[1:] == (len(host.names),):
        constant |= {host.names[at] for at in np.flatnonzero(np.ptp(columns, axis=0) == 0)}
    return [name for name in names if name not in constant] or names


def default_param(fit: Fit) -> str:
    """The instrumented regressor, or else the one that was written first."""
    host, names = fit.host, _regressors(fit)
    endogenous = [host.names[at] for at in getattr(host.model, "endogenous", ())]
    written = (fit._provenance.formula or "").partition("~")[2].replace(" ", "")  # noqa: SLF001

    def place(name: str) -> int:
        # patsy moves factors to the front, so the coefficients' order is not the formula's.
        term = re.escape(re.sub(_LEVEL, "", name).replace(" ", ""))
        found = re.search(rf"(?<![\w.(:]){term}(?![\w.(:])|(?<![\w.])\({term}(?![\w.(:])", written)
        return found.start() if found else len(written)

    return next(iter(endogenous or instrumented(host.results)), None) or min(names, key=place)


def _matches(fit: Fit, param: Any, with_levels: bool) -> list[Any]:
    try:
        fit._quantity(param).resolved(fit.host)  # noqa: SLF001
    except InputError:
        if not isinstance(param, str):
            return []
        pattern = re.escape(param).replace(r"\*", ".*").replace(r"\?", ".")
        if with_levels:
            pattern = rf"{pattern}|(?:{pattern}|(?:C|factor)\({pattern}(?:,[^:]*)?\))(?:{_LEVEL})"
        return [name for name in fit._everything() if re.fullmatch(pattern, name)]  # noqa: SLF001
    return [param]


def matching(fit: Fit, param: Any, *, optional: bool) -> Any:
    """`param` with its patterns spelt out. What `Fit.audit` understands is never a pattern.

    If `optional`, whatever the fit lacks is passed over, and None means that nothing is left.
    Otherwise it stays, for `Fit.audit` to explain.
    """
    is_list = isinstance(param, list | tuple)
    found: list[Any] = []
    for one in param if is_list else [param]:
        if optional or (isinstance(one, str) and re.search(r"[*?]", one)):
            matches = _matches(fit, one, optional) or [one] * (not optional)
            found += [it for it in matches if not (isinstance(it, str) and it in found)]
        else:
            found.append(one)
    if optional and not found:
        return None
    return found[0] if len(found) == 1 and (optional or not is_list) else found
