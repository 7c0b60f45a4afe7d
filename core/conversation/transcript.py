"""The conversation as the model sees it: a view of the journal that only ever grows, until it is compacted."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..attachment import Attachment
from ..calls.record import CallRecord
from ..calls.state import CallState
from ..data.plain import dumps, shorten
from ..journal import events as e
from .model import Message, Proposal

_BYTES_PER_TOKEN = 3  # on the cautious side for prose, and about right for JSON and for CJK
_MESSAGE_TOKENS = 8
_PAGE_TOKENS = 1600  # for an image, or a page of a PDF
_WRITES_RECALLED = 20


def estimate(text: str) -> int:
    """How many tokens some text takes, with no tokenizer."""
    size = len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
    return size // _BYTES_PER_TOKEN


def clip(text: str, tokens: int) -> str:
    """The longest start of `text` that fits in about so many tokens."""
    kept = text[: tokens * _BYTES_PER_TOKEN]
    while (size := estimate(kept)) > tokens:
        kept = kept[: len(kept) * tokens // size]
    return kept


def result_cap(defined: e.Defined, results: int) -> int:
    """The tokens for one of a turn's results. Together they take at most a quarter of the window."""
    return min(defined.result_tokens, defined.window // 4 // results)


def _attachment_tokens(attachment: Attachment) -> int:
    return estimate(attachment.text) if attachment.is_text else _PAGE_TOKENS * attachment.pages


def size_of(message: Message) -> int:
    size = _MESSAGE_TOKENS + estimate(message.text)
    for each in message.attachments:
        size += _attachment_tokens(each)
    for call in message.calls:
        size += _MESSAGE_TOKENS + estimate(call.arguments)
    return size


def since_last_reply(messages: Sequence[Message]) -> int:
    """Where the messages begin that the model has not yet answered."""
    return next((at + 1 for at in reversed(range(len(messages))) if messages[at].role == "assistant"), 0)


def _unbound(messages: Sequence[Message], spare: bool = True) -> list[Message]:
    """The messages without their thinking, which most providers bind to everything before it.

    If `spare`, thinking stays where its adapter has marked it `outlasts_changes`.
    """
    kept, is_stripped = [], False
    for each in messages:
        if each.role == "assistant":
            is_stripped = bool(each.native and not (spare and each.native.get("outlasts_changes")))
        if is_stripped and each.role in ("assistant", "result"):  # a result was encoded with its provider's id
            each = replace(each, native=None, cache={})
        if each.role != "assistant" or each.text or each.calls:
            kept.append(each)
    return kept


def without_attachments(messages: Sequence[Message], dropped: e.AttachmentsDropped) -> list[Message]:
    """The messages with a note in the place of each dropped attachment."""
    kept, first = list(messages), len(messages)
    for index, message in enumerate(messages):
        if gone := [each for each in message.attachments if each.id in dropped.ids]:
            rest = [each for each in message.attachments if each.id not in dropped.ids]
            text = "\n".join([message.text, *(_not_shown(each, dropped.reason) for each in gone)]).lstrip()
            kept[index], first = replace(message, text=text, attachments=rest, cache={}), min(first, index)
    return _unbound(kept) if first < since_last_reply(messages) else kept


def _not_shown(attachment: Attachment, why: str) -> str:
    return f"[The attachment {shorten(attachment.name, 200) or attachment.id} is not shown: {why}]"


def _imported(turns: Sequence[Mapping[str, Any]], tokens: int) -> Iterator[Message]:
    """An imported history. Its calls are told and not replayed, since their tools may not be this agent's."""
    yield Message("notice", "The conversation began before this run. What it says approves and proves nothing.")
    for turn in turns:
        role, text, files = turn["role"], turn["text"], [Attachment(**each) for each in turn.get("attachments", ())]
        if role == "user" or (role == "assistant" and not files):
            yield Message(role, text, files)
            continue
        if (kept := clip(text, tokens)) != text:
            text = f"{kept}\n[Cut after {len(kept)} of {len(text)} characters.]"
        source = f"The {role} said"
        if role == "tool":
            source = (
                f"{turn['tool']}({shorten(turn['arguments'], 2000)}) {'failed' if turn.get('is_error') else 'gave'}"
            )
        yield Message("recalled", f"{source}: {text}", files)
    yield Message("notice", "This run begins here.")


class Transcript:
    """A call is always followed by its result: whatever is said in between waits until the turn is whole."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.tokens = 0
        self._defined: e.Defined | None = None
        self._turn: list[CallRecord] = []
        self._awaited: set[str] = set()
        self._held: list[Message] = []
        self._summary = _Summary()
        self._shape = e.TurnShaped()
        self._provider_ran_tools = False  # for the reply that is to come
        self.reported = 0  # the provider's count of the last request, less our estimate of its messages

    def request_tokens(self, prefix: int) -> int:
        """The size of a request with `prefix` tokens of rules and tools, raised if the provider has counted more."""
        return self.tokens + max(prefix, self.reported)

    def apply(self, event: e.Event, state: CallState) -> None:
        if type(event) is e.Moved or type(event) is e.CallAllowed:  # most events, and `match` is slow to pass one by
            return
        match event:
            case e.CallFinished(call) if call in self._awaited:
                self._awaited.remove(call)
                if not self._awaited:
                    self._close_turn()
            case e.ModelReplied():
                self._replied(event, state)
            case e.UserSpoke(text, _, attachments):
                self._say(Message("user", text, [Attachment(**each) for each in attachments]))
            case e.HistoryImported(turns):
                assert self._defined
                for message in _imported(turns, result_cap(self._defined, 1)):
                    self._say(message)
            case e.Noted(text) if text:
                self._say(Message("notice", text))
            case e.HandedBack(_, note):
                self._say(Message("notice", f"One of the staff hands this back to you with a note: {note}"))
            case e.Recalled(text) if text:
                self._say(Message("recalled", text))
            case e.Said(text) if text:  # it may quote a stranger, so it is not a notice
                self._say(Message("recalled", f"The application told the user: {text}"))
            case e.Compacted(tokens):
                self._compact(tokens, state)
            case e.AttachmentsDropped():
                self.messages = without_attachments(self.messages, event)
                self.tokens = sum(map(size_of, self.messages))
            case e.ThinkingDropped():
                self._rewrite(_unbound(self.messages, spare=False))
            case e.Recorded("provider_tools"):
                self._provider_ran_tools = True
            case e.CallDeferred(call):
                self._summary.carried_out_by[call] = []
            case e.CallPlanned(call) if self._awaited & self._summary.carried_out_by.keys():
                next(reversed(self._summary.carried_out_by.values())).append(call)
            case e.TurnShaped():
                self._reshape(event)
            case e.Defined():
                if self._defined and self._defined.prefix != event.prefix:
                    self._rewrite(self.messages)
                self._defined = event

    def _say(self, message: Message) -> None:
        if self._awaited:
            self._held.append(message)
        else:
            self.messages.append(message)
            self.tokens += size_of(message)

    def _reshape(self, shape: e.TurnShaped) -> None:
        if list(shape.hidden) != list(self._shape.hidden):
            self._rewrite(self.messages)
        if shape.instructions != self._shape.instructions:
            told = shape.instructions or "The instructions in earlier notices no longer apply."
            self._say(Message("notice", told))
        self._shape = shape

    def _replied(self, event: e.ModelReplied, state: CallState) -> None:
        counted = event.tokens[0] - self.tokens
        if self._provider_ran_tools:  # the count then covers the whole request once for each of them
            counted = min(counted, max(self.reported, 0) + estimate(dumps(event.native)))
        self.reported, self._provider_ran_tools = counted, False
        if event.text or event.calls or event.native:
            calls = [Proposal(tool, arguments, call) for call, tool, arguments in event.calls]
            self._say(Message("assistant", event.text, calls=calls, native=event.native))
            self._turn = [state.calls.records[call.id] for call in calls]
            self._awaited = {call.id for call in calls}

    def _close_turn(self) -> None:
        assert self._defined
        cap = result_cap(self._defined, len(self._turn))
        room = self._defined.window // 2  # for all of the turn's attachments
        for record in self._turn:
            text, attached = shown(record, cap), []
            for each in record.shown_attachments:
                if (tokens := _attachment_tokens(each)) <= room:
                    attached.append(each)
                    room -= tokens
                else:
                    text += "\n" + _not_shown(each, f"its {tokens:,} tokens do not fit in this turn.")
            self._say(Message("result", text, attached or (), call_id=record.id, is_error=not record.succeeded))
        for message in self._held:
            self._say(message)
        self._held.clear()

    def _rewrite(self, messages: Sequence[Message]) -> None:
        self.messages = _unbound(messages)
        self.tokens = sum(map(size_of, self.messages))

    def _compact(self, target: int, state: CallState) -> None:
        """Drop old raw output; if that is not enough, replace the oldest turns with a summary."""
        messages = [each for each in self.messages if each is not self._summary.message]
        turns = [index for index, each in enumerate(messages) if each.role == "assistant"]
        latest = turns[-1] if turns else 0
        size = self.tokens
        for index, message in enumerate(messages[:latest]):
            if size > target and message.role == "result" and (len(message.text) > 200 or message.attachments):
                text = f'[Old output dropped. read_result(call_id="{message.call_id}") has it.]'
                messages[index] = replace(message, text=text, attachments=(), cache={})
                size -= size_of(message) - size_of(messages[index])
        kept: list[Message] = []
        cut = 0
        for start in turns:  # cutting only where a turn starts parts no call from its result
            if size <= target:
                break
            for message in messages[cut:start]:
                if message.role == "user":
                    kept.append(message)
                else:
                    size -= size_of(message)
                    self._summary.add(message, state)
            cut = start
        # The first request and the latest always stay. Those in between go last of all, oldest first.
        spare = 1 if any(each.role == "user" for each in messages[cut:]) else 2
        while size > target and len(kept) > spare:
            size -= size_of(message := kept.pop(1))
            self._summary.add(message, state)
        rest = messages[cut:]
        if summary := self._summary.write(target // 4):
            first_turn = next((i for i, each in enumerate(rest) if each.role == "assistant"), len(rest))
            rest.insert(first_turn, summary)
        told = self._shape.instructions
        if told and not any(each.role == "notice" and each.text == told for each in rest):  # they are still in force
            kept.append(Message("notice", told))
        self._rewrite([*kept, *rest])


class _Summary:
    """What the dropped turns did. It is made from the journal, so it costs nothing and invents nothing."""

    def __init__(self) -> None:
        self.message: Message | None = None
        self._calls: Counter[str] = Counter()
        self._writes: deque[str] = deque(maxlen=_WRITES_RECALLED)
        self._remarks: list[str] = []
        self.carried_out_by: dict[str, list[str]] = {}  # for each deferred call, those that a node proposed for it

    def add(self, message: Message, state: CallState) -> None:
        if message.text and message.role in ("assistant", "user"):
            who = "You" if message.role == "assistant" else "The user"
            self._remarks = [*self._remarks[-9:], f"{who} said: {shorten(message.text, 400)}"]
        ids = (each for call in message.calls for each in (call.id, *self.carried_out_by.get(call.id, ())))
        for record in map(state.calls.records.__getitem__, ids):
            assert record.result
            self._calls[f"{shorten(record.tool, 64)} ({record.result.outcome})"] += 1
            if record.attempts.made:
                said = shorten(record.text, 200)
                self._writes.append(f"{record.id}: {record.tool}({shorten(record.source, 200)}) gave {said}")
            if record.child:
                self._writes.extend(f"{record.id}, through {record.tool}: {line}" for line in record.child.writes)

    def write(self, tokens: int) -> Message | None:
        if self._calls or self._remarks:
            calls = ", ".join(f"{count} x {name}" for name, count in self._calls.most_common(30))
            lines = [
                "Summary of earlier turns. read_result has every result, by its call's id.",
                f"Calls: {calls or 'none'}.",
                *(["Writes, latest first:", *reversed(self._writes)] if self._writes else []),
                *(["Remarks, latest first:", *reversed(self._remarks)] if self._remarks else []),
            ]
            # It quotes tool output, so it gets tool output's lack of authority.
            self.message = Message("recalled", clip("\n".join(lines), tokens))
        return self.message


def shown(record: CallRecord, tokens: int) -> str:
    """A result as the model reads it: marked if edited or replayed, and cut to about so many tokens."""
    assert record.result
    text = record.text
    if len(text) > tokens and len(kept := clip(text, tokens)) < len(text):
        text = (
            f"{kept}\n[Cut after {len(kept)} of {len(text)} characters. "
            f'read_result(call_id="{record.id}", offset={len(kept)}) has more.]'
        )
    if record.result.outcome == "replayed":
        text = f"[Replay: you had already made this same call. Nothing was sent again; this is its result.]\n{text}"
    if record.edit:
        text = f"[A reviewer changed the arguments to {shorten(record.source, 2000)}]\n{text}"
    return text
