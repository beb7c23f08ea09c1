"""Why some results are not audited. Classes are matched by name, so nothing is imported."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from zamrobust.errors import UnsupportedModelError

_SUPPORTED = (
    "zamrobust audits statsmodels' OLS, WLS, RLM, IV2SLS, GLM, Logit, Probit and Poisson; "
    "linearmodels' IV2SLS, PanelOLS, PooledOLS and AbsorbingLS; and pyfixest's feols, "
    "fepois and feglm."
)
_ANY = "Or rerun the fit itself on the kept rows, with zr.from_function(estimate, df)."
_TESTED = {"statsmodels": "0.14.6 and 0.15.0", "linearmodels": "7.1", "pyfixest": "0.60.0"}
_PENALISED = (
    "a regularised fit has no valid standard errors, and dropping rows can change which "
    "coefficients it selects. Fit the chosen model without a penalty."
)
_MIXED = (
    "in a mixed (random-effects) model, dropping a row changes the variance components that "
    "weigh all the others. Use fixed effects or pooled least squares, with clustered errors."
)
_QUANTILE = (
    "a quantile regression's estimate moves in jumps, so rows have no influence scores. For a "
    "smooth fit that resists outliers, use zr.huber."
)
_GMM = "its weighting or k-class parameter is estimated in a step of its own. Use IV2SLS."
_TRANSFORMED = (
    "it transforms the panel before fitting, so its rows are not yours. Transform the data "
    "yourself and fit least squares."
)
_A_TEST = (
    "a test's results hold no data. Pass the fit, as in zr.audit(results, zr.joint(['a', 'b']))."
)
_REASONS = {
    "GEE": "in generalised estimating equations, dropping a row changes the working "
    "correlation of the others. Use GLM with clustered errors.",
    "GLMGam": _PENALISED,
    "PenalizedMixin": _PENALISED,
    "TheilGLS": _PENALISED,
    "MixedLM": _MIXED,
    "_BayesMixedGLM": _MIXED,
    "RandomEffects": _MIXED,
    "QuantReg": _QUANTILE,
    "Quantreg": _QUANTILE,
    "GLSAR": "with correlated errors, deleting a row changes the others' whitening. Use OLS "
    "with HAC errors.",
    "IVLIML": _GMM,
    "_IVGMMBase": _GMM,
    "GMM": _GMM,
    "BetweenOLS": _TRANSFORMED,
    "FirstDifferenceOLS": _TRANSFORMED,
    "FamaMacBeth": _TRANSFORMED,
    "NegativeBinomial": "it estimates its dispersion along with the coefficients. Use Poisson "
    "with robust errors, or GLM's NegativeBinomial family with a fixed alpha.",
    "Fegaussian": "pyfixest fixes its error variance at one. Use feols.",
    "FeolsCompressed": "compression has merged the rows. Fit without use_compression.",
    "ContrastResults": _A_TEST,
    "WaldTestResults": _A_TEST,
    "WaldTestStatistic": _A_TEST,
    "FixestMulti": "it holds several fits. Use zr.audit_many(results, ...).",
}
_PLAIN_RESULTS = {
    "OLSResults",
    "RegressionResults",
    "IVRegressionResults",
    "RLMResults",
    "GLMResults",
    "LogitResults",
    "ProbitResults",
    "PoissonResults",
    "IVResults",
    "AbsorbingLSResults",
    "PanelResults",
    "PanelEffectsResults",
    "Feols",
    "Feiv",
    "Fepois",
    "Felogit",
    "Feprobit",
}


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_from_a_host(kind: type) -> bool:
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


def _subclass(kind: type, parent: type) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{kind.__name__} is not supported: it is a subclass of {parent.__name__}, and may fit "
        f"or report differently. Use {parent.__name__} itself. {_ANY}"
    )


def refusal(results: Any, kind: type, supported: Collection[str]) -> UnsupportedModelError:
    """The error for results whose model is of a `kind` that has no adapter."""
    for parent in filter(_is_from_a_host, kind.__mro__):
        if parent.__name__ in _REASONS:
            reason = _REASONS[parent.__name__]
            if reason not in (_PENALISED, _A_TEST) and parent.__name__ != "FixestMulti":
                reason += f" {_ANY}"
            return UnsupportedModelError(f"{kind.__name__} is not supported: {reason}")
        if full_name(parent) in supported:
            return _subclass(kind, parent)
    if any(map(_is_from_a_host, kind.__mro__)):
        return UnsupportedModelError(f"{kind.__name__} is not supported. {_SUPPORTED} {_ANY}")
    return UnsupportedModelError(
        f"Expected fitted results, not {type(results).__name__}. {_SUPPORTED} {_ANY}"
    )


def require_plain(results: Any, kind: type) -> None:
    """Refuse what is not the ordinary fit of a supported model, though it may look like one."""
    bare = getattr(results, "_results", results)
    own, name = type(bare), type(bare).__name__
    if own is kind and name not in _PLAIN_RESULTS:
        raise UnsupportedModelError(f"This {name} model has not been fitted. Pass model.fit().")
    if getattr(bare, "regularized", False) or name.startswith(("Regularized", "L1")):
        raise UnsupportedModelError(f"fit_regularized is not supported: {_PENALISED}")
    if hasattr(bare, "constraints") or hasattr(bare, "results_constrained"):
        raise UnsupportedModelError(
            "A constrained fit (fit_constrained) is not supported: its refits would have to keep "
            f"the constraints. Substitute them into the formula, with an offset if need be. {_ANY}"
        )
    plain = [one for one in own.__mro__ if _is_from_a_host(one) and one.__name__ in _PLAIN_RESULTS]
    if not plain:
        raise UnsupportedModelError(
            f"Expected the results of fit(), not {name}. {_SUPPORTED} {_ANY}"
        )
    if plain[0] is not own:
        raise _subclass(own, plain[0])
