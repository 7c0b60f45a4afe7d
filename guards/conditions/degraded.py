"""A run in which something has gone wrong."""

from dataclasses import dataclass

from ...core.journal import events as e
from ...core.policy.case import Case, History
from ...core.policy.condition import Condition
from ...core.tasks.requests import Task


class _Troubles:
    """A view of the calls that went badly, and of the sub-agents whose runs have not yet been looked into."""

    def __init__(self) -> None:
        self.calls: dict[str, str] = {}
        self.children: dict[str, str] = {}  # the tool of each call

    def apply(self, event: e.Event, state: History) -> None:
        if not isinstance(event, e.CallFinished | e.AttemptLost | e.AttemptRefused):
            return
        record = state.past_call(event.call)
        assert record
        if isinstance(event, e.AttemptLost):
            self.calls[record.id] = f"{record.tool} lost an answer"
        elif isinstance(event, e.AttemptRefused) or event.outcome == "error":
            self.calls[record.id] = f"{record.tool} failed"
        elif event.retries:
            self.calls[record.id] = f"{record.tool} needed {event.retries + 1} attempts"
        elif record.sub_agent_run:
            self.children[record.id] = record.tool


@dataclass(frozen=True)
class Degraded(Condition):
    """Holds once a tool has failed, needed a retry or lost an answer.

    That may be in this run, in one that it works for, or in a sub-agent that has reported to either. An invalid
    or denied call never ran, and does not count. Nor do a write's own attempts count against it.
    """

    def finding(self, case: Case) -> Task[str | None]:
        runs = case.histories
        for run in runs:
            if trouble := (yield from _trouble(run, case.call.id if run is runs[-1] else None)):
                return f"{trouble} earlier in this run"
        return None

    def __str__(self) -> str:
        return "a tool has failed or needed a retry in this run"


def _trouble(state: History, own: str | None = None) -> Task[str | None]:
    troubles = state.view(_Troubles)
    for call, tool in list(troubles.children.items()):
        if found := (yield from _trouble((yield from state.of_sub_agent(call)))):
            troubles.calls[call] = f"{found} under {tool}"
        troubles.children.pop(call, None)
    return next((trouble for call, trouble in troubles.calls.items() if call != own), None)
