"""A factor of a formula, as it was written: what stands between the colons of a term."""

from dataclasses import dataclass

import patsy


@dataclass(init=False, unsafe_hash=True)
class Factor:
    """Two factors are the same if their Python is. `name` is the user's text, if that differs."""

    code: str

    def __init__(self, code: str, name: str | None = None) -> None:
        # patsy evens out the spaces, and puts one before a leading ~.
        self.code = code if code.isidentifier() else patsy.EvalFactor(code).code.strip()
        self._name = name or self.code

    def name(self) -> str:
        return self._name
