"""Audits fits as the options of "the audit" ask, and sends the result where "the output" says."""

import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zamrobust.api.batch import audit_many, require_options
from zamrobust.api.fit import Fit
from zamrobust.api.param_choice import matching
from zamrobust.api.recording import Recording
from zamrobust.api.table import AuditTable
from zamrobust.cli.arguments import given, refuse_options
from zamrobust.cli.console import note
from zamrobust.cli.output import Output, name_rows
from zamrobust.cli.requested_models import MODEL_OPTIONS
from zamrobust.errors import InputError, ZamrobustError
from zamrobust.models.linear.wild_bootstrap import wild_bootstrap
from zamrobust.question.corrections import method_named
from zamrobust.question.instrument_tests import anderson_rubin, first_stage
from zamrobust.question.wald_tests import joint
from zamrobust.report.overview import FEW_AUDITS

_QUESTION = ("targets", "level", "null", "unit", "max_share", "method", "certify")
_BOOTSTRAP = ("draws", "seed")
_KEYWORDS = re.compile(
    rf"\b({'|'.join(name for name in (*MODEL_OPTIONS, *_QUESTION, 'adjust') if name != 't')})="
    r"(?:(?=\S)(?![,.])()|)"
)


@contextmanager
def in_command_terms(prefix: str = "") -> Iterator[None]:
    """The library's messages name keyword arguments. Here the user has options."""
    try:
        yield
    except ZamrobustError as error:
        message = _KEYWORDS.sub(
            lambda found: f"--{found[1].replace('_', '-')}{' ' * (found[2] is not None)}",
            str(error),
        )
        raise InputError(prefix + message) from error


def _asked(args: Namespace) -> Any:
    """What `Fit.audit` takes: one quantity, a list of them, or None for every coefficient."""
    asked = [*(args.param or ()), *map(joint, args.joint or ())]
    if args.anderson_rubin:
        asked.append(anderson_rubin(args.anderson_rubin))
    if args.first_stage_below is not None:
        asked.append(first_stage(below=args.first_stage_below))
    return asked[0] if len(asked) == 1 else asked or None


class AuditRequest:
    """Made before any model is fitted, so that a bad option or destination wastes no work.

    `source` is the input file, which the output may not replace.
    """

    def __init__(self, args: Namespace, source: Path) -> None:
        self._output, self._common_target = Output(args, source), args.common_set
        self._options, self._adjust = given(args, _QUESTION), args.adjust
        if args.adjust is not None:
            method_named(args.adjust)
            self._common_target = args.common_set or "significance"
        if self._common_target is not None:
            self._options.setdefault("targets", self._common_target)
        with in_command_terms():
            self._param = _asked(args)
            if args.wild_bootstrap:
                self._options["inference"] = wild_bootstrap(**given(args, _BOOTSTRAP))
            else:
                refuse_options(args, _BOOTSTRAP, "needs --wild-bootstrap")
            require_options(self._options)

    def answer(self, fits: Mapping[str, Fit], legend: str = "") -> None:
        """Audit the fits. Several give one table, by their labels and below the legend."""
        result: Any
        if len(fits) == 1:
            (fit,) = fits.values()
            result = fit.audit(matching(fit, self._param, optional=False), **self._options)
        else:
            result = audit_many(fits, self._param, **self._options)
        audits = result if isinstance(result, Mapping) else {result.param: result}
        is_overview = len(audits) > FEW_AUDITS
        rows = [name_rows(audit, label, small_too=is_overview) for label, audit in audits.items()]
        if self._common_target is not None:
            self._send_common_set(AuditTable(audits), legend)
        else:
            self._output.send(result, before=legend, after="\n".join(filter(None, rows)))

    def answer_recording(self, fits: Recording) -> AuditTable:
        """Audit what can be audited of a script's fits."""
        table = audit_many(fits, self._param, **self._options)
        if self._common_target is not None and table:
            for label, reason in table.skipped.items():
                note(f"skipped {label}: {reason}")
            self._send_common_set(table, f"One set for {', '.join(table)}")
        else:
            self._output.send(table, whole=True)
        return table

    def _send_common_set(self, table: AuditTable, legend: str) -> None:
        common = table.common_set(self._common_target, adjust=self._adjust)
        rows = name_rows(next(iter(table.values())), "all", {common.target: common})
        self._output.send(common, before=legend, after=rows)
