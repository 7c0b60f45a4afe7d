"""Group commit: requests that arrive while one is on its way go together in the next."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from . import _forks

Request = TypeVar("Request")
Answer = TypeVar("Answer")


@dataclass
class _Slot(Generic[Request, Answer]):
    request: Request
    answer: Answer | None = None
    done: bool = False


class Batcher(Generic[Request, Answer]):
    """Groups requests with no thread or delay of its own: one of the waiting callers sends for all of them."""

    def __init__(self) -> None:
        self._forked()
        _forks.watch(self)

    def _forked(self) -> None:
        self._turn = threading.Condition()
        self._sending = False
        self._waiting: list[_Slot[Request, Answer]] = []

    def submit(self, requests: list[Request], send: Callable[[list[Request]], list[Answer]]) -> list[Answer | None]:
        """Each request's answer, or None if `send` gave none: then it may or may not have been carried out."""
        mine: list[_Slot[Request, Answer]] = [_Slot(request) for request in requests]
        with self._turn:
            self._waiting += mine
            self._turn.wait_for(lambda: mine[0].done or not self._sending)
            if mine[0].done:
                return [slot.answer for slot in mine]
            batch, self._waiting, self._sending = self._waiting, [], True
        try:
            for slot, answer in zip(batch, send([slot.request for slot in batch]), strict=False):
                slot.answer = answer
        finally:
            with self._turn:
                for slot in batch:
                    slot.done = True
                self._sending = False
                self._turn.notify_all()
        return [slot.answer for slot in mine]
