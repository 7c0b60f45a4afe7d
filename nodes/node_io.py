"""I/O for nodes, with the journal's protection: use each with `yield from`."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, Literal

from ..core.calls.attaching import Found
from ..core.calls.holds import check_not_held
from ..core.calls.invoking import CALLBACK_TIMEOUT, takes_context
from ..core.calls.results import described
from ..core.calls.sending import send
from ..core.clock import in_seconds
from ..core.conversation.model import Message, Model, ModelError, Prompt
from ..core.conversation.transcript import estimate
from ..core.data.plain import dumps, plain
from ..core.data.value_class import value_class
from ..core.data.values import copied
from ..core.errors import Retryable, Terminal
from ..core.graph.state import State
from ..core.journal.events import (
    CallDeferred,
    CallFinished,
    CallPlanned,
    Consulted,
    EffectFinished,
    EffectStarted,
    WaitLapsed,
    WaitOpened,
    failure,
)
from ..core.policy.call import Call
from ..core.policy.case import PastCall
from ..core.principal import STAFF
from ..core.state.run_state import RunState, inside
from ..core.tasks.requests import Interrupted, Invoke, IsCancelled, Task, Unaffordable, Unsettled
from ..core.turns.asking import ask, cost
from ..core.turns.spending import short_of


@value_class
class Waited:
    """How a node's wait stands: with the answer's `value`, and the id of the person who gave it."""

    outcome: Literal["waiting", "answered", "timed_out"]
    value: Any = None
    by: str | None = None


def _key(state: RunState, name: str) -> str:
    """Names a piece of I/O by its step and its place in it, so that a step run again finds the same one."""
    seen: dict[str, int] = state.worker.cache.setdefault("step", {})
    seen[name] = seen.get(name, 0) + 1
    return f"{state.position.hops}:{name}:{seen[name]}"


def _went_on(state: RunState, key: str) -> bool:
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
    """Call `function(*args)`, sync or async, after a `ToolContext` if it takes one. Gives its value.

    The types that a fact can have come back as they are. Any other becomes dicts and lists of those.

    The value is journaled, so a step that is run again after a crash gets it back without a second call.
    A write whose outcome is unknown is never repeated: the run stops as `needs_reconciliation`.
    """
    run = inside(state)
    name = getattr(function, "__name__", type(function).__name__)
    key = _key(run, name)
    if key in run.nodes.open_effects:
        raise Unsettled
    if isinstance(known := run.nodes.effects.get(key), EffectFinished) and known.happened:
        return copied(known.value)
    if isinstance(known, EffectFinished) and not known.settled_by and (run.nodes.open_effects or _went_on(run, key)):
        # The step caught this refusal and wrote again. To send it now could repeat that later write.
        raise (Retryable if known.value["retryable"] else Terminal)(known.value["message"])
    writes = effect != "read"
    if writes:
        if run.fork:
            raise Terminal("A fork makes none of a node's own writes, since it could be repeating one.")
        if run.left("seconds") <= 0:
            raise Interrupted("the run's time ran out")
        yield from check_not_held(run, key, name)
        yield EffectStarted(key, name, run.now)
        if (yield IsCancelled()):
            yield EffectFinished(key, {"retryable": False, "message": "The run was cancelled."}, False)
            raise Interrupted("the run was cancelled")
    context = run.context(key)
    invoke = Invoke(function, (context, *args) if takes_context(function) else args, None, timeout)
    invoke.outlasts_cancel = writes
    try:
        value = (yield from send(run, invoke, context)) if writes else (yield invoke)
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
    run = inside(state)
    key = _key(run, "consult")
    if isinstance(known := run.nodes.effects.get(key), Consulted):
        return known.text
    model = model or run.agent.model
    size = estimate(rules) + estimate(text)
    if limit := short_of(run, model, size):
        raise Unaffordable(limit)
    # A model's turn counts its own replies, so that one script can serve a conversation and its consultations.
    own = model is run.agent.model
    turn = (
        run.conversation.replies + run.conversation.consultations.get("", 0)
        if own
        else run.conversation.consultations.get(run.position.node, 0)
    )
    reply = yield from ask(
        run, model, Prompt((rules,), (), [Message("user", text)], turn, size, is_aside=True), stream=False
    )
    whole = reply.stop == "finished"
    yield Consulted(key, reply.text if whole else "", *cost(model, reply), "" if own else run.position.node)
    if not whole:
        raise ModelError(f"The model's reply was not whole ({reply.stop}).")
    return reply.text


def wait_for(
    state: State, name: str, text: str, *, by: str | None = STAFF, timeout: float | timedelta | None = None
) -> Task[Waited]:
    """Open a wait for a person, or learn how the one that this node opened has ended.

    While it is `"waiting"`, the node must take an edge to the status `waiting`. It runs again once someone with the
    scope `by` has called `answer`, or the `timeout` has passed. With `by=None` the run's principal answers.
    """
    run = inside(state)
    wait = next((each for each in reversed(run.nodes.waits.values()) if each.opened.name == name), None)
    if wait and wait.is_open and wait.opened.deadline is not None and run.now >= wait.opened.deadline:
        yield WaitLapsed(wait.opened.id)
    if wait and wait.ended_at_hop == run.position.hops:
        return Waited("answered", plain(wait.answer.value), wait.answer.by) if wait.answer else Waited("timed_out")
    if not (wait and wait.is_open):
        deadline = None if timeout is None else run.now + in_seconds(timeout)
        yield WaitOpened(run.key(f"wait {len(run.nodes.waits)}")[:16], name, text, by, deadline)
    return Waited("waiting")


def propose(state: State, tool: str, /, **arguments: Any) -> CallPlanned:
    """The event that proposes a call. Route it to `validate`: it is judged as the model's calls are."""
    return CallPlanned(state.next_call_id(), tool, dumps(plain(arguments)))


def defer(call: Call | PastCall) -> CallDeferred:
    """The event by which a node takes over a call to a built-in tool. It answers it later, with `finish`."""
    return CallDeferred(call.id)


def finish(call: Call | PastCall, result: Any) -> CallFinished:
    """The event that gives a deferred call its result."""
    value = plain(result, lossy=False, replace=(found := Found()))
    return CallFinished(call.id, "ok", value, attachments=found.entries({}))


def refuse(call: Call | PastCall, why: str) -> CallFinished:
    """The event that denies a call, and tells the model why."""
    return failure(call.id, "denied", "denied", why)
