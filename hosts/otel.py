"""Spans for a run, its model calls and its tools, by OpenTelemetry's conventions for generative AI."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ..core.calls.attaching import Found
from ..core.conversation.model import Charge, Message, ModelError, Prompt, Proposal, Reply, tokens_in
from ..core.data.plain import dumps, plain, shorten
from ..core.errors import log, needs_extra
from ..core.journal import events as e
from ..core.policy.call import Call
from ..core.runtime.observer import Observer
from ..core.state.definition import sub_agent_of
from ..core.state.run_state import RunState
from ..core.tasks.requests import Invoke

with needs_extra("otel", "OpenTelemetry"):
    from opentelemetry import trace
    from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

_MAX_CONTENT_CHARS = 16_000  # of one text; collectors drop a whole batch that is too large
_FINISH_REASONS = {"cut_off": "length", "overflow": "length", "refused": "content_filter", "unusable": "error"}
_NO_ERROR_TEXT = {"record_exception": False, "set_status_on_exception": False}
_ROLES = {"assistant": "assistant", "result": "tool", "notice": "system"}


class OpenTelemetry(Observer):
    """Pass it in `compile(observers=[...])`. It uses the global tracer provider unless given one.

    With `content`, spans also hold messages, arguments, results and the text of errors. If the agent has
    `redact=`, results are redacted and the text of errors is left to the messages, where it is as the model read it.
    """

    def __init__(self, tracer_provider: TracerProvider | None = None, *, content: bool = False) -> None:
        self._tracer = trace.get_tracer("interlock", tracer_provider=tracer_provider)
        self._provider, self._content = tracer_provider, content

    def opened(self, state: RunState, parent: RunState | None) -> None:
        # A sub-agent has its parent's observers as well as its own. Only the first traces it to each provider.
        provider = self._provider or trace.get_tracer_provider()
        if state.worker.cache.setdefault((OpenTelemetry, provider), self) is not self:
            return
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": state.agent.name,
            "gen_ai.provider.name": state.agent.model.provider,
            "gen_ai.conversation.id": state.started.family,
            "interlock.run.id": state.id,
        }
        span = self._tracer.start_span(f"invoke_agent {state.agent.name}", attributes=attributes)
        if span.get_span_context().is_valid:  # or else no SDK is set up, and there is nothing to do
            state.worker.cache[self] = span

    def saw(self, state: RunState, item: object) -> None:
        """Adds the runtime's decisions to the run's span as events, since they have no duration."""
        if (span := state.worker.cache.get(self)) is None:
            return
        if type(item) is e.ApprovalRequested:
            span.add_event("interlock.approval.requested", _call(item.call, item.tool))
        elif type(item) is e.ApprovalAnswered:
            asked = state.calls.approvals[item.id].request
            span.add_event(
                f"interlock.approval.{'granted' if item.granted else 'denied'}", _call(asked.call, asked.tool)
            )
        elif type(item) is e.CallFinished and item.outcome not in ("ok", "error"):
            tool = state.calls.records[item.call].tool  # the model's own words, unless there is such a tool
            named = _call(item.call, tool if tool in state.agent.tools else "unknown")
            span.add_event(f"interlock.call.{item.outcome}", named)
        elif state.agent.procedure:
            _note_move(span, item)

    def closed(self, state: RunState, error: BaseException | None) -> None:
        if (span := state.worker.cache.pop(self, None)) is None:
            return
        span.set_attributes({"interlock.status": state.status, **_stage(state)})
        if state.stop:
            span.set_attribute("interlock.reason", state.stop.reason)
        if error:
            self._fail(state, span, type(error).__name__, error)
        elif state.stop and state.status in ("failed", "needs_reconciliation"):
            self._fail(state, span, state.stop.reason, state.stop.detail)
        span.end()

    def wrap(self, state: RunState, invoke: Invoke) -> Invoke:
        if (run := state.worker.cache.get(self)) is None:
            return invoke
        start, note = None, None
        if isinstance(invoke.about, Prompt):
            start, note = partial(self._chat, run, state, invoke), self._note_reply
        elif isinstance(invoke.about, Call) and invoke.about.id not in state.calls.records:
            start, note = partial(self._look_up, run, invoke.about), partial(self._note_result, state, invoke.about)
        elif isinstance(invoke.about, Call):
            start, note = partial(self._tool, run, state, invoke.about), partial(self._note_result, state, invoke.about)
        traced = partial(self._traced, state, run, start, note, _stage(state))
        return replace(
            invoke,
            function=traced(invoke.function),
            async_function=invoke.async_function and traced(invoke.async_function),
        )

    def _traced(
        self,
        state: RunState,
        run: Span,
        start: Callable[[], Span] | None,
        note: Callable[[Span, Any], None] | None,
        stage: dict[str, str],
        function: Callable[..., Any],
    ) -> Callable[..., Any]:
        """Wraps a function so that a new span is current while it runs. Rules and other callbacks get the run's."""

        def begin() -> Span:
            with _logging_errors():
                if start:
                    (span := start()).set_attributes(stage)
                    return span
            return run

        def end(span: Span, value: Any = None, error: BaseException | None = None) -> Any:
            if span is not run:
                with _logging_errors(), trace.use_span(span, end_on_exit=True, **_NO_ERROR_TEXT):
                    if error:
                        self._fail(state, span, type(error).__name__, error)
                    elif note and span.is_recording():
                        note(span, value)
            return value

        @contextmanager
        def current(span: Span) -> Iterator[None]:
            try:
                with trace.use_span(span, **_NO_ERROR_TEXT):
                    yield
            except BaseException as error:
                end(span, error=error)
                raise

        async def awaited(span: Span, work: Callable[[], Awaitable[Any]]) -> Any:
            with current(span):
                value = await work()
            return end(span, value)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await awaited(begin(), lambda: function(*args, **kwargs))

        def calling(*args: Any, **kwargs: Any) -> Any:
            with current(span := begin()):
                value = function(*args, **kwargs)
            return awaited(span, lambda: value) if inspect.isawaitable(value) else end(span, value)

        wrapper: Any = awaiting if inspect.iscoroutinefunction(function) else calling
        wrapper.__self__ = getattr(function, "__self__", None)  # so that another observer can tell the model too
        return wrapper  # type: ignore[no-any-return]

    def _fail(self, state: RunState, span: Span, kind: str, cause: object) -> None:
        # An error's text can quote anything that a tool read, and `redact=` has not seen it.
        shown = self._content and state.agent.redact is None
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, ascii(_short(str(cause)))[1:-1] if shown else None)
        if isinstance(cause, ModelError) and cause.charges:
            _note_usage(span, tokens_in(cause.charges), cause.charges)

    def _chat(self, run: Span, state: RunState, invoke: Invoke) -> Span:
        prompt: Prompt = invoke.about
        model = getattr(invoke.function, "__self__", None) or state.agent.model  # a node may consult its own
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": model.provider,
            "gen_ai.request.model": model.name,
            "gen_ai.conversation.id": state.started.family,
        }
        if self._content:
            # Earlier messages are on earlier spans. Repeating them would make a trace grow as its length squared.
            messages = prompt.messages
            new = next((at + 1 for at in reversed(range(len(messages))) if messages[at].role == "assistant"), 0)
            attributes["gen_ai.input.messages"] = dumps([_message(each) for each in messages[new:]])
            if not new:
                attributes["gen_ai.system_instructions"] = dumps([_text(each) for each in prompt.system])
        return self._tracer.start_span(
            f"chat {model.name}", trace.set_span_in_context(run), SpanKind.CLIENT, attributes
        )

    def _note_reply(self, span: Span, reply: Reply) -> None:
        """Tokens are on these spans alone, so a sum over a trace counts each once."""
        reason = _FINISH_REASONS.get(reply.stop, "tool_call" if reply.calls else "stop")
        span.set_attribute("gen_ai.response.finish_reasons", [reason])
        own = reply.input_tokens, reply.output_tokens, reply.cache_read_tokens, reply.cache_write_tokens
        tokens = [sum(pair) for pair in zip(own, tokens_in(reply.other_charges), strict=True)]
        _note_usage(span, tokens, [*reply.other_charges, *reply.charges])
        if reply.id:
            span.set_attribute("gen_ai.response.id", reply.id)
        if reply.answered_by:
            span.set_attribute("gen_ai.provider.name", reply.answered_by[0])
            span.set_attribute("gen_ai.response.model", reply.answered_by[1])
        if self._content:
            message = {"role": "assistant", "parts": _parts(reply.text, reply.calls), "finish_reason": reason}
            span.set_attribute("gen_ai.output.messages", dumps([message]))

    def _tool(self, run: Span, state: RunState, call: Call) -> Span:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.type": "function",
            "interlock.tool.effect": state.agent.tools[call.tool].effect,
            **_call(call.id, call.tool),
        }
        if self._content:
            attributes["gen_ai.tool.call.arguments"] = _short(dumps(plain(call.arguments)))
        context = trace.set_span_in_context(run)
        return self._tracer.start_span(f"execute_tool {call.tool}", context, attributes=attributes)

    def _look_up(self, run: Span, read: Call) -> Span:
        """Its arguments are left out, since they may come from another look-up, which `redact=` has not seen."""
        attributes = {"gen_ai.tool.name": read.tool, "interlock.look_up.call.id": read.id.rpartition("/")[0]}
        return self._tracer.start_span(f"look_up {read.tool}", trace.set_span_in_context(run), attributes=attributes)

    def _note_result(self, state: RunState, call: Call, span: Span, value: Any) -> None:
        # A sub-agent's answer is on its own spans.
        if self._content and not sub_agent_of(state.agent.tools.get(call.tool)):
            value = plain(value, replace=Found())  # a file is a reference here too
            shown = (*state.agent.redacted(call.tool, value), value)[0]
            span.set_attribute("gen_ai.tool.call.result", _short(dumps(shown)))


@contextmanager
def _logging_errors() -> Iterator[None]:
    """Logs an error in tracing and goes on. If it escaped around a write, the write's outcome would be unknown."""
    try:
        yield
    except Exception:
        log.exception("Tracing a call failed")


def _stage(state: RunState) -> dict[str, str]:
    stage = state.agent.procedure.stage(state.public) if state.agent.procedure else None
    return {} if stage is None else {"interlock.stage": stage}


def _note_move(span: Span, item: object) -> None:
    from ..flows import Entered  # an agent with no flow never loads them

    if isinstance(item, Entered):
        edge = {"interlock.stage.source": item.source, "interlock.stage.outcome": item.outcome} if item.source else {}
        span.add_event("interlock.stage.entered", {"interlock.stage": item.stage, **edge})


def _note_usage(span: Span, tokens: Sequence[int], charges: Sequence[Charge]) -> None:
    given, written, read, cached = tokens
    span.set_attributes(
        {
            "gen_ai.usage.input_tokens": given,
            "gen_ai.usage.output_tokens": written,
            "gen_ai.usage.cache_read.input_tokens": read,
            "gen_ai.usage.cache_write.input_tokens": cached,
            "gen_ai.usage.cache_creation.input_tokens": cached,  # the conventions' earlier name, which many tools read
        }
    )
    if count := sum(len(charge.provider_tools) for charge in charges):
        span.set_attribute("interlock.provider_tool_calls", count)


def _short(text: str) -> str:
    return shorten(text, _MAX_CONTENT_CHARS)


def _call(call_id: str, tool: str) -> dict[str, str]:
    return {"gen_ai.tool.call.id": call_id, "gen_ai.tool.name": tool}


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "content": _short(text)}


def _parts(text: str, calls: Sequence[Proposal]) -> list[dict[str, str]]:
    proposed = [{"type": "tool_call", "name": _short(each.tool), "arguments": _short(each.arguments)} for each in calls]
    return [_text(text), *proposed] if text else proposed


def _message(message: Message) -> dict[str, Any]:
    parts = _parts(message.text, message.calls)
    if message.role == "result":
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": _short(message.text)}]
    return {"role": _ROLES.get(message.role, "user"), "parts": parts}
