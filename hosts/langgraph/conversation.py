"""Matching LangGraph's `messages` with the journal: which the run has not heard, and which the list lacks.

LangGraph's ids cannot tell a replay from a new message, since a node that runs again mints new ones. So a user's
message is known by its content and by the message of ours that it follows, whose id does come from the journal.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from ...core.attachment import Attachment
from ...core.data.plain import MAX_RESULT_CHARS, digest
from ...core.errors import DefinitionError
from ...core.journal.events import Stopped, UserSpoke
from ...core.state.run_state import RunState

_SILENT = ("paused_for_approval", "needs_reconciliation")


@dataclass(frozen=True)
class Said:
    id: str
    text: str
    attachments: Sequence[Attachment]
    echo: bool  # it is the same as the message just before it


def _prefix(state: RunState) -> str:
    return f"interlock-{digest(state.id)[:12]}-"


def _id(state: RunState, place: int) -> str:
    """The nonce tells this run's messages from those of a deleted run that had its id."""
    return f"{_prefix(state)}{digest(state.origin.nonce)[:8]}-{place}"


def latest_id(state: RunState) -> str:
    """The id of the message with which the run stopped."""
    return _id(state, next(at for at in reversed(range(len(state.events))) if state.events[at] is state.stop))


def _digest(text: str, attachments: Sequence[Mapping[str, str]]) -> str:
    """The same before and after a saver, which replaces lone surrogates."""
    return digest(text.encode(errors="replace").decode(), [each["data"] for each in attachments])


def _content(message: HumanMessage) -> tuple[str, list[Attachment]]:
    texts, attachments = [], []
    block: Any
    for block in message.content_blocks:
        if block["type"] == "text":
            texts.append(block["text"])
        elif block.get("base64") and block.get("mime_type"):
            name = block.get("extras", {}).get("filename", "")
            attachments.append(Attachment(block["mime_type"], block["base64"], name))
        else:
            raise DefinitionError(
                f"A message can hold text, and images or files as base64, but not this {block['type']} block."
            )
    text = "\n".join(texts)
    if not (text.strip() or attachments) or len(text) > MAX_RESULT_CHARS:
        raise DefinitionError(f"A message must be some text, of at most {MAX_RESULT_CHARS:,} characters.")
    return text, attachments


def _since_ours(state: RunState, messages: Sequence[AnyMessage]) -> tuple[int, list[Said], DefinitionError | None]:
    """The place in the journal of our last message, what the user has said since, and any fault in their latest."""
    prefix = _prefix(state)
    ours = next((at for at in reversed(range(len(messages))) if (messages[at].id or "").startswith(prefix)), -1)
    last = (messages[ours].id or "") if ours >= 0 else ""
    number = last.rpartition("-")[2]
    place = int(number) if number.isdecimal() and last == _id(state, int(number)) else -1
    said: list[Said] = []
    seen: Counter[str] = Counter()
    previous = fault = None
    for message in messages[ours + 1 :]:
        if isinstance(message, HumanMessage):
            try:
                (text, attachments), fault = _content(message), None
            except DefinitionError as error:
                fault = error  # once the user has moved on from it, it must not block the thread
                continue
            content = _digest(text, [*map(asdict, attachments)])
            said.append(Said(digest(place, content, seen[content]), text, attachments, content == previous))
            seen[content] += 1
            previous = content
    return place, said, fault


def _heard(state: RunState) -> dict[str | None, int]:
    """The place in the journal of each message of the user's, by id. The one that started the run has none."""
    spoken = [(at, event) for at, event in enumerate(state.events) if isinstance(event, UserSpoke)]
    heard = {event.id: at for at, event in spoken}
    for at, first in spoken[:1]:
        heard[digest(-1, _digest(first.text, first.attachments), 0)] = at
    return heard


def unheard(state: RunState, messages: Sequence[AnyMessage]) -> Iterator[Said]:
    """An echo is the same input sent again, as after a crash, unless the agent has asked something in between."""
    _, said, fault = _since_ours(state, messages)
    if fault:
        raise fault
    heard = _heard(state)
    for each in said:
        if each.id not in heard and (not each.echo or state.status == "needs_user_input"):
            yield each


def unshown(state: RunState, messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """What the user and the agent have said to each other since. Calls and their results stay in the journal."""
    place, said, _ = _since_ours(state, messages)
    heard = _heard(state)
    shown = {heard[each.id] for each in said if each.id in heard}
    found: list[AnyMessage] = []
    for at in range(min(shown, default=place) + 1, len(state.events)):
        event = state.events[at]
        if isinstance(event, UserSpoke) and at not in shown:
            found.append(HumanMessage(event.text, id=_id(state, at)))
        elif isinstance(event, Stopped) and event.status not in _SILENT:
            ending = {"status": event.status, "reason": event.reason}
            found.append(AIMessage(str(event.output or event.detail), id=_id(state, at), response_metadata=ending))
    return found
