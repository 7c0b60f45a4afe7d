"""Placing and lifting holds on writes. Each act is a short run of its own, so the journal records who did it."""

from dataclasses import replace

from .calls.holds import LEDGER, WriteHold, read_holds
from .commands.command import check_text
from .data.plain import dumps
from .errors import CommandRefused, DefinitionError, NotPermitted, suggestion
from .journal import events as e
from .journal.codec import FORMAT, encode
from .principal import HOLD, Principal, check_name, new_id
from .state.definition import Definition
from .storage import Claim, Header, Hold
from .tasks.requests import Stored, Task

AGENT = "interlock holds"  # the agent that those runs belong to
MAX_REASON_CHARS = 2000


def holds(agent: Definition, by: Principal | None, lifted: bool = False) -> Task[list[WriteHold]]:
    """The holds that bear on this person's tenant, oldest first."""
    _, found = yield from read_holds(agent)
    tenant = by.tenant if by else None
    shown = (each for each in found.values() if tenant is None or each.tenant in (None, tenant))
    return [each for each in shown if lifted or each.lifted_by is None]


def place(agent: Definition, tool: str | None, tenant: str | None, by: Principal, reason: str) -> Task[WriteHold]:
    _check_may(by, tenant := by.tenant if tenant is None and isinstance(by, Principal) else tenant)
    check_text("A reason", reason, blank=True)
    if len(reason) > MAX_REASON_CHARS:
        raise DefinitionError(f"A reason may have {MAX_REASON_CHARS:,} characters.")
    writes = [name for name, each in agent.nameable.items() if each.effect == "write"]
    if tool is not None and tool not in writes:  # a misspelt name would hold nothing
        raise DefinitionError(f"{agent.name} has no write named {tool!r:.60}. {suggestion(str(tool), writes)}")
    for each in (yield from holds(agent, by)):
        if (each.tool, each.tenant, each.by, each.reason) == (tool, tenant, by.id, reason):
            return each
    hold = WriteHold(new_id(), tool, tenant, by.id, agent.clock.now(), reason)
    yield from _record(agent, hold, by, "held")
    return hold


def lift(agent: Definition, hold_id: str, by: Principal) -> Task[WriteHold]:
    _check_may(by, getattr(by, "tenant", None))
    hold = next((each for each in (yield from holds(agent, by, lifted=True)) if each.id == hold_id), None)
    if hold is None:
        raise CommandRefused(f"There is no hold {hold_id!r:.60}.")
    _check_may(by, hold.tenant)
    if hold.lifted_by is None:
        hold = replace(hold, lifted_by=by.id, lifted_at=agent.clock.now())
        yield from _record(agent, hold, by, "lifted")
    return hold


def _check_may(by: Principal, tenant: str | None) -> None:
    if not (isinstance(by, Principal) and HOLD in by.scopes):
        raise NotPermitted(f"To place or lift a hold, by= must name a Principal with the {HOLD} scope.")
    if tenant is not None:
        check_name("A tenant", tenant)
    if by.tenant not in (None, tenant):
        raise NotPermitted(f"{by.id} may place and lift holds only for the tenant {by.tenant}.")


def _record(agent: Definition, hold: WriteHold, by: Principal, act: str) -> Task[None]:
    store, run_id, now = agent.checkpointer, f"hold-{new_id()}", agent.clock.now()
    events = [
        e.RunStarted(AGENT, by.id, sorted(by.scopes), new_id(), run_id, now, by.tenant, format=FORMAT),
        e.Recorded("hold", vars(hold)),
        e.Stopped("completed", act, f"{by.id} {act} {hold.tool or 'all writes'} for {hold.tenant or 'everyone'}.", ""),
    ]
    header = Header(run_id, AGENT, "completed", act, by.id, by.tenant, run_id, None, now, now)
    row = Claim(LEDGER, run_id, run_id, now, dumps(vars(hold)), keep_note=True)
    lock: Hold = yield Stored(store.acquire, (run_id,))
    try:
        yield Stored(store.append, (lock, 0, encode(events), header, [row]))
    finally:
        yield Stored(store.release, (lock,))
