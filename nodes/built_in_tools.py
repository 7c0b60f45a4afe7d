"""The tools that every agent is offered."""

from ..core.conversation.transcript import clip, result_cap
from ..core.errors import Terminal
from ..core.graph.extension import Extension
from ..core.graph.state import State
from ..core.policy.built_in import built_in
from ..core.state.run_state import inside


def _read_result(state: State, call_id: str, offset: int) -> object:
    run = inside(state)
    record = run.calls.records.get(call_id)
    if record is None or record.result is None:
        raise Terminal(f"No call with the id {call_id[:80]!r} has a result.", code="not_found")
    assert run.position.defined
    text, room = record.text, max(result_cap(run.position.defined, len(run.calls.turn) or 1) - 40, 1)
    if not 0 <= offset <= len(text):
        raise Terminal(f"offset must be between 0 and {len(text)}.", code="out_of_range")
    page = clip(text[offset : offset + room * 4], room)
    end = offset + len(page)
    attached = [each for each in record.shown_attachments if each.id in page]
    page += f"\n[{len(text) - end} more characters from offset={end}.]" if end < len(text) else ""
    return [page, *attached] if attached else page


ask_user = built_in(
    "ask_user",
    "Ask the user something that only they can tell you, and wait for their answer.",
    lambda state, question: "The question was put to the user. Their answer follows.",
    question={"type": "string"},
)

read_result = built_in(
    "read_result",
    "Read more of an earlier call's result that was cut or dropped.",
    _read_result,
    call_id={"type": "string"},
    offset={"type": "integer", "default": 0, "description": "The character to start from."},
)


class AskingTheUser(Extension):
    tools = (ask_user,)


class ReadingResults(Extension):
    tools = (read_result,)
