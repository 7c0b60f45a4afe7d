"""I/O for nodes, with the journal's protection: use each with `yield from`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ..core.calls.invoking import CALLBACK_TIMEOUT, takes_context
from ..core.calls.results import described
from ..core.conversation.model import Message, Model, ModelError, Prompt
from ..core.conversation.transcript import estimate
from ..core.data.plain import dumps, plain
from ..core.data.values import copied
from ..core.errors import Retryable, Terminal
from ..core.journal.events import (
    CallFinished,
    CallPlanned,
    Consulted,
    EffectFinished,
    EffectStarted,
    WaitLapsed,
    WaitOpened,
    failure,
)
from ..core.policy.tool import Call
from ..core.runs.access import STAFF
from ..core.runtime.sending import send
from ..core.state.run_state import State
from ..core.tasks.requests import Current, Interrupted, Invoke, Task, Unaffordable, Unsettled
from ..core.turns.asking import ask, cost
from ..core.turns.spending import short_of


@dataclass(frozen=True)
class Waited:
    """How a node's wait stands: with the answer's `value`, and the id of the person who gave it."""

    outcome: Literal["waiting", "answered", "timed_out"]
    value: Any = None
    by: str | None = None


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


def _is_cancelled() -> Task[bool]:
    """Store the journal, since that is what brings the news of a cancel."""
    yield Invoke(bool, instant=True, outlasts_cancel=True, outlasts_deadline=True)
    return bool((yield Current()).cancelled)


def perform(
    state: State,
    function: Callable[..., Any],
    *args: Any,
    effect: Literal["read", "write"],
    timeout: float = CALLBACK_TIMEOUT,
) -> Task[Any]:
    """Call `function(*args)`, sync or async, after a `ToolContext` if it takes one. Gives its value.

    The types that a fact can have come back as they are. Any other becomes dicts and lists of those.

    The value is journaled, so a step that is run again after a crash gets it back without a second call.
    A write whose outcome is unknown is never repeated: the run stops as `needs_reconciliation`.
    """
    name = getattr(function, "__name__", type(function).__name__)
    key = _key(state, name)
    if key in state.open_effects:
        raise Unsettled
    if isinstance(known := state.effects.get(key), EffectFinished) and known.happened:
        return copied(known.value)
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
        if (yield from _is_cancelled()):
            yield EffectFinished(key, {"retryable": False, "message": "The run was cancelled."}, False)
            raise Interrupted("the run was cancelled")
    context = state.context(key)
    invoke = Invoke(function, (context, *args) if takes_context(function) else args, None, timeout)
    invoke.outlasts_cancel = writes
    try:
        value = (yield from send(state, invoke, context)) if writes else (yield invoke)
        value = copied(value, partial(plain, lossy=writes))  # a write has happened, whatever it returned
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


def wait_for(
    state: State, name: str, text: str, *, by: str | None = STAFF, timeout: float | None = None
) -> Task[Waited]:
    """Open a wait for a person, or learn how the one that this node opened has ended.

    While it is `"waiting"`, the node must take an edge to the status `waiting`. It runs again once someone with the
    scope `by` has called `answer`, or `timeout` seconds have passed. With `by=None` the run's principal answers.
    """
    wait = next((each for each in reversed(state.waits.values()) if each.opened.name == name), None)
    if wait and wait.is_open and wait.opened.deadline is not None and state.now >= wait.opened.deadline:
        yield WaitLapsed(wait.opened.id)
    if wait and wait.ended_at_hop == state.hops:
        return Waited("answered", plain(wait.answer.value), wait.answer.by) if wait.answer else Waited("timed_out")
    if not (wait and wait.is_open):
        deadline = None if timeout is None else state.now + timeout
        yield WaitOpened(state.key(f"wait {len(state.waits)}")[:16], name, text, by, deadline)
    return Waited("waiting")


def propose(state: State, tool: str, /, **arguments: Any) -> CallPlanned:
    """The event that proposes a call. Route it to `validate`: it is judged as the model's calls are."""
    return CallPlanned(state.next_call_id(), tool, dumps(plain(arguments)))


def refuse(call: Call, why: str) -> CallFinished:
    """The event that denies a call, and tells the model why."""
    return failure(call.id, "denied", "denied", why)
