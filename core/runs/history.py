"""Looking back at an earlier turn of a run."""

from ..conversation.model import Prompt
from ..conversation.transcript import Transcript
from ..errors import CommandRefused
from ..journal import events as e
from ..policy.tool import ToolSpec
from ..principal import Principal
from ..state.definition import Definition
from ..state.fold import fold
from ..state.loading import load, stored_definition
from ..state.run_state import RunState
from ..tasks.requests import Task
from .access import check_sees


def before_turn(state: RunState, turn: int) -> list[e.Event]:
    """The events up to the model's reply number `turn`, counted from 1."""
    replies = [place for place, event in enumerate(state.events) if isinstance(event, e.ModelReplied)]
    if type(turn) is not int or not 1 <= turn <= len(replies):
        raise CommandRefused(f"Run {state.id} has {len(replies)} turns, counted from 1, so it has no turn {turn}.")
    return state.events[: replies[turn - 1]]


def prompt_at(agent: Definition, run_id: str, turn: int, by: Principal | None) -> Task[Prompt]:
    """Rebuild a request from the journal and the stored definition, so that later changes do not show."""
    whole = yield from load(agent, run_id)
    check_sees(whole, by)
    state = fold(RunState(run_id, agent), before_turn(whole, turn))
    assert state.position.defined
    described = yield from stored_definition(state, state.position.defined.definition)
    offered = [tool for tool in described["tools"] if tool.pop("scope") in (None, *state.started.scopes)]
    offered = [tool for tool in offered if tool["name"] not in state.conversation.shape.hidden]
    system = tuple(filter(None, [described["system"], state.started.context]))
    return Prompt(system, tuple(ToolSpec(**tool) for tool in offered), state.view(Transcript).messages, turn - 1)
