"""The wrapper that users hold."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from typing import Any, overload

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from zamrobust._util.options import require_numbers
from zamrobust.api.audits import Audit
from zamrobust.api.common import CommonSet
from zamrobust.api.groups import GroupTable, table_of_groups
from zamrobust.api.table import AuditTable
from zamrobust.arrays import Bools
from zamrobust.auditing import run_audit
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.hosts.base import Host
from zamrobust.hosts.provenance import Provenance
from zamrobust.influence.scores import Influence, RowSet
from zamrobust.models.base import kept_mask
from zamrobust.models.linear.wild_bootstrap import BootstrapEstimand, WildBootstrap
from zamrobust.question.claim_text import resolve_quantity
from zamrobust.question.findings import Dropped, UnitName
from zamrobust.question.quantity import Contrast, Quantity
from zamrobust.question.question import Settings
from zamrobust.question.targets import TARGETS
from zamrobust.question.units import Units
from zamrobust.report.subject import Subject

Several = list[Any] | tuple[Any, ...] | np.ndarray


def _names(name: Any, total: int) -> list[str | None]:
    if name is None:
        return [None] * total
    names = list(name) if is_list_like(name) else [name]
    if not all(isinstance(one, str) and one.strip() for one in names):
        raise InputError(f"name must be text that is not blank, not {name!r}.")
    if not len(set(names)) == len(names) == total:
        raise InputError(f"name must give one distinct name for each of the {total} audited.")
    return names


def distinct_label(label: str, taken: Container[str]) -> str:
    """Two claims may read the same, and a table must hold both."""
    numbered = (f"{label} ({number})" for number in count(2))
    return next(it for it in chain([label], numbered) if it not in taken)


class Fit:
    """Stands in for the results it wraps, and adds `audit`, `influence` and `drop`.

    It holds a snapshot of the data: later edits to the user's frame do not reach it.
    """

    def __init__(self, host: Host, formula: str | None = None) -> None:
        host.verify()
        self.host = host
        """The adapter that holds the snapshot, for code that extends zamrobust."""
        self._provenance = Provenance(host, formula)

    @property
    def results(self) -> Any:
        """The results of statsmodels, or of whichever library made the fit."""
        return self.host.results

    def _readable(self) -> Any:
        return self.host.readable_results()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "host":
            raise AttributeError(name)
        return getattr(self._readable(), name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._readable())})

    def __repr__(self) -> str:
        host = self.host
        return f"<zamrobust.Fit: {len(host.sample):,} rows, {len(host.names):,} coefficients>"

    def _quantity(self, param: Any) -> Quantity:
        if param is None and (param := self.host.default_param()) is None:
            raise InputError(f"Name a coefficient, such as {self.host.names[-1]!r}.")
        quantity = resolve_quantity(param, self.host)
        if self.host.only_contrasts and not isinstance(quantity, Contrast):
            raise UnsupportedModelError(self.host.only_contrasts)
        return quantity

    def _everything(self) -> list[str]:
        """What is audited if nothing is named."""
        identified = self.host.model.identified()
        # Under CRV3, a dummy that lies within one cluster has no standard error.
        with_errors = identified & ~np.isnan(self.host.reported.cov.diagonal())
        chosen = with_errors if with_errors.any() else identified
        return [self.host.names[at] for at in np.flatnonzero(chosen)]

    @overload
    def audit(self, param: str | int | Mapping[Any, float] | Quantity, **options: Any) -> Audit: ...
    @overload
    def audit(self, param: Several | None = None, **options: Any) -> AuditTable: ...

    def audit(  # type: ignore[misc]
        self,
        param: Any = None,
        *,
        targets: str | Sequence[str] = TARGETS,
        level: float = 0.95,
        null: float = 0.0,
        unit: Any = None,
        max_share: float = 0.2,
        method: str = "search",
        certify: bool = False,
        inference: WildBootstrap | None = None,
        name: str | Sequence[str] | None = None,
    ) -> Audit | AuditTable:
        """Find how few rows overturn a result, which ones, and how many provably cannot.

        Args:
            param: A coefficient's name, an expression such as `"a - b"` or `"a / b"`, a mapping
                from names to weights, or a quantity such as `marginal_effect("a")`. A list audits
                each. None audits every estimable coefficient, except the intercept and dummies
                of a model with large blocks of fixed effects.
            targets: Any of `"sign"`, `"significance"`, `"both"` and `"half"`, which moves the
                estimate half-way to the null.
            level: The confidence level that defines significance.
            null: The value that the estimate and its interval must cross.
            unit: A column or array of groups to drop whole and to count, in place of rows.
            max_share: The largest share of rows or groups that the search may drop.
            method: `"search"`, or `"amip"` for the linear approximation and its refit alone.
            certify: Spend much more work on lower bounds.
            inference: `wild_bootstrap()` for that test's verdict, in place of the t statistic's.
            name: What the reports call it, in place of `param`. For a list, a name for each.

        Returns:
            An `Audit`, or an `AuditTable` for a list or None.
        """
        host, units = self.host, Units.of(self.host, unit)
        names = tuple(dict.fromkeys(map(str, targets if is_list_like(targets) else [targets])))
        settings = Settings(names, level, null, max_share, method, certify, inference)

        def run(one: Any, called: str | None, taken: Container[str] = ()) -> Audit:
            question = self._quantity(one).question(host.dropping(units.grouping), units, settings)
            if inference:
                drawn = BootstrapEstimand(question.estimand, inference, settings.level)
                question = replace(question, estimand=drawn)
            named = replace(question, label=called or distinct_label(question.label, taken))
            return Audit(Subject(run_audit(named), named, self._provenance, question.label))

        if param is None:
            param = host.default_param() or self._everything()
        if isinstance(param, list | tuple | pd.Index | np.ndarray):
            if not len(param):
                raise InputError("There are no coefficients to audit.")
            table: dict[str, Audit] = {}
            for one, called in zip(param, _names(name, len(param)), strict=True):
                audit = run(one, called, table)
                table[audit.param] = audit
            return AuditTable(table)
        return run(param, _names(name, 1)[0])

    def influence(self, param: Any = None, *, level: float = 0.95, null: float = 0.0) -> Influence:
        """Each row's first-order influence on a coefficient or contrast, its SE and interval."""
        require_numbers(level=level, null=null)
        host = self.host
        quantity = self._quantity(param).resolved(host)
        label, estimand = quantity.label, quantity.estimand(host)
        return Influence(
            label, estimand.full, host.sample.labels, level, null, host.model.weightless
        )

    def group_table(
        self, param: Any = None, unit: Any = None, *, level: float = 0.95, null: float = 0.0
    ) -> GroupTable:
        """Each group's size and leverage, and the fit without it.

        Args:
            param: As in `audit`.
            unit: A column or array of groups. The default is the column of the fit's clusters.
            level: The confidence level of the intervals.
            null: The value that the p-values test.

        Returns:
            A frame by group, with `rows`, `leverage` and `partial_leverage`, and the `estimate`,
            `se`, `pvalue`, `ci_low` and `ci_high` without the group. It also has
            `effective_clusters` and `plot()`.
        """
        host = self.host
        units = Units.of(host, unit)
        if unit is None:
            clusters = host.units_to_drop(self._provenance.named_clusters())
            units = Units(len(host.sample), clusters, units.weightless)
        settings = Settings(level=level, null=null)
        return table_of_groups(self._quantity(param).question(host, units, settings))

    def drop(self, rows: Any) -> "Fit":
        """The fitting library's own refit without some rows, wrapped.

        Args:
            rows: A result such as `audit["sign"]`, its `amip`, or an `amis`; or index labels,
                each of which drops every row that carries it.
        """
        keep = self._keep(rows)
        if not keep.any():
            raise InputError("That would drop every row.")
        return Fit(self.host.refit(keep), self._provenance.formula)

    def _keep(self, rows: Any) -> Bools:
        labels = self.host.sample.labels
        if isinstance(rows, Dropped | RowSet):
            if rows.n_drop is None:
                raise InputError("No set was found for this target, so there is nothing to drop.")
            positions = rows.positions
            if (positions >= len(labels)).any() or not labels[positions].equals(rows.rows):
                raise InputError("This result is from another sample. Pass its .rows instead.")
            return kept_mask(len(labels), positions)
        if isinstance(rows, CommonSet):
            raise InputError("Choose this fit's part of it, as in fit.drop(common.refits[label]).")
        if isinstance(rows, AuditTable):
            raise InputError("Choose an audit and a target, as in fit.drop(table[label]['sign']).")
        if isinstance(rows, Audit):
            raise InputError("Choose a target, as in fit.drop(audit['sign']).")
        if isinstance(getattr(rows, "name", None), UnitName):
            raise InputError(
                f"These are groups of {rows.name}, and drop takes labels of rows. Pass the "
                f"finding itself, or df.index[df[{rows.name!r}].isin(groups)]."
            )
        if isinstance(rows, pd.DataFrame | slice):
            raise InputError(f"drop takes labels, not a {type(rows).__name__}. Pass an index.")
        single = not is_list_like(rows) or (isinstance(rows, tuple) and labels.nlevels > 1)
        wanted = pd.Index([rows] if single else list(rows))
        if wanted.dtype == bool and labels.dtype != bool:
            raise InputError("drop takes labels, not a mask. Pass df.index[mask].")
        unknown = wanted[~wanted.isin(labels)]
        if len(unknown):
            raise InputError(
                f"No row of the estimation sample is labelled {unknown.tolist()[0]!r}."
            )
        return np.asarray(~labels.isin(wanted))
