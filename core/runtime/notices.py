"""What the application must be told of a run, kept in the store until it has been.

A notice is a letter in one mailbox that an agent's runs share. It is posted before the stop that it tells of, so no
crash can lose it. Its worker keeps a lock on it meanwhile, so that no other takes it for lost.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..data.plain import digest, dumps
from ..principal import new_id
from ..runs.waits import waits_of
from ..state.definition import Definition
from ..state.run_state import RunState
from ..storage import Hold, Letter
from ..tasks.requests import Stored, Task


class Standing(NamedTuple):
    """How a run stands, as far as `on_wait` and `on_stop` care."""

    people: frozenset[str] = frozenset()  # a key for each wait for a person, which changes if another is asked
    stop: object = None  # equal for two stops if the second has nothing new to tell


def standing_of(state: RunState) -> Standing:
    agent, stop = state.agent, state.stop
    if not (stop and (agent.on_wait or agent.on_stop)) or state.started.parent:
        return Standing()
    waits = waits_of(state)
    lasting = [each.id for each in waits if not each.id.startswith("stop-")]
    told = stop.status, stop.reason, stop.output, state.conversation.replies, lasting
    return Standing(frozenset(digest(each.id, each.scope)[:16] for each in waits if each.needs_person), told)


@dataclass
class Notice:
    hook: Literal["on_wait", "on_stop"]
    run: str
    started: str  # the run's nonce, which a later run of the same id does not share
    stop: int  # which of the run's stops it tells of
    waits: Sequence[str] = ()  # for `on_wait`, the keys of those that are new
    attempts: int = 0
    id: str = field(default_factory=new_id)
    lock: Hold | None = None  # it is None if the store has no mailbox, and the notice is then tried only once

    @classmethod
    def of(cls, letter: Letter) -> Notice:
        return cls(**json.loads(letter.text), id=letter.id)

    def letter(self, due: float) -> Letter:
        return Letter(self.id, dumps({name: it for name, it in vars(self).items() if name not in ("id", "lock")}), due)

    @property
    def lock_name(self) -> str:
        return f"notice {self.id}"


def mailbox_of(agent: Definition) -> str:
    return f"notices {digest(agent.name)[:24]}"


class Outbox:
    """The notices that one worker owes for one run."""

    def __init__(self, state: RunState) -> None:
        self.notices: list[Notice] = []
        self.user_waits = False  # the run's user is waiting for the result, so `on_stop` is not needed
        self._told = standing_of(state)

    def post(self, state: RunState) -> Task[None]:
        """Post a notice of whatever is new in a stop that is about to be stored."""
        agent, store, now = state.agent, state.agent.checkpointer, standing_of(state)
        if now.stop is None:
            return
        which = state.id, state.origin.nonce, state.position.stops
        due = []
        if agent.on_wait and (new := now.people - self._told.people):
            due.append(Notice("on_wait", *which, sorted(new)))
        if agent.on_stop and now.stop != self._told.stop and not self.user_waits:
            due.append(Notice("on_stop", *which))
        for notice in due if hasattr(store, "post") else ():
            notice.lock = yield Stored(store.acquire, (notice.lock_name,))
            self.notices.append(notice)
            yield Stored(store.post, (mailbox_of(agent), notice.letter(agent.clock.now())))
        self.notices += [each for each in due if each.lock is None]
        self._told = now

    def abandon(self, agent: Definition) -> Task[None]:
        """Leave the notices for `recover`."""
        while self.notices:
            if lock := self.notices.pop().lock:
                yield Stored(agent.checkpointer.release, (lock,))
