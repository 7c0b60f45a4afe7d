"""Matching LangGraph's `messages` with the journal: which the run has not heard, and which the list lacks.

Whether a user's message is new is decided once, when it arrives, by `arrivals`. A new one is journaled under a key
made of its id and its content, so no replay can add it again. A graph that is used alone saves the message before
the run hears it, so the decision is saved too, as a mark in the message's `response_metadata`. The mark of a new
message is the tag of the run that it is for, which keeps it from a later run of the same id.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages

from ...core.attachment import Attachment
from ...core.data.plain import MAX_RESULT_CHARS, digest
from ...core.errors import DefinitionError
from ...core.graph.statuses import MID_TURN_PAUSES, PAUSES
from ...core.journal.events import ChildReported, ModelReplied, Said, Stopped, UserSpoke
from ...core.state.run_state import RunState

_MARK, _REPEAT = "interlock", "repeat"
_UNNAMED = "unnamed-"  # starts the id that we give to a message which came without one
_KEYED = "langgraph:"  # starts the journal's id of a message: then come its run's tag and its key

Messages = Sequence[BaseMessage]


@dataclass(frozen=True)
class UserMessage:
    position: int  # in the list
    id: str
    text: str
    attachments: Sequence[Attachment]
    content: str  # a digest of the text and the attachments
    mark: str | None

    @property
    def key(self) -> str:
        return digest(self.id, self.content)

    def journal_id(self, tag: str) -> str:
        return f"{_KEYED}{tag}:{self.key}"


class _Heard(NamedTuple):
    """A user's message in the journal."""

    place: int
    id: str | None
    content: str

    @property
    def key(self) -> str | None:
        return self.id.rpartition(":")[2] if self.id and self.id.startswith(_KEYED) else None

    @property
    def answers_a_wait(self) -> bool:
        """Whether it came as a resume value or a confirmation, and so was never in a list of messages."""
        return (self.id or "").startswith("answer-")


class Arrivals(NamedTuple):
    new: list[UserMessage]
    is_resent: bool  # the latest message only repeats the one that the run is still working on


def _prefix(state: RunState) -> str:
    return f"interlock-{digest(state.id)[:12]}-"


def _id(state: RunState, place: int) -> str:
    """The nonce tells this run's messages from those of a deleted run that had its id."""
    return f"{_prefix(state)}{digest(state.origin.nonce)[:8]}-{place}"


def latest_id(state: RunState) -> str:
    """The id of the message with which the run stopped."""
    return _id(state, next(at for at in reversed(range(len(state.events))) if state.events[at] is state.stop))


def run_tag(state: RunState) -> str:
    """What tells a run from others of its id. Its first message is marked before it has a nonce, and brings a tag."""
    first = next(event.id or "" for event in state.events if isinstance(event, UserSpoke))
    return first.split(":")[1] if first.startswith(_KEYED) else digest(state.origin.nonce)


def latest_tag(messages: Messages) -> str | None:
    marks = (each.response_metadata.get(_MARK) for each in reversed(messages))
    return next((each for each in marks if each not in (None, _REPEAT)), None)


def _digest(text: str, attachments: Sequence[Any]) -> str:
    """The same before and after a saver, which replaces lone surrogates."""
    return digest(text.encode(errors="replace").decode(), [each["data"] for each in attachments])


def _read(position: int, message: BaseMessage) -> UserMessage:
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
    content = _digest(text, [*map(asdict, attachments)])
    return UserMessage(position, message.id or "", text, attachments, content, message.response_metadata.get(_MARK))


def _from_user(messages: Messages, start: int, stop: int | None = None) -> list[UserMessage]:
    """The user's usable messages in a part of the list."""
    found = []
    for position, message in enumerate(messages[start:stop], start):
        if isinstance(message, HumanMessage):
            with suppress(DefinitionError):
                found.append(_read(position, message))
    return found


def check_usable(state: RunState, messages: Messages, latest_only: bool) -> None:
    """Raise for a user's message that no run can take. One that the user has moved on from must not block a thread."""
    since = [each for each in messages[_our_last(state, messages)[0] + 1 :] if isinstance(each, HumanMessage)]
    for message in since[-1:] if latest_only else since:
        _read(0, message)


def _our_last(state: RunState, messages: Messages) -> tuple[int, int]:
    """The position of our last message in the list, and its place in the journal. Each is -1 if there is none."""
    prefix = _prefix(state)
    position = next((at for at in reversed(range(len(messages))) if (messages[at].id or "").startswith(prefix)), -1)
    last = (messages[position].id or "") if position >= 0 else ""
    number = last.rpartition("-")[2]
    return position, int(number) if state.events and number.isdecimal() and last == _id(state, int(number)) else -1


def _heard(state: RunState) -> list[_Heard]:
    spoken = ((at, event) for at, event in enumerate(state.events) if isinstance(event, UserSpoke))
    return [_Heard(at, event.id, _digest(event.text, event.attachments)) for at, event in spoken]


def _answers(state: RunState) -> dict[int, Stopped]:
    """The stops that have something to tell the user, by their places in the journal."""
    if state.agent.procedures:
        return dict(_answers_of_a_flow(state))
    stops = ((at, event) for at, event in enumerate(state.events) if isinstance(event, Stopped))
    return {at: stop for at, stop in stops if stop.status not in MID_TURN_PAUSES}


def _answers_of_a_flow(state: RunState) -> Iterator[tuple[int, Stopped]]:
    """A flow speaks at any pause. If it pauses again with nothing new, its stop only repeats the last words."""
    last_words, has_spoken = None, False
    waits_below: set[str] = set()
    for at, event in enumerate(state.events):
        if isinstance(event, Said | ModelReplied | UserSpoke):
            has_spoken = True
        elif isinstance(event, ChildReported):  # a sub-agent's new wait may have the same words as its last
            new = {each["id"] for each in event.waits} - waits_below
            has_spoken, waits_below = has_spoken or bool(new), waits_below | new
        elif isinstance(event, Stopped):
            if event.status not in PAUSES or (event.output and (has_spoken or event.output != last_words)):
                yield at, event
            last_words, has_spoken = event.output, False


def _text(stop: Stopped) -> str:
    return str(stop.output or stop.detail)


def _take(heard: list[_Heard], message: UserMessage) -> _Heard | None:
    """Remove and return the first of `heard` that has the message's content."""
    found = next((each for each in heard if each.content == message.content), None)
    if found:
        heard.remove(found)
    return found


def with_ids(given: Any, delivery_id: str) -> list[BaseMessage]:
    """The messages of an input, with an id for each of the user's."""
    messages = convert_to_messages(given if isinstance(given, list) else [given])
    return [
        each.model_copy(update={"id": f"{_UNNAMED}{delivery_id}-{at}"})
        if isinstance(each, HumanMessage) and not each.id
        else each
        for at, each in enumerate(messages)
    ]


def arrivals(state: RunState, messages: Messages, *, from_parent: bool, has_history: bool, is_replay: bool) -> Arrivals:
    """Decide which of the user's messages in an input are new.

    `has_history` says that the list may start with earlier turns, though it holds no message of ours. A parent
    graph makes new ids when it replays a node, so its ids prove only that a message is old.
    """
    heard = _heard(state)
    keys, contents = {each.key for each in heard}, {each.content for each in heard}
    ours, place = _our_last(state, messages)
    said = _from_user(messages, ours + 1)
    # A client that keeps the transcript itself may send our answers back without their ids.
    answers = {_text(event) for event in state.events if isinstance(event, Stopped)}
    quoted = (at for at, each in enumerate(messages) if isinstance(each, AIMessage) and each.text in answers)
    last_quoted = max(quoted, default=-1)
    # What the list may repeat. A reply that came by another way than a list is not in it.
    listed = [it for it in heard if it is heard[0] or (it.id and not it.answers_a_wait)]
    unmatched = [each for each in listed if each.place > place]
    last_answer = max((at for at, stop in _answers(state).items() if not stop.resumable), default=-1)
    unanswered = [each for each in heard if each.place > last_answer]

    new: list[UserMessage] = []
    if from_parent and place >= 0:  # the parent took these in while our node was paused, so they precede its answer
        before = _from_user(messages, _our_last(state, messages[:ours])[0] + 1, ours)
        new += [each for each in before if each.content not in contents]
    is_resent, previous = False, None
    for each in said:
        is_latest, is_unnamed = each is said[-1], each.id.startswith(_UNNAMED)
        is_old = each.mark == _REPEAT or each.key in keys
        if each.key in keys:
            unmatched = [it for it in unmatched if it.key != each.key]
        elif not is_old and (is_unnamed or from_parent):
            if each.position < last_quoted and each.content in contents:
                is_old = True
                _take(unmatched, each)
            elif place >= 0 or is_replay:
                is_old = bool(_take(unmatched, each))
            elif has_history and not is_latest:
                is_old = bool(_take(unmatched if is_unnamed else [it for it in unmatched if not it.key], each))
            if not is_old and not new:
                is_resent = is_old = bool(_take(unanswered, each))
            if not is_old and not is_latest and from_parent:  # it was resent in an earlier input
                is_old = each.content == previous
        previous = each.content if is_old else None
        new += [] if is_old else [each]
    return Arrivals(new, is_resent and not new)


def marked(messages: Messages, new: Sequence[UserMessage], tag: str) -> list[BaseMessage]:
    """Copies of the messages, in which each of the user's says whether the run must hear it."""
    positions = {each.position for each in new}

    def mark(position: int, message: BaseMessage) -> BaseMessage:
        mark = tag if position in positions else message.response_metadata.get(_MARK, _REPEAT)
        return message.model_copy(update={"response_metadata": {**message.response_metadata, _MARK: mark}})

    return [mark(at, each) if isinstance(each, HumanMessage) else each for at, each in enumerate(messages)]


def unheard(state: RunState, messages: Messages, tag: str | None, unmarked: bool) -> list[UserMessage]:
    """The saved messages that are marked for this run and not in its journal.

    With `unmarked`, also those that were saved with no mark, unless the journal has their words.
    """
    ours, place = _our_last(state, messages)
    heard = _heard(state)
    keys, unmatched = {each.key for each in heard}, [each for each in heard if each.place > place]
    found, previous = [], None
    for each in _from_user(messages, ours + 1):
        if each.mark is None:
            is_new = unmarked and not _take(unmatched, each) and each.content != previous
        else:
            is_new = each.mark == tag
        found += [each] if is_new and each.key not in keys else []
        previous = each.content
    return found


def unshown(state: RunState, messages: Messages) -> list[BaseMessage]:
    """What the user and the agent have said to each other since. Calls and their results stay in the journal."""
    ours, place = _our_last(state, messages)
    heard = [each for each in reversed(_heard(state)) if each.place > place]
    said = _from_user(messages, _our_last(state, messages[: max(ours, 0)])[0] + 1)
    keys = {each.key for each in said}
    shown = [each for each in heard if each.key in keys]
    keys = {each.key or "" for each in shown}
    heard = [each for each in heard if each.key not in keys and not each.answers_a_wait]
    listed = {each.content for each in shown}
    for each in said:
        is_echo = each.mark == _REPEAT and each.content in listed
        if each.position > ours and each.key not in keys and not is_echo and (match := _take(heard, each)):
            shown.append(match)
    places, answers = {each.place for each in shown}, _answers(state)
    start = min(places, default=place) + 1
    missed = []  # what a flow said, as when a timer fired, before the user wrote again
    if place >= 0 and state.agent.procedures:
        quoted = {each.text for each in messages[ours + 1 :] if isinstance(each, AIMessage)}
        missed = [at for at, stop in answers.items() if place < at < start and _text(stop) not in quoted]
    found: list[BaseMessage] = []
    for at in [*missed, *range(start, len(state.events))]:
        event = state.events[at]
        if isinstance(event, UserSpoke) and at not in places:
            found.append(HumanMessage(event.text, id=_id(state, at)))
        elif isinstance(event, Stopped) and at in answers:
            ending = {"status": event.status, "reason": event.reason}
            found.append(AIMessage(_text(event), id=_id(state, at), response_metadata=ending))
    return found
