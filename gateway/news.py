"""What a flow has said and done that the caller of a gateway has yet to hear."""

from collections import deque
from dataclasses import replace

from ..core.data.plain import shorten
from ..core.journal import events as e
from ..core.state.run_state import RunState
from .answer import CallAnswer, approvals_for

_KEPT = 50
_RESULT_CHARS = 4000


class News:
    """A fold of what came after the answer to the last call but one, since the latest call's answer tells of it."""

    def __init__(self) -> None:
        self.items: deque[e.Said | e.Noted] = deque(maxlen=_KEPT)
        self._told: list[e.Said | e.Noted] | None = []  # None until the latest call is answered

    def apply(self, event: e.Event, state: RunState) -> None:
        if isinstance(event, e.Said | e.Noted) and event.text:
            self.items.append(event)
        elif type(event) is e.CallFinished and (record := state.calls.records[event.call]).is_step:
            result = shorten(record.text, _RESULT_CHARS)
            self.items.append(
                e.Noted(f"The procedure called {record.tool} itself ({event.outcome}). It gave: {result}")
            )
        elif type(event) is e.Stopped and self._told is None:
            self._told = list(self.items)
        elif type(event) is e.ModelReplied:
            told, self._told = {*map(id, self._told or ())}, None
            self.items = deque((each for each in self.items if id(each) not in told), _KEPT)


def with_news(answer: CallAnswer, state: RunState) -> CallAnswer:
    """The answer with where the run's flow now stands, if it has one."""
    if (procedure := state.agent.procedure) is None:
        return answer
    items = state.view(News).items
    steps = [each for record in state.calls.unfinished if record.is_step for each in approvals_for(state, record)]
    notes = [each.text for each in items if isinstance(each, e.Noted)]
    return replace(
        answer,
        approvals=[*answer.approvals, *steps],
        stage=procedure.stage(state.public),
        instructions=procedure.instructions(state.public),
        said="\n\n".join(each.text for each in items if isinstance(each, e.Said)) or None,
        notes=[*notes, f"The procedure waits for a person to approve {steps[0].tool}."] if steps else notes,
    )
