"""A person's word on a write whose outcome is unknown."""

from typing import Any

from .. import events as e
from .. import ledgers
from ..access import STAFF, check_answers
from ..errors import CommandRefused, DefinitionError
from ..plain import plain
from ..principal import Principal, check_name
from ..requests import Task
from ..runner import Runner
from ..state import CallRecord, State
from ..stragglers import stragglers
from .children import holder, in_child
from .common import go_on, recover


def reconcile(runner: Runner, unsettled_id: str, happened: bool, by: Principal, result: Any) -> Task[None]:
    state = runner.state
    check_answers(state, by, STAFF, "reconcile a write")
    check_name("An unsettled write's id", unsettled_id)
    if not isinstance(happened, bool):
        raise DefinitionError(f"happened= takes True or False, not {happened!r:.60}.")
    path = yield from holder(state, lambda it: bool(_call_keyed(it, unsettled_id) or _effect_named(it, unsettled_id)))
    if path is None:
        raise CommandRefused(f"Run {state.id} has no unsettled write {unsettled_id!r:.80}.")
    if path:
        yield from in_child(runner, path[0], lambda child: reconcile(child, unsettled_id, happened, by, result))
    elif record := _call_keyed(state, unsettled_id):
        yield from _reconcile_call(runner, record, happened, by, result)
    elif effect := _effect_named(state, unsettled_id):
        key, attempt = effect
        latest = attempt == state.effect_attempts[key]
        known = (
            None if latest and key in state.open_effects else latest and getattr(state.effects[key], "happened", True)
        )
        if (yield from _is_news(runner, state.key(key), known, happened)):
            yield from go_on(runner, state.place, e.EffectFinished(key, plain(result), happened, by.id))


def _call_keyed(state: State, key: str) -> CallRecord | None:
    return next(
        (each for each in reversed(state.records.values()) if each.attempts and state.key(each.id) == key), None
    )


def _effect_named(state: State, name: str) -> tuple[str, int] | None:
    """The key and the attempt of the node's own write that has this id."""
    attempts = ((key, n + 1) for key, count in state.effect_attempts.items() for n in range(count))
    return next((each for each in attempts if state.effect_id(*each) == name), None)


def _is_news(runner: Runner, key: str, known: bool | None, happened: bool) -> Task[bool]:
    """Whether the write is still unsettled. A verdict that contradicts what is known is refused."""
    if known is not None:
        if known != happened:
            raise CommandRefused(f"That write is already settled: it {'happened' if known else 'did not happen'}.")
        yield from recover(runner)
    elif not happened and (job := stragglers.get(key)) and job.error is None:
        news = "has since returned, so it did happen" if job.done else "is still running, and may yet happen"
        raise CommandRefused(f"That write {news}. Call resume() once it has ended.")
    return known is None


def _reconcile_call(runner: Runner, record: CallRecord, happened: bool, by: Principal, result: Any) -> Task[None]:
    state = runner.state
    if not (yield from _is_news(runner, state.key(record.id), None if record.doubts else record.succeeded, happened)):
        return
    yield from go_on(runner, state.place)
    if happened:
        value = "A person confirmed that this happened." if result is None else plain(result)
        redacted = state.agent.redacted(record.tool, value)
        runner.journal.record(e.CallFinished(record.id, "ok", value, redacted, settled_by=by.id))
    else:
        message = "A person checked: this did not happen."
        failed = e.failure(record.id, "error", "did_not_happen", message, retryable=True, settled_by=by.id)
        yield from runner.journal.commit(failed, ledgers.releases(state, record))
