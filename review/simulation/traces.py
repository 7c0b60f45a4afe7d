"""The spans of a trace, as OpenTelemetry, LangSmith and Langfuse export them, and the conversations that they hold.

A span of a model's has what it was sent and what it answered. Most repeat the whole history, so each is joined to the
conversation that it continues. A trace with no such span is read from the input and the output of its root.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...core.data.plain import digest
from .files import BadRecording
from .forms import Message, read_message

_SENT, _ANSWERED, _SYSTEM = "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions"
_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
_OTHER_CONVENTIONS = ("gen_ai.prompt", "gen_ai.completion", "llm.input_messages", "llm.output_messages", "ai.prompt")
_RUN_TYPES = ("llm", "chain", "tool", "retriever", "embedding", "prompt", "parser")
_OBSERVATION_TYPES = (
    *("generation", "span", "event", "agent", "tool", "chain", "retriever", "evaluator", "embedding", "guardrail"),
)
_LANGCHAINS_WRAPPERS = ("LLMResult", "Generation", "GenerationChunk")
_CALLS = re.compile(r"(call|step|action)s?$", re.IGNORECASE)
_HOLDERS = ("messages", "input", "contents", "generations", "choices", "message", "output")


@dataclass
class Span:
    trace: str
    start: str  # it sorts in the order of time
    sent: Any = None
    answered: Any = None
    is_root: bool = False  # of its trace. Any other is a model's.


def spans_in(data: Any, default_id: str) -> list[Span] | None:
    """The spans on one line that may hold messages. It is None if the line is of no form that is known."""
    if not isinstance(data, Mapping):
        return None
    if "run_type" in data or {"inputs", "outputs"} <= data.keys():
        return list(_langsmith(data, default_id))
    if "resourceSpans" in data or "resourceLogs" in data:
        return [each for span in _otlp_records(data) for each in _opentelemetry(span, default_id)]
    if _SENT in data or ("attributes" in data and data.keys() & {"context", "traceId", "trace_id"}):
        return list(_opentelemetry(data, default_id))
    if "observations" in data or data.keys() >= {"input", "output"} or _is_observation(data):
        return list(_langfuse(data, default_id))
    if isinstance(page := data.get("data"), list) and "meta" in data:  # of Langfuse's API
        return [span for each in _objects(page) for span in _langfuse(each, default_id)]
    return None


def _objects(value: Any) -> list[Mapping[str, Any]]:
    return [each for each in value if isinstance(each, Mapping)] if isinstance(value, list) else []


def _text(holder: Mapping[str, Any], *names: str) -> str:
    return next((str(holder[name]) for name in names if holder.get(name)), "")


def _kind(span: Mapping[str, Any], name: str, known: Sequence[str]) -> str:
    """A span of a kind that is not known may be a model's, so it is not passed over."""
    if (kind := _text(span, name).strip().lower()) and kind not in known:
        raise BadRecording(f"its {name} is {span[name]!r:.40}, and not one of: {', '.join(known)}.")
    return kind


def _of_model(trace: str, start: str, sent: Any, answered: Any, has_failed: bool, what: str) -> Iterator[Span]:
    if sent and answered:
        yield Span(trace, start, read_messages(sent, "user"), read_messages(answered, "assistant"))
    elif not has_failed:  # a request that failed proposed nothing
        raise BadRecording(f"a model's call in the trace {trace:.60} has no {what}. Record and export the content too.")


def _langsmith(run: Mapping[str, Any], default_id: str) -> Iterator[Span]:
    trace, start = _text(run, "trace_id", "id", "run_id") or default_id, _text(run, "start_time", "dotted_order")
    sent, answered = run.get("inputs"), run.get("outputs")
    if _kind(run, "run_type", _RUN_TYPES) == "llm":
        yield from _of_model(trace, start, sent, answered, bool(run.get("error")), '"inputs" or "outputs"')
    elif not run.get("parent_run_id"):
        yield Span(trace, start, sent, answered, is_root=True)
    for child in _objects(run.get("child_runs")):
        yield from _langsmith({"trace_id": trace, "parent_run_id": trace, **child}, default_id)


def _is_observation(data: Mapping[str, Any]) -> bool:
    return "type" in data and bool(data.keys() & {"traceId", "trace_id"})


def _langfuse(data: Mapping[str, Any], default_id: str) -> Iterator[Span]:
    """Its API writes names as `traceId`, and its exports to storage as `trace_id`."""
    own = data["trace"] if isinstance(data.get("trace"), Mapping) else data
    trace, start = _text(own, "traceId", "trace_id", "id") or default_id, _text(own, "startTime", "start_time")
    sent, answered = own.get("input"), own.get("output")
    if _kind(own, "type", _OBSERVATION_TYPES) == "generation":
        yield from _of_model(trace, start, sent, answered, own.get("level") == "ERROR", '"input" or "output"')
    elif not _text(own, "parentObservationId", "parent_observation_id"):
        yield Span(trace, start, own if "instructions" in own else sent, answered, is_root=True)
    for each in _objects(data.get("observations") or own.get("observations")):
        yield from _langfuse({"traceId": trace, **each}, default_id)


def _otlp_records(data: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    for outer, middle, inner in [("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords")]:
        for resource in _objects(data.get(outer)):
            for scope in _objects(resource.get(middle)):
                yield from _objects(scope.get(inner))


def _from_otlp(value: Any) -> Any:
    """OTLP's JSON wraps each value in the name of its type."""
    if not isinstance(value, Mapping):
        return value
    kind, inner = next(iter(value.items()), ("", None))
    values = _objects(inner.get("values") if isinstance(inner, Mapping) else None)
    if kind == "arrayValue":
        return [_from_otlp(each) for each in values]
    if kind == "kvlistValue":
        return {str(each.get("key")): _from_otlp(each.get("value")) for each in values}
    return _parsed(inner, "-0123456789") if kind == "intValue" else inner


def _opentelemetry(span: Mapping[str, Any], default_id: str) -> Iterator[Span]:
    found = span.get("attributes", span)
    found = found if isinstance(found, Mapping) else _from_otlp({"kvlistValue": {"values": found}})
    if _SENT not in found and (other := next((it for it in found if it.startswith(_OTHER_CONVENTIONS)), None)):
        raise BadRecording(f"a span has its messages in {other!r:.60}, which cannot be read. Only {_SENT} can.")
    context = span["context"] if isinstance(span.get("context"), Mapping) else span
    trace = _text(found, "gen_ai.conversation.id") or _text(context, "traceId", "trace_id", "id") or default_id
    start = _text(span, "startTimeUnixNano", "timeUnixNano", "start_time")
    for name in (_SENT, _ANSWERED):
        if found.get(name) and not isinstance(_parsed(found[name]), list):
            raise BadRecording(f"its {name} is not a list of messages.")
    sent = found.get(_SENT) and {"system": _parsed(found.get(_SYSTEM)), "messages": found[_SENT]}
    if found.get("gen_ai.operation.name", "chat" if sent else None) in _MODEL_OPERATIONS:
        yield from _of_model(trace, start, sent, found.get(_ANSWERED), "error.type" in found, f"{_SENT} or {_ANSWERED}")
    elif sent:
        yield Span(trace, start, sent, found.get(_ANSWERED), is_root=True)


def _parsed(value: Any, openings: str = '[{"') -> Any:
    """Tracers keep a structure as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(tuple(openings)):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        if value.lstrip().startswith(('[{"', '{"')):
            raise BadRecording(f"its messages are JSON that is damaged or cut short: {value[-40:]!r}.")
    return value


def _logged(value: Any, role: str) -> Iterator[Any]:
    """The messages in a request or a response, however they are wrapped. Bare text is from `role`."""
    value = _parsed(value)
    if isinstance(value, str):
        yield {"role": role, "content": value}
    elif isinstance(value, list) and len(value) == 2 and value[0] in ("user", "human", "system", "assistant", "ai"):
        yield {"role": value[0], "content": value[1]}
    elif isinstance(value, list):
        for each in value:
            yield from _logged(each, role)
    elif isinstance(value, Mapping) and "role" not in value and not _is_item(value):
        for name in ("system", "instructions"):
            yield from [{"role": "system", "content": value[name]}] if value.get(name) else ()
        filled = (str(name) for name, it in value.items() if it and isinstance(it, list | Mapping))
        if name := next(filter(_CALLS.search, filled), ""):
            raise BadRecording(f"it has the field {name!r:.40}, which may hold calls in a form that cannot be read.")
        holder = next((name for name in _HOLDERS if value.get(name) is not None), None)
        yield from _logged(value[holder], role) if holder else [value]
    elif value is not None and not _is_definition(value):
        yield value


def _is_item(value: Mapping[str, Any]) -> bool:
    """Whether an object is a message or an item of the Responses API, whose fields may have the holders' names."""
    return "content" in value or not str(value.get("type", "Generation")).endswith(_LANGCHAINS_WRAPPERS)


def _is_definition(value: Any) -> bool:
    """Langfuse lists the tools that were offered among the messages, each as a message from a tool."""
    is_from_tool = isinstance(value, Mapping) and value.get("role") == "tool" and "tool_call_id" not in value
    content = value.get("content") if is_from_tool else None
    return isinstance(content, Mapping) and bool(content.keys() & {"function", "parameters", "input_schema"})


def read_messages(value: Any, role: str) -> list[Message]:
    found: list[Message] = []
    for place, logged in enumerate(_logged(value, role), 1):
        try:
            found += filter(None, [read_message(logged)])
        except BadRecording as error:
            raise BadRecording(f"message {place} of the {'input' if role == 'user' else 'output'} {error}") from None
    return found


@dataclass
class _Conversation:
    id: str
    messages: list[Message] = field(default_factory=list)
    history: str = ""  # a digest of its latest request and reply


def conversations(
    spans: Sequence[Span], refuse: Callable[[str, BadRecording], None]
) -> list[tuple[str, list[Message]]]:
    """Each conversation's id and messages. A trace may have several, and one may go on in a later trace."""
    found: list[_Conversation] = []
    in_trace: dict[str, list[_Conversation]] = {}
    by_history: dict[str, _Conversation] = {}
    seen: set[tuple[str, str, str]] = set()
    for span in sorted((it for it in spans if not it.is_root), key=lambda it: it.start):
        history = _history([*span.sent, *span.answered])
        if (span.trace, span.start, history) in seen:  # exports overlap
            continue
        seen.add((span.trace, span.start, history))
        turns = [place for place, each in enumerate(span.sent) if each.role == "assistant"]
        before, new = (span.sent[: turns[-1] + 1], span.sent[turns[-1] + 1 :]) if turns else ([], span.sent)
        others = in_trace.setdefault(span.trace, [])
        own = next((it for it in reversed(others) if _is_continued(it.messages, before, new)), None)
        own = own or (by_history.pop(_history(before), None) if before else None)
        if own is None:
            found.append(own := _Conversation(f"{span.trace}/{len(others) + 1}" if others else span.trace, before))
        others += [] if any(each is own for each in others) else [own]
        own.messages += [*new, *span.answered]
        if by_history.get(own.history) is own:
            del by_history[own.history]
        own.history, by_history[history] = history, own
    for span in (it for it in spans if it.is_root and it.trace not in in_trace):
        in_trace[span.trace] = []
        try:
            sent, answered = read_messages(span.sent, "user"), read_messages(span.answered, "assistant")
            is_whole = any(each.role == "user" and not each.results for each in answered)  # as LangGraph's state is
            found.append(_Conversation(span.trace, answered if is_whole else [*sent, *answered]))
        except BadRecording as error:
            refuse(span.trace, BadRecording(f"it has no span of a model's, and {error}"))
    return [(each.id, each.messages) for each in found]


def _is_continued(messages: Sequence[Message], before: Sequence[Message], new: Sequence[Message]) -> bool:
    """Whether a request follows the conversation's last reply. It may hold nothing but that reply's results."""
    if before:
        return bool(messages) and _marks(messages[-1:])[-1:] == _marks(before[-1:])[-1:]
    return bool(messages and messages[-1].calls and any(each.results for each in new))


def _marks(messages: Iterable[Message]) -> list[str]:
    """What tells messages apart, and is the same in a reply as in the later requests that repeat it."""
    spoken = (each for each in messages if each.role in ("user", "assistant"))
    return [
        mark for it in spoken for mark in [f"{call.tool} {call.id}" for call in it.calls] or [it.text.strip()] if mark
    ]


def _history(messages: Iterable[Message]) -> str:
    return digest(_marks(messages))
