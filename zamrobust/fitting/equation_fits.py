"""The user's own estimating equations: their rows, their results, and the checks on both."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from zamrobust.arrays import Bools, Floats
from zamrobust.errors import DegenerateFitError, InputError, ZamrobustError
from zamrobust.formula.columns import as_numbers
from zamrobust.hosts.base import Host, Reported
from zamrobust.hosts.statsmodels.cov_options import CovOptions
from zamrobust.models.equations.equation_model import EquationModel, anp, autograd
from zamrobust.results.coefficient_table import Coefficients, Estimates
from zamrobust.sample import Sample


class RowReader:
    """Read-only columns of floats: `row["x"]`, `row.x`, or the matrix `row[["x", "z"]]`."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._read = sample, dict[Any, Floats]()

    def __len__(self) -> int:
        return len(self._sample)

    def __getitem__(self, name: Any) -> Floats:
        several = isinstance(name, list)
        key = (list, *name) if several else name
        if key not in self._read:
            if several:
                values = np.column_stack([self[one] for one in name])
            else:
                values = np.array(as_numbers(self._sample.column(name, "g"), "What g reads"))
            values.flags.writeable = False
            self._read[key] = values
        return self._read[key]

    def __getattr__(self, name: str) -> Floats:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


@dataclass(frozen=True, eq=False)
class Equations:
    g: Callable[[Any, RowReader], Any]
    names: list[str]
    start: Floats
    quantities: Mapping[str, Callable[[Any], Any]]

    def terms(self, theta: Any, rows: RowReader) -> Any:
        """g's answer as a matrix with one column for each parameter."""
        answer, nobs, size = self.g(theta, rows), len(rows), len(self.names)
        parts = list(answer) if autograd.isinstance(answer, (list, tuple)) else [answer]
        if len(parts) == 1 and anp.shape(parts[0]) == (size, nobs):
            return anp.transpose(parts[0])
        shapes = [anp.shape(part) for part in parts]
        if any(shape[:1] != (nobs,) or len(shape) > 2 for shape in shapes):
            raise InputError(
                f"g must return a value for each of the {nobs:,} rows, not their sum or mean. "
                f"Its answer has the shapes {shapes}."
            )
        blocks = [anp.reshape(part, (nobs, -1)) for part in parts]
        count = sum(block.shape[1] for block in blocks)
        if count != size:
            raise InputError(
                f"g returns {count} equations for {size} parameters, and there must be one for "
                "each. With extra instruments, add the first stage's parameters and equations."
            )
        return blocks[0] if len(blocks) == 1 else anp.concatenate(blocks, axis=1)

    def complete_rows(self, sample: Sample) -> tuple[Bools, tuple[str, ...]]:
        """The rows that have every column which g reads, and those columns."""
        rows = RowReader(sample)
        _tried("g", lambda theta: self.terms(theta, rows), self.start)
        read = rows._read  # noqa: SLF001 (a public name would hide the column of that name)
        columns = {name: values for name, values in read.items() if values.ndim == 1}
        if not columns:
            raise InputError("g must read the data from its second argument, as in row['x'].")
        return ~np.any([np.isnan(values) for values in columns.values()], axis=0), tuple(columns)

    def require_usable(self, sample: Sample) -> None:
        """Check that g is finite at the start, and that all the functions can be differentiated."""
        rows = RowReader(sample)
        terms = _tried("g", lambda theta: self.terms(theta, rows), self.start)
        if not np.isfinite(terms).all():
            label = sample.labels[np.argmin(np.isfinite(terms).all(axis=1))]
            raise InputError(
                f"g is not finite at the start, in the row labelled {label}. Mend such rows, or "
                "choose another start."
            )
        total = autograd.grad(lambda theta: anp.sum(self.terms(theta, rows)) + 0 * theta[0])
        _tried("g", total, self.start)
        for name, quantity in self.quantities.items():
            if np.ndim(_tried(f"The quantity {name!r}", quantity, self.start)):
                raise InputError(f"The quantity {name!r} must be a single number.")
            _tried(f"The quantity {name!r}", autograd.grad(quantity), self.start)

    def require_separate_rows(self, sample: Sample, theta: Floats, terms: Floats) -> None:
        """Refuse a g whose value in one row depends on other rows: its scores would be wrong."""
        # Rows are taken irregularly and in reverse, so that balance cannot hide a shared mean.
        count = max(len(sample) // 2, len(self.names) + 1)
        some = np.sort(np.random.default_rng(0).permutation(len(sample))[:count])[::-1]
        frame = sample.frame().iloc[some]
        rows = RowReader(Sample(frame.index, frame))
        alone = _tried("On some of the rows, g", lambda at: self.terms(at, rows), theta)
        if not (np.abs(alone - terms[some]) <= 1e-7 * np.abs(terms).max(axis=0)).all():
            raise InputError(
                "A row's equations change with the other rows, so g is not per row. Make a mean "
                "or a total a parameter with its own equation, put lags in columns beforehand, "
                "and use a fixed number in place of len(row)."
            )


def _tried(what: str, function: Callable[[Floats], Any], theta: Floats) -> Any:
    try:
        with np.errstate(all="ignore"):
            return function(theta.copy())
    except ZamrobustError:
        raise
    except (TypeError, ValueError, AttributeError, IndexError, NotImplementedError) as error:
        raise InputError(
            f"{what} failed with {type(error).__name__}: {str(error).rstrip('.')}. It gets "
            f"{len(theta)} parameters, and g also gets whole columns. Use autograd.numpy in place "
            "of numpy or math, use where() in place of if, and read all data through `row`."
        ) from error


def _with_sandwich(model: EquationModel, names: list[str]) -> Estimates:
    root, (values, loadings) = model.whole, model.estimates
    scores = (loadings @ root.terms.T) * root.weights
    cov, dof = np.full((len(names), len(names)), np.nan), np.inf
    with suppress(DegenerateFitError):
        adjustment, absent = model.adjust(root)
        spreads = [model.covariance.spread(one, adjustment, absent) for one in scores]
        cov, dof = scores @ np.transpose(spreads), adjustment.dof
    return Estimates(names, values, cov, dof)


class EquationHost(Host):
    model: EquationModel

    def __init__(
        self,
        equations: Equations,
        sample: Sample,
        options: CovOptions,
        present: Floats | None = None,
    ) -> None:
        self.equations, self.sample, self.options = equations, sample, options
        covariance, rows = options.covariance(None), RowReader(sample)
        equations.require_usable(sample)
        self.model = EquationModel(
            partial(equations.terms, rows=rows),
            len(sample),
            equations.start,
            list(equations.quantities.values()),
            covariance,
            present,
        )
        # This is checked at the solution: at the start, a shared mean may be multiplied by zero.
        equations.require_separate_rows(sample, self.model.whole.theta, self.model.whole.terms)
        self.names = [*equations.names, *equations.quantities]
        estimates = _with_sandwich(self.model, self.names)
        self.results = Coefficients(estimates, nobs=self.model.nobs, cov_type=options.cov_type)
        self.reported = Reported.of(estimates.params, estimates.cov, estimates.dof)

    def refit(self, keep: Bools) -> "EquationHost":
        root = self.model.root(np.flatnonzero(~keep))
        equations = replace(self.equations, start=root.theta)
        return EquationHost(
            equations, self.sample.take(keep), self.options.take(keep), root.weights[keep]
        )
