"""`zamrobust audit`: fit formulas to a file, and audit them."""

import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd

from zamrobust.api.batch import audit_many
from zamrobust.api.fit import Fit
from zamrobust.api.table import AuditTable
from zamrobust.cli.arguments import TEXT_OPTIONS, given, refuse_options
from zamrobust.cli.console import Status, note
from zamrobust.cli.models import MODEL_OPTIONS, RequestedModel, models_of
from zamrobust.cli.needs import needs_of
from zamrobust.cli.output import Output, name_rows
from zamrobust.cli.tables import PARQUET, read_table
from zamrobust.errors import InputError, ZamrobustError
from zamrobust.question.instrument_tests import anderson_rubin, first_stage
from zamrobust.question.wald_tests import joint

_QUESTION = ("targets", "level", "null", "unit", "max_share", "method", "certify")
_KEYWORDS = re.compile(
    rf"\b({'|'.join(name for name in MODEL_OPTIONS + _QUESTION if name != 't')})="
    r"(?:(?=\S)(?![,.])()|)"
)


@contextmanager
def _data(args: Namespace, models: list[RequestedModel]) -> Iterator[Any]:
    # A cluster's workers may see a path that this machine does not.
    if args.scheduler is None and not args.file.exists():
        raise InputError(f"There is no file {args.file}.")
    if args.scheduler is None and not args.file.is_dir():
        yield read_table(args.file, args, partial(needs_of, models, args))
        return
    from zamrobust.partitioned import open_parquet

    linear = all(model.kind in ("ols", "iv") for model in models)
    if not linear or (args.file.is_file() and args.file.suffix.lower() not in PARQUET):
        raise InputError("A folder or --scheduler needs Parquet data, and OLS or IV.")
    refuse_options(args, ["id", *TEXT_OPTIONS], "does not apply to a folder or --scheduler")
    with open_parquet(str(args.file), scheduler=args.scheduler) as frame:
        yield frame


@contextmanager
def _in_command_terms(prefix: str = "") -> Iterator[None]:
    """The library's messages name keyword arguments. Here the user has options."""
    try:
        yield
    except ZamrobustError as error:
        message = _KEYWORDS.sub(
            lambda found: f"--{found[1].replace('_', '-')}{' ' * (found[2] is not None)}",
            str(error),
        )
        raise InputError(prefix + message) from error


def _note_left_out(data: pd.DataFrame, fit: Fit, args: Namespace, prefix: str) -> None:
    used, has_subset = len(fit.host.sample), args.subset is not None
    if used < len(data):
        counts = [f"{name}: {count:,}" for name, count in data.isna().sum().items() if count]
        causes = ["--subset"] * has_subset
        causes += [f"missing values ({', '.join(counts)})"] if counts else []
        complete = data.dropna()
        if args.weights is not None and (complete[args.weights] == 0).any():
            causes += ["zero weights"]
            complete = complete[complete[args.weights] != 0]
        is_unexplained = used < len(complete) and not has_subset
        if is_unexplained and getattr(fit.host.model, "factors", None):
            causes += ["being fitted exactly by the fixed effects"]
        why = " or ".join(causes) or "missing values"
        note(f"{prefix}left out {len(data) - used:,} of {len(data):,} rows for {why}")


def _fit(label: str, models: Mapping[str, RequestedModel], data: Any, args: Namespace) -> Fit:
    model = models[label]
    # A dot stands neither for the ids nor for the other outcomes.
    outcomes = [it.outcome.strip("`") for it in models.values() if it.outcome != model.outcome]
    others = [name for name in data.columns if name in (*outcomes, *(args.id or ()))]
    needs = needs_of([model], args, [name for name in data.columns if name not in others])
    mentioned = [name for name in others if name in needs.required + needs.optional]
    data = data.drop(columns=[name for name in others if name not in mentioned])
    model = model.with_dot_excluding(mentioned)
    prefix = f"{label}: " * (len(models) > 1)
    with _in_command_terms(prefix):
        fit = model.fit(data, args)
    if isinstance(data, pd.DataFrame):
        own = data.filter(dict.fromkeys(needs.required + needs.optional))
        _note_left_out(own, fit, args, prefix)
    return fit


def _asked(args: Namespace) -> Any:
    """What `Fit.audit` takes: one quantity, a list of them, or None for every coefficient."""
    asked = [*(args.param or ()), *map(joint, args.joint or ())]
    if args.anderson_rubin:
        asked.append(anderson_rubin(args.anderson_rubin))
    if args.first_stage_below is not None:
        asked.append(first_stage(below=args.first_stage_below))
    return asked[0] if len(asked) == 1 else asked or None


def run(args: Namespace) -> Status:
    output = Output(args, args.file)
    question = given(args, _QUESTION)
    if args.common_set is not None:
        question.setdefault("targets", args.common_set)
    with _in_command_terms():
        models, param = models_of(args), _asked(args)
    with _in_command_terms(), _data(args, list(models.values())) as data:
        if len(models) == 1:
            result = _fit(next(iter(models)), models, data, args).audit(param, **question)
            legend = ""
        else:
            fits = {label: _fit(label, models, data, args) for label in models}
            result = audit_many(fits, param, **question)
            legend = "\n".join(f"{label}: {it.formula}" for label, it in models.items())
        audits = result if isinstance(result, Mapping) else {result.param: result}
        rows = [name_rows(audit, label) for label, audit in audits.items()]
        if args.common_set is not None:
            result = AuditTable(audits).common_set(args.common_set)
            rows = [name_rows(next(iter(audits.values())), "all", {result.target: result})]
        output.send(result, before=legend, after="\n".join(filter(None, rows)))
    return Status.OK
