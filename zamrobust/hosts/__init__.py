"""From other libraries' results to models. Only this package knows their internals."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from zamrobust.hosts.base import Host
from zamrobust.hosts.unsupported_results import (
    NoFastRefitError,
    is_from_a_host,
    names_tested_versions,
    points_to_from_function,
    require_ordinary_fit,
    unsupported,
)

MOST_FITS = 300
"""The library's fits for wrapping and one audit. At a second each, that is five minutes."""

# Keyed by exact class, so that a subclass never passes for its parent. Imported on use.
_ADAPTERS = {
    "statsmodels.regression.linear_model.OLS": "statsmodels.ols_host.wrap_least_squares",
    "statsmodels.regression.linear_model.WLS": "statsmodels.ols_host.wrap_least_squares",
    "statsmodels.regression.linear_model.GLS": "statsmodels.ols_host.wrap_least_squares",
    "statsmodels.sandbox.regression.gmm.IV2SLS": "statsmodels.ols_host.wrap_iv2sls",
    "statsmodels.robust.robust_linear_model.RLM": "statsmodels.rlm_host.wrap_rlm",
    "statsmodels.genmod.generalized_linear_model.GLM": "statsmodels.glm_host.wrap_likelihood",
    "statsmodels.discrete.discrete_model.Logit": "statsmodels.glm_host.wrap_likelihood",
    "statsmodels.discrete.discrete_model.Probit": "statsmodels.glm_host.wrap_likelihood",
    "statsmodels.discrete.discrete_model.Poisson": "statsmodels.glm_host.wrap_likelihood",
    "linearmodels.iv.model.IV2SLS": "linearmodels.linearmodels_hosts.wrap_iv",
    "linearmodels.iv.model._OLS": "linearmodels.linearmodels_hosts.wrap_iv",
    "linearmodels.iv.absorbing.AbsorbingLS": "linearmodels.linearmodels_hosts.wrap_absorbing",
    "linearmodels.panel.model.PanelOLS": "linearmodels.linearmodels_hosts.wrap_panel",
    "linearmodels.panel.model.PooledOLS": "linearmodels.linearmodels_hosts.wrap_panel",
    "pyfixest.estimation.models.feols_.Feols": "pyfixest.feols_host.wrap_feols",
    "pyfixest.estimation.models.feiv_.Feiv": "pyfixest.feols_host.wrap_feols",
    "pyfixest.estimation.models.fepois_.Fepois": "pyfixest.feglm_host.wrap_likelihood",
    "pyfixest.estimation.models.felogit_.Felogit": "pyfixest.feglm_host.wrap_likelihood",
    "pyfixest.estimation.models.feprobit_.Feprobit": "pyfixest.feglm_host.wrap_likelihood",
}
# Any other model is fitted again by its library. These read its arguments, by its base class.
_READERS = {
    "statsmodels.base.model.LikelihoodModel": "repeated.statsmodels_recipes.read",
    "linearmodels.panel.model._PanelModelBase": "repeated.linearmodels_recipes.read",
    "linearmodels.iv.model._IVModelBase": "repeated.linearmodels_recipes.read",
    "linearmodels.iv.absorbing.AbsorbingLS": "repeated.linearmodels_recipes.read",
}


def _call(path: str, *arguments: Any) -> Any:
    module, function = path.rsplit(".", 1)
    with points_to_from_function():
        return getattr(import_module(f"{__name__}.{module}"), function)(*arguments)


@names_tested_versions()
def adapt(
    results: Any,
    data: Any = None,
    max_refits: int = MOST_FITS,
    fit_options: dict[str, Any] | None = None,
) -> Host:
    """The host for these results, or an error that says why there is none."""
    if isinstance(getattr(results, "host", None), Host):
        return results.host
    kind = type(getattr(results, "model", results))
    require_ordinary_fit(results, kind)
    classes = [f"{parent.__module__}.{parent.__qualname__}" for parent in kind.__mro__]
    if classes[0] in _ADAPTERS and is_from_a_host(type(getattr(results, "_results", results))):
        with suppress(NoFastRefitError):
            return _call(_ADAPTERS[classes[0]], results, data)
    for name in filter(_READERS.__contains__, classes):
        reading = _call(_READERS[name], results, data)
        return _call("repeated.repeated_host.repeat", results, reading, max_refits, fit_options)
    raise unsupported(kind)
