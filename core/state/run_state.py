"""A run's whole state, as the runtime itself works with it."""

from __future__ import annotations

from typing import cast

from ..calls.record import CallRecord
from ..graph.state import State
from ..graph.statuses import RunStatus
from ..journal import events as e
from .definition import Definition
from .parts import Parts
from .read_only import ReadOnlyState
from .state_cache import JournalEnd, TakeOnce


class RunState(Parts):
    """The fold of a run's journal. Code outside interlock is given `public`, which cannot change it."""

    __slots__ = ("tip",)
    parent: RunState | None

    def __init__(self, run_id: str, agent: Definition) -> None:
        super().__init__(run_id, agent)
        self.tip = JournalEnd()

    @property
    def public(self) -> State:
        # Made anew, since keeping it would be a reference cycle, and a finished run is to be freed at once.
        return ReadOnlyState(self)

    @property
    def for_built_ins(self) -> State:
        return self.public

    @property
    def stop(self) -> e.Stopped | None:
        return self.position.stop

    @property
    def status(self) -> RunStatus:
        return cast(RunStatus, stop.status) if (stop := self.position.stop) else "running"

    @property
    def place(self) -> str:
        """The node that the run is at, or stopped at."""
        return stop.node if (stop := self.position.stop) else self.position.node

    @property
    def has_unknown_write(self) -> bool:
        return bool(self.nodes.open_effects) or super().has_unknown_write

    def is_offered(self, record: CallRecord) -> bool:
        """A tool that the model calls must have been offered to it, and every extension must still offer it."""
        if not (shapers := self.agent.shapers):
            return True
        reply, hidden = self.conversation.reply, self.conversation.shape.hidden
        if reply and record.tool in hidden and any(call[0] == record.id for call in reply.calls):
            return False
        return all(each.offers(self.public, record.tool) for each in shapers)

    def effect_id(self, key: str, attempt: int) -> str:
        """The id of one attempt at a node's own write, so that an answer about it never settles the next."""
        return self.key(key) if attempt == 1 else f"{self.key(key)}-{attempt}"

    def handed_on(self) -> TakeOnce[RunState]:
        """The state, for whoever first needs it once its worker has finished with it."""
        return TakeOnce(self, len(self.events), self.tip.chars)

    def let_go(self) -> None:
        """Forget what only one worker's hold could vouch for, as loading the journal afresh would."""
        self.worker.deps, self.parent, self.spending.share = None, None, {}
        self.worker.investigated.clear()
        self.worker.scratch.clear()
        for record in self.calls.unfinished:
            record.derived = record.judgement = None


def inside(state: State) -> RunState:
    """The whole state behind a view. Only interlock's own nodes and guards may use it."""
    return state._run  # type: ignore[attr-defined, no-any-return]
