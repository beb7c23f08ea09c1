"""`zamrobust audit`: fit formulas to a file, and audit them."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd

from zamrobust.api.fit import Fit
from zamrobust.cli.arguments import TEXT_OPTIONS, refuse_options
from zamrobust.cli.audit_request import AuditRequest, in_command_terms
from zamrobust.cli.column_uses import needs_of
from zamrobust.cli.console import Status, note
from zamrobust.cli.requested_models import RequestedModel, models_of
from zamrobust.cli.tables import PARQUET, read_table
from zamrobust.errors import InputError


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
    with in_command_terms(prefix):
        fit = model.fit(data, args)
    if isinstance(data, pd.DataFrame):
        own = data.filter(dict.fromkeys(needs.required + needs.optional))
        _note_left_out(own, fit, args, prefix)
    return fit


def run(args: Namespace) -> Status:
    request = AuditRequest(args, source=args.file)
    with in_command_terms():
        models = models_of(args)
        with _data(args, list(models.values())) as data:
            fits = {label: _fit(label, models, data, args) for label in models}
            legend = [f"{label}: {it.formula}" for label, it in models.items() if len(models) > 1]
            request.answer(fits, "\n".join(legend))
    return Status.OK
