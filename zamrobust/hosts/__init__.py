"""From other libraries' results to models. Only this package knows their internals."""

from importlib import import_module
from typing import Any

from zamrobust.hosts.base import Host
from zamrobust.hosts.unsupported_results import (
    full_name,
    names_tested_versions,
    points_to_from_function,
    refusal,
    require_plain,
)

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


@names_tested_versions()
def adapt(results: Any, data: Any = None) -> Host:
    """The host for these results, or an error that says why there is none."""
    if isinstance(getattr(results, "host", None), Host):
        return results.host
    kind = type(getattr(results, "model", results))
    adapter = _ADAPTERS.get(full_name(kind))
    if adapter is None:
        raise refusal(results, kind, _ADAPTERS)
    require_plain(results, kind)
    module, function = adapter.rsplit(".", 1)
    with points_to_from_function():
        return getattr(import_module(f"{__name__}.{module}"), function)(results, data)
