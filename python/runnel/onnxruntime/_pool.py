"""Lets any number of threads run one model at the same time."""

from collections.abc import Mapping
from typing import Any

from .._model import Model
from .._session import Session


class SessionPool:
    """Lends each caller a session of its own. They share the model's packed weights.

    Only the first has worker threads: callers that overlap bring their own cores.
    """

    def __init__(self, model: Model, device: str, options: Mapping[str, Any]) -> None:
        self.first = Session(model, device, **options)
        self._spare_options = {**options, "threads": 1}
        self._device = device
        self._idle_first: list[Session] = [self.first]
        self._idle_spares: list[Session] = []

    def take(self) -> Session:
        for idle in (self._idle_first, self._idle_spares):
            try:
                return idle.pop()  # atomic, unlike a test before it
            except IndexError:
                pass
        return Session(self.first.model, self._device, **self._spare_options)

    def give_back(self, session: Session) -> None:
        (self._idle_first if session is self.first else self._idle_spares).append(session)
