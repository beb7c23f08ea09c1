"""How few observations overturn a regression, which ones, and how many provably cannot."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zamrobust.errors import (
    DegenerateFitError,
    InputError,
    LimitError,
    MissingExtraError,
    NotConvergedError,
    NotEstimableError,
    ReproductionError,
    UnsupportedModelError,
    ZamrobustError,
)

if TYPE_CHECKING:
    from zamrobust.api.audits import Audit  # noqa: F401
    from zamrobust.api.batch import audit_many  # noqa: F401
    from zamrobust.api.common import CommonSet  # noqa: F401
    from zamrobust.api.equations import from_equations  # noqa: F401
    from zamrobust.api.fit import Fit  # noqa: F401
    from zamrobust.api.fitting import audit, huber, iv, logit, ols, poisson, probit, wrap  # noqa: F401
    from zamrobust.api.function import from_function  # noqa: F401
    from zamrobust.api.groups import GroupTable  # noqa: F401
    from zamrobust.api.recording import record  # noqa: F401
    from zamrobust.api.table import AuditTable  # noqa: F401
    from zamrobust.influence.scores import Influence  # noqa: F401
    from zamrobust.models.linear.wild_bootstrap import wild_bootstrap  # noqa: F401
    from zamrobust.question.count_weighted import count_weighted  # noqa: F401
    from zamrobust.question.findings import Approximation, Finding  # noqa: F401
    from zamrobust.question.instrument_tests import anderson_rubin, first_stage  # noqa: F401
    from zamrobust.question.marginal.marginal_effect import marginal_effect  # noqa: F401
    from zamrobust.question.wald_tests import joint  # noqa: F401

__version__ = "0.3.0"

# Loaded on first use, so that `zamrobust --help` does not wait for statsmodels.
_HOMES = {
    "audit": "api.fitting",
    "huber": "api.fitting",
    "iv": "api.fitting",
    "logit": "api.fitting",
    "ols": "api.fitting",
    "poisson": "api.fitting",
    "probit": "api.fitting",
    "wrap": "api.fitting",
    "audit_many": "api.batch",
    "record": "api.recording",
    "from_equations": "api.equations",
    "from_function": "api.function",
    "count_weighted": "question.count_weighted",
    "marginal_effect": "question.marginal.marginal_effect",
    "joint": "question.wald_tests",
    "anderson_rubin": "question.instrument_tests",
    "first_stage": "question.instrument_tests",
    "wild_bootstrap": "models.linear.wild_bootstrap",
    "Approximation": "question.findings",
    "Finding": "question.findings",
    "GroupTable": "api.groups",
    "Fit": "api.fit",
    "Influence": "influence.scores",
    "Audit": "api.audits",
    "AuditTable": "api.table",
    "CommonSet": "api.common",
}

__all__ = [
    "DegenerateFitError",
    "InputError",
    "LimitError",
    "MissingExtraError",
    "NotConvergedError",
    "NotEstimableError",
    "ReproductionError",
    "UnsupportedModelError",
    "ZamrobustError",
]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("holdout", "partitioned", "report", "studies", "valuation"):
        return import_module(f"zamrobust.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'zamrobust' has no attribute {name!r}")
    return getattr(import_module(f"zamrobust.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
