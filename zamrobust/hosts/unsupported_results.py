"""Why some results are not audited. Classes are matched by name, so nothing is imported."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from zamrobust.errors import UnsupportedModelError

_SUPPORTED = (
    "zamrobust audits the regressions of statsmodels and linearmodels, and pyfixest's feols, "
    "fepois and feglm."
)
_ANY = "Or rerun the fit itself on the kept rows, with zr.from_function(estimate, df)."
_TESTED = {"statsmodels": "0.14.6 and 0.15.0", "linearmodels": "7.1", "pyfixest": "0.60.0"}
_PENALISED = (
    "a regularised fit has no valid standard errors, and dropping rows can change which "
    "coefficients it selects. Fit the chosen model without a penalty."
)
_IN_SEQUENCE = "its rows form a series, and dropping one would make neighbours of others."
_RESHAPED = "it fits other rows than those that it was given."
_A_TEST = (
    "a test's results hold no data. Pass the fit, as in zr.audit(results, zr.joint(['a', 'b']))."
)
_REASONS = {
    "GLMGam": _PENALISED,
    "PenalizedMixin": _PENALISED,
    "TheilGLS": _PENALISED,
    "_BayesMixedGLM": "it gives a posterior, and no standard errors. Use MixedLM or GEE.",
    "TimeSeriesModel": _IN_SEQUENCE,
    "GLSAR": "with correlated errors, deleting a row changes the others' whitening. Use OLS "
    "with HAC errors.",
    "OrdinalGEE": _RESHAPED,
    "NominalGEE": _RESHAPED,
    "GMM": "its results do not record how it was fitted. Use linearmodels' IVGMM.",
    "IVGMMCUE": "its results do not say whether its optimiser converged. Use IVGMM.",
    "Fegaussian": "pyfixest fixes its error variance at one. Use feols.",
    "FeolsCompressed": "compression has merged the rows. Fit without use_compression.",
    "ContrastResults": _A_TEST,
    "WaldTestResults": _A_TEST,
    "WaldTestStatistic": _A_TEST,
    "FixestMulti": "it holds several fits. Use zr.audit_many(results, ...).",
}


def is_from_a_host(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _TESTED


@contextmanager
def names_tested_versions() -> Iterator[None]:
    """Turn an attribute that a library's objects lack into an error about its version."""
    try:
        yield
    except AttributeError as error:
        library = type(error.obj).__module__.partition(".")[0]
        if library not in _TESTED:
            raise
        raise UnsupportedModelError(
            f"zamrobust reads {type(error.obj).__name__}.{error.name}, which these results of "
            f"{library} {version(library)} lack. It was tested with {library} "
            f"{_TESTED[library]}: install that, or a newer zamrobust, and fit again."
        ) from error


@contextmanager
def points_to_from_function() -> Iterator[None]:
    """Adds to an adapter's refusal the advice to use `zr.from_function`."""
    try:
        yield
    except UnsupportedModelError as error:
        if "from_function" not in str(error):
            error.args = (f"{error} {_ANY}",)
        raise


class NoFastRefitError(UnsupportedModelError):
    """An adapter lacks an option that is sound, so the library itself may repeat the fit."""


def _require_unrestricted(results: Any) -> None:
    bare, model = getattr(results, "_results", results), getattr(results, "model", None)
    if (
        getattr(bare, "regularized", False)
        or type(bare).__name__.startswith(("Regularized", "L1"))
        or any(getattr(model, name, None) is not None for name in ("cov_pen", "fe_pen"))
    ):
        raise UnsupportedModelError(f"fit_regularized is not supported: {_PENALISED}")
    limits = getattr(model, "constraint", None), getattr(bare, "freepat", None)
    if hasattr(bare, "constraints") or hasattr(bare, "results_constrained") or any(limits):
        raise UnsupportedModelError(
            "A constrained fit (fit_constrained) is not supported: its refits would have to keep "
            f"the constraints. Substitute them into the formula, with an offset if need be. {_ANY}"
        )


def require_ordinary_fit(results: Any, kind: type) -> None:
    """Refuse what neither an adapter nor a repeated fit may audit. `kind` is the model's class."""
    parents = [parent.__name__ for parent in kind.__mro__ if is_from_a_host(parent)]
    for name in parents:
        if reason := _REASONS.get(name):
            if reason not in (_PENALISED, _A_TEST) and name != "FixestMulti":
                reason += f" {_ANY}"
            raise UnsupportedModelError(f"{kind.__name__} is not supported: {reason}")
    bare = getattr(results, "_results", results)
    if not (parents and (hasattr(bare, "params") or hasattr(results, "coef"))):
        if parents and hasattr(results, "fit"):
            raise UnsupportedModelError(
                f"This {kind.__name__} model has not been fitted. Pass model.fit()."
            )
        raise UnsupportedModelError(
            f"Expected fitted results, not {type(results).__name__}. {_SUPPORTED} {_ANY}"
        )
    _require_unrestricted(results)


def unsupported(kind: type) -> UnsupportedModelError:
    return UnsupportedModelError(f"{kind.__name__} is not supported. {_SUPPORTED} {_ANY}")
