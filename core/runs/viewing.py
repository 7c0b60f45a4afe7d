"""Reading a run for a person.

A journal names the earlier writes that a call would repeat only by a digest, since they may be another customer's.
They are looked up here, each time, for whoever is looking.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..calls import repeats
from ..calls.record import CallRecord
from ..errors import DefinitionError, RunNotFound
from ..policy.call import Invalid
from ..principal import ANONYMOUS, Principal, check_name
from ..state.definition import Definition
from ..state.loading import keep, load, load_cached
from ..state.run_state import RunState
from ..tasks.requests import Task
from .access import check_sees, is_customer, may_answer
from .reports import report_of
from .run import Run, run_of, without_look_ups
from .waits import Approval

_DESCRIBED = 5  # the latest earlier writes, which an approver is shown in full


def get(agent: Definition, run_id: str, by: Principal | None) -> Task[Run]:
    """The run as it is stored, and as `by` may see it."""
    check_name("A run's id", run_id)
    state = yield from load_cached(agent, run_id)
    check_sees(state, by)
    run = yield from shown_to(run_of(state, kept := state.handed_on()), state, by)
    keep(state, kept)
    return run


def find_run(state: RunState, test: Callable[[RunState], bool]) -> Task[tuple[RunState, list[CallRecord]] | None]:
    """The run that passes the test, among this one and its sub-agents', with the calls that lead down to it."""
    if test(state):
        return state, []
    for record in reversed(state.calls.records.values()):
        if record.child and (record.child.usage or record.result is None):
            try:
                child = yield from load(state.agent.child(record.tool), record.child.run)
            except RunNotFound:
                continue
            if found := (yield from find_run(child, test)):
                return found[0], [record, *found[1]]
    return None


def shown_to(run: Run, state: RunState, viewer: Principal | None) -> Task[Run]:
    """The run as a viewer may see it. A customer is shown no reviewer's name.

    An approval's earlier writes are filled in: all for its approver, and for others only the principal's own.
    """
    if viewer and viewer.id == run.principal.id:
        run = without_look_ups(run)
    elif viewer:
        run = replace(run, _is_for_staff=True)
    if is_customer(viewer, run.principal):
        next_step = "Nothing is left to do." if state.position.closed else run.next_step
        run = replace(run, approvals=[replace(each, granted_by=()) for each in run.approvals], next_step=next_step)
    if not any(each.earlier for each in run.approvals):
        return run
    approvals = []
    for approval in run.approvals:
        if viewer and viewer.id == run.principal.id:
            approval = replace(approval, earlier=())
        elif approval.earlier:
            sees_all = viewer is not None and may_answer(viewer, run.principal, approval.scope)
            approval = replace(approval, earlier=(yield from _earlier(state, approval, sees_all)))
        approvals.append(approval)
    return replace(run, approvals=approvals)


def _earlier(root: RunState, approval: Approval, sees_all: bool) -> Task[list[Mapping[str, Any]]]:
    try:
        found = yield from find_run(root, lambda each: approval.id in each.calls.approvals)
        if found is None:
            return list(approval.earlier)
        state, record = found[0], found[0].calls.records[approval.call_id]
        writes = {repeats.reference(each): each for each in (yield from repeats.earlier(state, record))}
    except (Invalid, DefinitionError):  # its tool has changed, so the approval is stale anyway
        return list(approval.earlier)
    shown: list[Mapping[str, Any]] = []
    for place, named in enumerate(approval.earlier):
        write, details = writes.get(named["key"]), None
        if write and write.note and len(approval.earlier) - place <= _DESCRIBED:
            details = yield from _details(state, write.run_id, write.call, write.note, sees_all)
        # Anonymous runs share an id, and may be different people's.
        is_own = details and details["principal"] == state.principal.id
        is_own = is_own and (state.principal.id != ANONYMOUS.id or bool(write and write.run_id == state.id))
        if write and (sees_all or is_own):
            where = {"run_id": write.run_id} if write.note else {}  # a deleted run's row has no note
            shown.append({"key": write.call, "at": write.at, **where, **(details or {})})
        else:
            shown.append(named)
    return shown


def _details(state: RunState, run_id: str, key: str, note: str, is_approver: bool) -> Task[dict[str, Any] | None]:
    try:
        other = state if run_id == state.id else (yield from load(state.agent, run_id))
    except RunNotFound:
        return None
    record = other.calls.records.get(json.loads(note).get("call"))
    if record is None or other.key(record.id) != key:  # the run was deleted, and its id used again
        return None
    report = report_of(record)
    return {
        "principal": other.principal.id,
        "arguments": report.arguments,
        "outcome": report.outcome,
        "result": record.shown if record.result and not is_approver else report.result,
    }
