"""I/O for nodes, with the journal's protection: use each with `yield from`."""

from collections.abc import Callable
from typing import Any, Literal

from ..core.errors import Retryable, Terminal
from ..core.events import CallFinished, CallPlanned, Consulted, EffectFinished, EffectStarted, failure
from ..core.model import Message, Model, ModelError, Prompt
from ..core.plain import dumps, plain
from ..core.requests import Interrupted, Invoke, Task, Unaffordable, Unsettled
from ..core.sending import send
from ..core.signatures import CALLBACK_TIMEOUT, takes_context
from ..core.spending import short_of
from ..core.state import State
from ..core.tool import Call
from ..core.transcript import estimate
from ._asking import ask, cost
from ._results import described


def _key(state: State, name: str) -> str:
    """Names a piece of I/O by its step and its place in it, so that a step run again finds the same one."""
    seen: dict[str, int] = state.cache.setdefault("step", {})
    seen[name] = seen.get(name, 0) + 1
    return f"{state.hops}:{name}:{seen[name]}"


def _went_on(state: State, key: str) -> bool:
    """Whether the step that this refusal belongs to has since made other I/O that counted."""
    for event in reversed(state.events):
        if isinstance(event, EffectFinished) and event.key == key:
            return False
        if isinstance(event, EffectFinished) and event.happened:
            return True
    return False


def perform(
    state: State,
    function: Callable[..., Any],
    *args: Any,
    effect: Literal["read", "write"],
    timeout: float = CALLBACK_TIMEOUT,
) -> Task[Any]:
    """Call `function(*args)`, sync or async, after a `ToolContext` if it takes one. Gives its value as JSON.

    The value is journaled, so a step that is run again after a crash gets it back without a second call.
    A write whose outcome is unknown is never repeated: the run stops as `needs_reconciliation`.
    """
    name = getattr(function, "__name__", type(function).__name__)
    key = _key(state, name)
    if key in state.open_effects:
        raise Unsettled
    if isinstance(known := state.effects.get(key), EffectFinished) and known.happened:
        return plain(known.value)
    if isinstance(known, EffectFinished) and not known.settled_by and (state.open_effects or _went_on(state, key)):
        # The step caught this refusal and wrote again. To send it now could repeat that later write.
        raise (Retryable if known.value["retryable"] else Terminal)(known.value["message"])
    writes = effect != "read"
    if writes:
        if state.in_fork:
            raise Terminal("A fork makes none of a node's own writes, since it could be repeating one.")
        if state.left("seconds") <= 0:
            raise Interrupted("the run's time ran out")
        yield EffectStarted(key, name, state.now)
    context = state.context(key)
    invoke = Invoke(function, (context, *args) if takes_context(function) else args, None, timeout)
    invoke.outlasts_cancel = writes
    try:
        value = plain((yield from send(state, invoke, context)) if writes else (yield invoke))
    except (Retryable, Terminal) as error:
        yield EffectFinished(key, {"retryable": isinstance(error, Retryable), "message": described(error)}, False)
        raise
    except Exception as error:
        if writes:
            raise Unsettled from error
        raise
    yield EffectFinished(key, value)
    return value


def consult(state: State, rules: str, text: str, model: Model | None = None) -> Task[str]:
    """Ask a model one question outside the conversation, on the run's budget. Raises `ModelError`."""
    key = _key(state, "consult")
    if isinstance(known := state.effects.get(key), Consulted):
        return known.text
    model = model or state.agent.model
    size = estimate(rules) + estimate(text)
    if limit := short_of(state, model, size):
        raise Unaffordable(limit)
    # A model's turn counts its own replies, so that one script can serve a conversation and its asides.
    own = model is state.agent.model
    turn = state.replies + state.asides.get("", 0) if own else state.asides.get(state.node, 0)
    reply = yield from ask(state, model, Prompt((rules,), (), [Message("user", text)], turn, size), stream=False)
    whole = reply.stop == "finished"
    yield Consulted(key, reply.text if whole else "", *cost(model, reply), "" if own else state.node)
    if not whole:
        raise ModelError(f"The model's reply was not whole ({reply.stop}).")
    return reply.text


def propose(state: State, tool: str, /, **arguments: Any) -> CallPlanned:
    """The event that proposes a call. Route it to `validate`: it is judged as the model's calls are."""
    return CallPlanned(state.next_call_id(), tool, dumps(plain(arguments)))


def refuse(call: Call, why: str) -> CallFinished:
    """The event that denies a call, and tells the model why."""
    return failure(call.id, "denied", "denied", why)
