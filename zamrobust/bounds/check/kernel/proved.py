"""What a checker answers."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Proved:
    """No deletion of `count` units or fewer breaks the `claim`. Only checkers make these."""

    claim: object
    count: int


class UnprovableError(Exception):
    """An assumption of a proof fails, or the certificate is not one. Nothing is proved."""


def require(condition: object) -> None:
    """State an assumption. Write it so that NaN fails: `x >= 0`, and never `not x < 0`."""
    if not condition:
        raise UnprovableError
