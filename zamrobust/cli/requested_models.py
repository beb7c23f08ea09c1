"""The models that one run fits: one for each formula and outcome."""

import re
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zamrobust.api import fitting
from zamrobust.api.fit import Fit
from zamrobust.cli.arguments import LIKELIHOODS, given, refuse_options
from zamrobust.cli.console import note
from zamrobust.errors import InputError
from zamrobust.formula.syntax import model_of
from zamrobust.formula.tokens import positions, split

_COVARIANCE = ("cov_type", "cluster", "use_t", "small_sample")
_LINEAR = ("subset", "weights", *_COVARIANCE, "absorb", "maxlags")
_OPTIONS = {
    "ols": _LINEAR,
    "iv": _LINEAR,
    "huber": ("subset", "weights", *_COVARIANCE, "t"),
    **dict.fromkeys(LIKELIHOODS, ("subset", "weights", *_COVARIANCE, "absorb")),
}
MODEL_OPTIONS = (*_LINEAR, "t")


@dataclass(frozen=True)
class RequestedModel:
    formula: str
    kind: str
    is_doubtful: bool = False
    """Whether instruments were assumed after a bar that could also stand before fixed effects."""

    @property
    def outcome(self) -> str:
        return split(self.formula, "~")[0].strip()

    def with_dot_excluding(self, names: list[str]) -> "RequestedModel":
        """A dot after a bar stands for the regressors, so it stays as it is."""
        dots = positions(split(self.formula, "|")[0], ".")
        if not names or not dots:
            return self
        rest = "".join(f" - `{name}`" for name in names)
        formula = f"{self.formula[: dots[0]]}(.{rest}){self.formula[dots[0] + 1 :]}"
        return replace(self, formula=formula)

    def fit(self, data: Any, args: Namespace) -> Fit:
        if self.is_doubtful:
            _refuse_effects_as_instruments(self.formula, data)
        options = given(args, _OPTIONS[self.kind])
        if options.get("cov_type", "").lower() == "robust":
            # As in Stata, clustered errors are the robust errors of clustered data.
            options["cov_type"] = "cluster" if args.cluster else "HC1"
        if self.kind in LIKELIHOODS:
            return fitting.likelihood(self.kind, self.formula, data, **options)
        return getattr(fitting, self.kind)(self.formula, data, **options)


def _refuse_effects_as_instruments(formula: str, data: Any) -> None:
    """`y ~ treat | firm` means fixed effects in fixest, and an instrument in ivreg."""
    for term in split(split(formula, "|")[1], "+"):
        if (name := term.strip(" `")) not in data.columns:
            continue
        column = data[name].dropna()
        codes = column.dtype.kind not in "fiu" or np.asarray(column % 1 == 0).all()
        if codes and len(column.unique()) > 2:
            raise InputError(
                f"After '|', {name!r} could be fixed effects or an instrument. For fixed effects "
                f"add --model ols, or write --absorb {name}; for an instrument add --model iv."
            )
        if codes:
            note(f"{name!r} is taken for an instrument. For fixed effects, add --model ols")


def _one_for_each_outcome(formula: str) -> list[str]:
    """Several outcomes are written `y1 + y2 ~ x`, or as in fixest, `c(y1, y2) ~ x`."""
    left, *right = split(formula, "~")
    if listed := re.fullmatch(r"\s*c\((.*)\)\s*", left, re.S):
        outcomes = split(listed[1], ",")
    elif len(outcomes := split(left, "+")) == 1 or not right:
        return [formula]
    return ["~".join([f"{outcome.strip()} ", *right]) for outcome in outcomes]


def _model(formula: str, args: Namespace) -> RequestedModel:
    written = model_of(formula)
    kind = args.model or written or "iv"
    if kind != "huber":
        refuse_options(args, ["t"], "needs --model huber")
    unused = [name for name in MODEL_OPTIONS if name not in _OPTIONS[kind]]
    refuse_options(args, unused, f"does not apply to --model {kind}")
    return RequestedModel(formula, kind, is_doubtful=args.model is None and written is None)


def models_of(args: Namespace) -> dict[str, RequestedModel]:
    """The models by their labels in the table: their outcomes, numbered if any repeats."""
    formulas = [one for formula in args.formula for one in _one_for_each_outcome(formula)]
    models = [_model(formula, args) for formula in formulas]
    if len({model.outcome for model in models}) == len(models):
        return {model.outcome: model for model in models}
    return {f"({at}) {model.outcome}": model for at, model in enumerate(models, start=1)}
