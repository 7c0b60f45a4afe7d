"""The request for the model's next turn."""

from collections.abc import Sequence

from ..calls.record import CallRecord
from ..conversation.model import Prompt
from ..conversation.transcript import Transcript, estimate
from ..data.plain import dumps
from ..journal.events import TurnShaped
from ..policy.tool import ToolSpec
from ..state.run_state import RunState


def prefix_tokens(system: Sequence[str], tools: Sequence[ToolSpec]) -> int:
    return sum(map(estimate, system)) + sum(estimate(dumps(vars(spec))) for spec in tools)


def prefix(state: RunState) -> tuple[tuple[str, ...], tuple[ToolSpec, ...], int]:
    """What each request starts with: the rules, the tools, and their size."""
    shape, known = state.conversation.shape, state.worker.cache.get(prefix)
    if known is None or known[0] is not shape:
        agent, context = state.agent, state.started.context
        tools = agent.offered(state.started.scopes, shape.hidden)
        if id(tools) not in agent.cache:
            agent.cache[id(tools)] = prefix_tokens([agent.system], tools)
        system = (agent.system, context) if context else (agent.system,)
        known = state.worker.cache[prefix] = shape, (system, tools, agent.cache[id(tools)] + estimate(context or ""))
    return known[1]


def request_tokens(state: RunState) -> int:
    """The size of the next request."""
    return state.view(Transcript).request_tokens(prefix(state)[2])


def prompt(state: RunState) -> Prompt:
    (system, tools, size), transcript = prefix(state), state.view(Transcript)
    turn = state.conversation.replies + state.conversation.consultations.get("", 0)
    return Prompt(system, tools, tuple(transcript.messages), turn, transcript.request_tokens(size))


def shape_turn(state: RunState) -> TurnShaped | None:
    """The event to journal, if the extensions now hide other tools or give other instructions."""
    public, shapers, was = state.public, state.agent.shapers, state.conversation.shape
    hidden = [name for name in state.agent.tools if not all(each.shows(public, name) for each in shapers)]
    instructions = "\n\n".join(filter(None, (each.instructions(public) for each in shapers)))
    return None if (hidden, instructions) == (list(was.hidden), was.instructions) else TurnShaped(hidden, instructions)


def speaker(state: RunState) -> CallRecord | None:
    """The call of the sub-agent that has the conversation, if one has."""
    for extension in state.agent.speakers:
        if (call := extension.speaker(state.public)) and state.is_offered(state.calls.records[call.id]):
            return state.calls.records[call.id]
    return None


def answer_of(state: RunState) -> str:
    """The latest answer to the user: the model's, or that of the sub-agent that has the conversation."""
    if (call := speaker(state)) and call.result and call.succeeded:
        return str(call.result.value)
    return state.conversation.reply.text if state.conversation.reply else ""
