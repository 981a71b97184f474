"""The package's exception."""

import enum


class Status(enum.IntEnum):
    """The kinds of failure, numbered as in runnel.h."""

    ARGUMENT = 1
    FILE = 2
    MODEL = 3
    UNSUPPORTED = 4
    MEMORY = 5
    DEVICE = 6
    CANCELLED = 7


class Error(Exception):
    """A failure. The message names its cause, and `status` its kind."""

    __module__ = "runnel"

    def __init__(self, message: str, status: int = Status.ARGUMENT) -> None:
        # It may quote a model's names, and a traceback would hand those to a terminal.
        super().__init__(
            "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message)
        )
        self.status = Status(status)
