"""The one evaluator: Python's syntax with R's meaning, as a tree of calls on columns.

Compiling settles all that does not depend on a row: what each name is, the value of each constant,
and the state of transforms such as `scale`. The tree then runs on any rows, in memory, in a
partition of a Dask frame or on new data, and it can be pickled.
"""

import ast
import builtins
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from importlib import import_module
from types import ModuleType
from typing import Any, Literal

import numpy as np
import pandas as pd
import patsy.builtins

from zamrobust.errors import InputError, ZamrobustError
from zamrobust.formula import functions, operators, stateful
from zamrobust.formula.columns import plain
from zamrobust.formula.functions import ARITHMETIC, COMPARISONS, FUNCTIONS, PROVIDED, TRANSFORMS
from zamrobust.formula.missing_values import on_present_rows, retried
from zamrobust.formula.refusals import unknown_function, unknown_variable
from zamrobust.formula.terms import bound_names, names_in, quoted_name, tree_of

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: ARITHMETIC["add"],
    ast.Sub: ARITHMETIC["sub"],
    ast.Mult: ARITHMETIC["mul"],
    ast.Div: ARITHMETIC["truediv"],
    ast.FloorDiv: ARITHMETIC["floordiv"],
    ast.Mod: ARITHMETIC["mod"],
    ast.Pow: ARITHMETIC["pow"],
    ast.USub: operators.negative,
    ast.UAdd: operators.positive,
    ast.Eq: COMPARISONS["eq"],
    ast.NotEq: COMPARISONS["ne"],
    ast.Lt: COMPARISONS["lt"],
    ast.LtE: COMPARISONS["le"],
    ast.Gt: COMPARISONS["gt"],
    ast.GtE: COMPARISONS["ge"],
    ast.BitAnd: functions.AMPERSAND,
    ast.BitOr: functions.BAR,
    ast.And: operators.and_,
    ast.Or: operators.or_,
    ast.Not: operators.not_,
    ast.Invert: operators.not_,
}
_PYTHONS_OWN = {
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
_PATSYS = {getattr(patsy, name): TRANSFORMS[name] for name in ("center", "standardize", "bs")}
_SHORT_SWITCHES = {"T": True, "F": False}


@dataclass(frozen=True, eq=False)
class Column:
    name: str


@dataclass(frozen=True, eq=False)
class Call:
    """A function applied to columns, other calls or constants."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    origin: Literal["ours", "learnt", "foreign"] = "ours"
    """A "learnt" one is a transform with its state. "foreign" code may fail on missing values."""
    code: str = ""


@dataclass(frozen=True)
class Member:
    """Gets an attribute of a column, such as `dt.year`, or calls a method, such as `str.len`."""

    path: str
    is_method: bool

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.path.startswith("str.") and owner.isna().all():
            # pandas refuses text methods unless it sees some text.
            text = pd.Series(["", *owner], dtype=object)
            return self(text, *args, **kwargs).iloc[1:].set_axis(owner.index)
        if self.path.startswith("dt."):
            owner = operators.as_timestamps(owner)
        member = operator.attrgetter(self.path)(owner)
        return member(*args, **kwargs) if self.is_method else member


@dataclass(frozen=True, eq=False)
class _Python:
    """A lambda, a comprehension or the like, which is run as the Python that it is."""

    code: str
    modules: dict[str, str]
    """By their names, since modules do not pickle."""

    def __call__(self, /, **variables: Any) -> Any:
        modules = {alias: import_module(name) for alias, name in self.modules.items()}
        return eval(self.code, {"Q": variables.__getitem__, **modules, **variables})


def _typed(value: Any) -> Any:
    return plain(value) if isinstance(value, pd.Series) else value


def _listed(kind: type, *items: Any) -> Any:
    return kind(items)


def evaluate(expression: Any, columns: Any) -> Any:
    """The value on these `plain` columns. Anything but a column or a call is a constant."""
    if isinstance(expression, Column):
        return columns[expression.name]
    if not isinstance(expression, Call):
        return expression
    function = expression.function
    args = [evaluate(arg, columns) for arg in expression.args]
    kwargs = {name: evaluate(arg, columns) for name, arg in expression.kwargs.items()}
    # Rows outside the sample may divide by zero. Infinite values inside it are refused.
    with np.errstate(divide="ignore"):
        if any(function is it for it in functions.BLIND_TO_GAPS):
            return _typed(on_present_rows(function, *args, **kwargs))
        if isinstance(function, np.ufunc):
            return _typed(functions.elementwise(function, *args, **kwargs))
        if expression.origin == "foreign":
            return _typed(retried(function, *args, **kwargs))
        return _typed(function(*args, **kwargs))


def columns_in(*expressions: Any) -> list[str]:
    names: list[str] = []
    for it in expressions:
        if isinstance(it, Column):
            names.append(it.name)
        elif isinstance(it, Call):
            names += columns_in(*it.args, *it.kwargs.values())
    return list(dict.fromkeys(names))


@contextmanager
def evaluating(text: str) -> Iterator[None]:
    """Turns what a term raises into our error. It may run the user's code, and raise anything."""
    try:
        yield
    except (ZamrobustError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "message", None) or error
        raise InputError(f"{text!r} cannot be evaluated: {str(cause).rstrip('.')}.") from error


class Table(dict[str, pd.Series]):
    """The rows that transforms learn from. In memory, it makes each column `plain` on first use."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def __missing__(self, name: str) -> pd.Series:
        if name not in self.frame:
            raise InputError(f"{name!r} is not defined: the data have no such column.")
        column = self.frame[name]
        if isinstance(column, pd.DataFrame):
            raise InputError(f"The data have more than one column named {name!r}.")
        self[name] = plain(column if isinstance(column, pd.Series) else pd.Series(column))
        return self[name]

    def whole(self, expression: Any) -> Any:
        """The value on all rows at once."""
        return evaluate(expression, self)

    def scan(self, expression: Any) -> stateful.Scan:
        values = self.whole(expression)
        return lambda function: [function(values)]


def function_named(name: str, scope: patsy.EvalEnvironment) -> Any:
    """What `name(...)` calls. As in R, columns and variables that are no functions are skipped."""
    namespaces: tuple[Mapping[str, Any], ...] = scope.namespace, FUNCTIONS, PROVIDED, vars(builtins)
    return next((it[name] for it in namespaces if callable(it.get(name))), None)


class Compiler:
    """Turns Python into expressions. `role` is "formula" or "subset".

    In a subset, Python's `in` and `isin` are missing where their column is.
    """

    def __init__(self, table: Table, scope: patsy.EvalEnvironment, role: str = "formula") -> None:
        self.table, self._scope, self._role = table, scope, role

    def compile(self, code: str) -> Any:
        if code.isidentifier() and code in self.table.frame.columns:
            return Column(code)
        return self._node(tree_of(code))

    def _variable(self, name: str) -> Any:
        if name in self.table.frame.columns:
            return Column(name)
        for namespace in (self._scope.namespace, PROVIDED):
            if name in namespace:
                return _typed(namespace[name])
        raise unknown_variable(name, self.table.frame, self._role)

    def _applied(self, node: ast.expr, function: Any, *args: Any, **options: Any) -> Any:
        """The call, or its value if no column enters it."""
        call = Call(function, args, code=ast.unparse(node), **options)
        return call if columns_in(call) else evaluate(call, {})

    def _node(self, node: ast.expr) -> Any:
        if (name := quoted_name(node)) is not None:
            return self._variable(name)
        applied = partial(self._applied, node)
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(op, operand):
                return applied(OPERATORS[type(op)], self._node(operand))
            case ast.BinOp(left, op, right):
                function = OPERATORS.get(type(op)) or _PYTHONS_OWN[type(op)]
                return applied(function, self._node(left), self._node(right))
            case ast.BoolOp(op, operands):
                return reduce(partial(applied, OPERATORS[type(op)]), map(self._node, operands))
            case ast.Compare(left, ops, others) if not {ast.Is, ast.IsNot} & {*map(type, ops)}:
                sides = list(map(self._node, [left, *others]))
                steps = map(partial(self._comparison, node), sides, ops, sides[1:])
                return reduce(partial(applied, operators.and_), steps)
            case ast.IfExp(test, yes, no):
                return self._node(yes if self.table.whole(self._node(test)) else no)
            case ast.List(items) | ast.Tuple(items) if ast.Starred not in map(type, items):
                kind = list if isinstance(node, ast.List) else tuple
                return applied(_listed, kind, *map(self._node, items))
            case ast.Slice(start, stop, step):
                return applied(slice, *(it and self._node(it) for it in (start, stop, step)))
            case ast.Subscript(owner, index):
                return applied(operators.subscript, self._node(owner), self._node(index))
            case ast.Attribute():
                owner, path = self._member(node)
                return applied(Member(path, False), owner)
            case ast.Call(_, args, keywords) if ast.Starred not in map(type, args) and all(
                word.arg for word in keywords
            ):
                return self._call(node)
        return self._python(node)

    def _comparison(self, node: ast.expr, left: Any, op: ast.cmpop, right: Any) -> Any:
        if not isinstance(op, ast.In | ast.NotIn):
            return self._applied(node, OPERATORS[type(op)], left, right)
        found = self._pythons_test(node, self._applied(node, operators.among, left, right), left)
        return found if isinstance(op, ast.In) else self._applied(node, operators.not_, found)

    def _pythons_test(self, node: ast.expr, found: Any, values: Any) -> Any:
        if self._role != "subset":
            return found
        return self._applied(node, operators.unless_missing, found, values)

    def _member(self, node: ast.Attribute) -> tuple[Any, str]:
        match node.value:
            case ast.Attribute(owner, "str" | "dt" as accessor):
                return self._node(owner), f"{accessor}.{node.attr}"
        return self._node(node.value), node.attr

    def _option(self, node: ast.expr) -> Any:
        """An argument that may be R's `T` or `F`, or a built-in as in `astype(int)`."""
        if isinstance(node, ast.Name) and node.id not in self.table.frame.columns:
            if node.id in _SHORT_SWITCHES and node.id not in self._scope.namespace:
                return _SHORT_SWITCHES[node.id]
            if node.id in vars(builtins) and node.id not in self._scope.namespace:
                return vars(builtins)[node.id]
        return self._node(node)

    def _call(self, node: ast.Call) -> Any:
        kwargs = {str(word.arg): self._option(word.value) for word in node.keywords}
        match node.func:
            case ast.Name("C"):
                function = functions.categorical
            case ast.Name(name):
                if (function := function_named(name, self._scope)) is None:
                    raise unknown_function(name, self._role)
            case ast.Attribute():
                owner, path = self._member(node.func)
                if columns_in(owner) or isinstance(owner, pd.Series):
                    return self._method(node, path, owner, *map(self._option, node.args), **kwargs)
                function = operator.attrgetter(path)(owner)
            case _:
                function = self.table.whole(self._node(node.func))
        # The first argument is data, and so are all those of R's functions.
        later = self._node if any(function is it for it in FUNCTIONS.values()) else self._option
        args = [*map(self._node, node.args[:1]), *map(later, node.args[1:])]
        return self._function(node, function, args, kwargs)

    def _method(self, node: ast.Call, path: str, /, *args: Any, **kwargs: Any) -> Any:
        function = functions.METHODS.get(path)
        if len(args) == 2 and not kwargs:
            function = function or ARITHMETIC.get(path) or COMPARISONS.get(path)
        call = self._applied(node, function or Member(path, True), *args, kwargs=kwargs)
        return self._pythons_test(node, call, args[0]) if path == "isin" else call

    def _function(self, node: ast.Call, function: Any, args: list[Any], kwargs: Any) -> Any:
        if function is patsy.builtins.I and len(args) == 1:
            return args[0]
        key = function if isinstance(function, Hashable) else None
        if not kwargs and (ours := functions.EQUIVALENTS.get((key, len(args)))):
            call = self._applied(node, ours, *args)
            return self._pythons_test(node, call, args[0]) if function is np.isin else call
        function = _PATSYS.get(key, function)
        if function in TRANSFORMS.values():
            if not args:
                raise TypeError("its first argument must be a column, without a keyword")
            whole = self.table.whole
            options = {name: whole(it) for name, it in kwargs.items()}
            learnt = function(self.table.scan(args[0]), *map(whole, args[1:]), **options)
            return Call(learnt, (args[0],), origin="learnt")
        if hasattr(function, "__patsy_stateful_transform__"):
            memorize = partial(stateful.memorized, function)
            learnt = self.table.whole(Call(memorize, tuple(args), kwargs, code=ast.unparse(node)))
            return Call(learnt, tuple(args), kwargs, "learnt")
        if function is functions.categorical:
            return Call(function, tuple(args), kwargs, code=ast.unparse(node))
        origin = "ours" if function in FUNCTIONS.values() else "foreign"
        return self._applied(node, function, *args, kwargs=kwargs, origin=origin)

    def _python(self, node: ast.expr) -> Any:
        code, bound = ast.unparse(node), bound_names(node)
        names = {it.id for it in ast.walk(node) if isinstance(it, ast.Name)}
        variables = {}
        for name in names - bound - {"Q"} - set(names_in(code)):
            if (function := function_named(name, self._scope)) is None:
                raise unknown_function(name, self._role)
            variables[name] = function
        variables |= {it: self._option(ast.Name(it)) for it in set(names_in(code)) - bound}
        modules = {
            name: it.__name__ for name, it in variables.items() if isinstance(it, ModuleType)
        }
        variables = {name: it for name, it in variables.items() if name not in modules}
        call = Call(_Python(code, modules), (), variables, code=code)
        # A lambda does not pickle, so it is made when it is needed.
        return call if columns_in(call) or isinstance(node, ast.Lambda) else evaluate(call, {})
