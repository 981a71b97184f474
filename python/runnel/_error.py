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


class Error(Exception):
    """A failure. The message names its cause, and `status` its kind."""

    __module__ = "runnel"

    def __init__(self, message: str, status: int = Status.ARGUMENT) -> None:
        super().__init__(message)
        self.status = Status(status)
