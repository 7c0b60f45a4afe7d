"""Erasing all that a store holds about one principal, whichever agent it was for."""

import json
from collections.abc import Collection
from typing import Any

from . import holding
from .data.value_class import value_class
from .errors import CommandRefused, DefinitionError
from .principal import ANONYMOUS, Principal
from .state.definition import Definition
from .state.loading import load_cached
from .storage import Hold, Letter, Query
from .tasks.requests import Stored, Task
from .turns.memory import forget
from .upkeep import all_headers

_Mail = list[tuple[str, Letter, dict[str, Any]]]  # each letter, with its mailbox and its content


@value_class
class Erased:
    """How much went. `letters` are those that lay outside the mailboxes of the runs."""

    runs: int
    memos: int
    letters: int


def erase(agent: Definition, principal: Principal) -> Task[Erased]:
    """Every run is locked and checked before any is erased. After a crash, erasing again finishes the job."""
    store = agent.checkpointer
    if not isinstance(principal, Principal):
        raise DefinitionError(f"erase() takes a Principal, not {principal!r:.60}.")
    if principal.id == ANONYMOUS.id:
        raise CommandRefused("Anonymous runs may be many people's. Delete them by id, or prune them.")
    if not (hasattr(store, "erase") and hasattr(store, "mailboxes")):
        raise DefinitionError(f"{type(store).__name__} cannot erase a principal: add the methods erase and mailboxes.")
    listed = yield from all_headers(agent, Query(principal=principal.id, tenants=(principal.tenant,)))
    runs = [each.id for each in listed if each.agent != holding.AGENT]
    unstarted = yield from _sent_to_no_run(agent, principal)
    holds: list[Hold] = []
    try:
        depths = {}
        for run_id in dict.fromkeys([*runs, *(box for box, _, content in unstarted if "command" in content)]):
            holds.append((yield Stored(store.acquire, (run_id,))))
            depths[run_id] = yield from _check(agent, run_id, principal)
        letters = {(box, letter.id) for box, letter, _ in [*unstarted, *(yield from _about(agent, depths))]}
        for box, letter_id in letters:
            yield Stored(store.discard, (box, letter_id))
        # Sub-agents' runs go first, so that a crash leaves none without its parent.
        for hold in sorted(holds, key=lambda each: -depths[each.run_id]):
            yield Stored(store.erase, (hold,))
    finally:
        for hold in holds:
            yield Stored(store.release, (hold,))
    return Erased(len(runs), (yield from forget(agent, principal, None)), len(letters))


def _check(agent: Definition, run_id: str, principal: Principal) -> Task[int]:
    """Refuse unless a held run can go, and give its depth among sub-agents."""
    state = yield from load_cached(agent, run_id)
    if not state.events:
        return 0
    if (state.principal.id, state.principal.tenant) != (principal.id, principal.tenant):
        raise CommandRefused(f"Run {run_id} has just been started for someone else. Nothing was erased: try again.")
    if state.has_unknown_write or (state.stop is None and state.started.parent is None):
        raise CommandRefused(
            f"Run {run_id} is {state.status}: a write may be unsettled. Settle or cancel it first. Nothing was erased."
        )
    return state.started.depth


def _mail(agent: Definition) -> Task[_Mail]:
    store: Any = agent.checkpointer
    found: _Mail = []
    for box in (yield Stored(store.mailboxes, ())):
        found += [(box, letter, json.loads(letter.text)) for letter in (yield Stored(store.mailbox, (box,)))]
    return [each for each in found if isinstance(each[2], dict)]


def _sent_to_no_run(agent: Definition, principal: Principal) -> Task[_Mail]:
    """The principal's commands for runs that have not begun. Format 1 kept a command's fields under `arguments`."""
    found: _Mail = []
    for box, letter, content in (yield from _mail(agent)):
        fields = content.get("command") or content.get("arguments") or {}
        by = fields.get("by") or fields.get("principal") or {}
        is_theirs = (by.get("id"), by.get("tenant")) == (principal.id, principal.tenant)
        if is_theirs and not (yield Stored(agent.checkpointer.read, (box,))):
            found.append((box, letter, content))
    return found


def _about(agent: Definition, run_ids: Collection[str]) -> Task[_Mail]:
    """The letters in shared mailboxes that name one of these runs: notices, and Temporal's list of commands."""
    mail = yield from _mail(agent)
    return [
        (box, letter, content) for box, letter, content in mail if content.get("run", content.get("run_id")) in run_ids
    ]
