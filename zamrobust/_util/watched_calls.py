"""Watches calls of other packages' functions, whether they are imported already or later."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import wraps
from traceback import walk_stack
from types import FrameType, ModuleType
from typing import Any, NamedTuple


class Call(NamedTuple):
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    callers: list[FrameType]
    """The stack, the nearest caller first."""
    result: Any


Watcher = Callable[[Call], None]
"""Told of each call that has returned."""


def is_within(module: str, packages: Sequence[str]) -> bool:
    return f"{module}.".startswith(tuple(f"{package}." for package in packages))


def _functions(module: ModuleType) -> list[tuple[Any, str, Any]]:
    """The module's functions and its own classes' methods, each with its owner and name."""
    classes = filter(inspect.isclass, list(vars(module).values()))
    owners = [module, *(kind for kind in classes if kind.__module__ == module.__name__)]
    members = [(owner, *member) for owner in owners for member in vars(owner).items()]
    return [member for member in members if inspect.isfunction(member[2])]


class _Patches:
    """Also an import hook, so that no package is imported just to be watched."""

    def __init__(self, packages: Sequence[str], choose: Callable[[Any, str], Watcher | None]):
        self._packages, self._choose = packages, choose
        self._originals: dict[Any, Any] = {}

    def imported(self) -> list[ModuleType]:
        modules = sys.modules.copy().items()
        return [module for name, module in modules if module and is_within(name, self._packages)]

    def _watched(self, function: Any, watcher: Watcher) -> Any:
        @wraps(function)
        def watched(*args: Any, **keywords: Any) -> Any:
            result = function(*args, **keywords)
            # After `from package import function`, the user's name outlives the patch.
            if watched in self._originals:
                frames = (frame for frame, _ in walk_stack(inspect.currentframe()))
                callers = [frame for frame in frames if frame.f_globals is not globals()]
                watcher(Call(args, keywords, callers, result))
            return result

        self._originals[watched] = function
        return watched

    def apply(self, module: ModuleType) -> None:
        for owner, name, function in _functions(module):
            if function not in self._originals and (watcher := self._choose(owner, name)):
                setattr(owner, name, self._watched(function, watcher))

    def undo(self) -> None:
        for module in self.imported():
            for owner, name, function in _functions(module):
                if function in self._originals:
                    setattr(owner, name, self._originals[function])
        self._originals.clear()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not is_within(name, self._packages):
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (it.find_spec(name, path, target) for it in others)), None)
        if spec is None or (loader := spec.loader) is None:
            return spec

        def exec_module(module: ModuleType) -> None:
            module.__loader__ = spec.loader = loader
            loader.exec_module(module)
            self.apply(module)

        spec.loader = copy(loader)
        spec.loader.exec_module = exec_module
        return spec


@contextmanager
def watching(
    packages: Sequence[str], choose: Callable[[Any, str], Watcher | None]
) -> Iterator[None]:
    """`choose` takes a class or module and the name of its function, and gives any watcher."""
    patches = _Patches(packages, choose)
    sys.meta_path.insert(0, patches)
    try:
        for module in patches.imported():
            patches.apply(module)
        yield
    finally:
        patches.undo()
        sys.meta_path.remove(patches)
