"""What a command says beside its result: notes for people, and a status for scripts."""

import sys
from enum import IntEnum


class Status(IntEnum):
    """1 is left to Python, so that it always means a bug."""

    OK = 0
    BAD_INPUT = 2
    MISMATCH = 3
    NO_DATA = 4
    SCRIPT_FAILED = 5
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def note(message: str) -> None:
    print(f"zamrobust: {message}", file=sys.stderr)
