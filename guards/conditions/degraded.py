"""A run in which something has gone wrong."""

from dataclasses import dataclass

from ...core.journal import events as e
from ...core.policy.condition import Condition
from ...core.policy.tool import Call
from ...core.runtime.writer import load
from ...core.state.run_state import State
from ...core.tasks.requests import Task
from .provenance.given import lineage


class _Troubles:
    """A view of the calls that went badly, and of the sub-agents whose runs have not yet been looked into."""

    def __init__(self) -> None:
        self.calls: dict[str, str] = {}
        self.children: dict[str, tuple[str, str]] = {}  # by call: the tool and the run

    def apply(self, event: e.Event, state: State) -> None:
        if not isinstance(event, e.CallFinished | e.AttemptLost | e.AttemptRefused):
            return
        record = state.records[event.call]
        if isinstance(event, e.AttemptLost):
            self.calls[record.id] = f"{record.tool} lost an answer"
        elif isinstance(event, e.AttemptRefused) or event.outcome == "error":
            self.calls[record.id] = f"{record.tool} failed"
        elif event.retries:
            self.calls[record.id] = f"{record.tool} needed {event.retries + 1} attempts"
        elif record.child:
            self.children[record.id] = record.tool, record.child.run


@dataclass(frozen=True)
class Degraded(Condition):
    """Holds once a tool has failed, needed a retry or lost an answer.

    That may be in this run, in one that it works for, or in a sub-agent that has reported to either. An invalid
    or denied call never ran, and does not count. Nor do a write's own attempts count against it.
    """

    def finding(self, state: State, call: Call) -> Task[str | None]:
        for run in lineage(state):
            if trouble := (yield from _trouble(run, call.id if run is state else None)):
                return f"{trouble} earlier in this run"
        return None

    def __str__(self) -> str:
        return "a tool has failed or needed a retry in this run"


def _trouble(state: State, own: str | None = None) -> Task[str | None]:
    troubles = state.view(_Troubles)
    for call, (tool, run_id) in list(troubles.children.items()):
        if found := (yield from _trouble((yield from load(state.agent.child(tool), run_id)))):
            troubles.calls[call] = f"{found} under {tool}"
        troubles.children.pop(call, None)
    return next((trouble for call, trouble in troubles.calls.items() if call != own), None)
