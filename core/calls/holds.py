"""The emergency stop. Holds are rows of one ledger, which every worker reads before each send."""

import json

from ..data.value_class import value_class
from ..journal.events import WriteHeld
from ..storage import Claim
from ..tasks.requests import OnHold, Stored, Task
from .state import CallState
from .toolbox import Toolbox

LEDGER = "store:holds"


@value_class
class WriteHold:
    """An order not to send some writes. It binds every agent on the store until it is lifted."""

    id: str
    tool: str | None  # None for all writes
    tenant: str | None  # None for everyone
    by: str
    at: float
    reason: str
    lifted_by: str | None = None
    lifted_at: float | None = None

    def covers(self, tool: str, tenant: str | None) -> bool:
        """Whether this hold is in force, and stops that tool for that tenant."""
        return self.lifted_by is None and self.tool in (None, tool) and self.tenant in (None, tenant)


def read_holds(agent: Toolbox) -> Task[tuple[int, dict[str, WriteHold]]]:
    """The ledger's length, and every hold there has been, by its id. Only the rows that are new are read."""
    known: tuple[int, dict[str, WriteHold]] = agent.cache.get(LEDGER) or (0, {})
    rows: list[Claim]
    length, rows = yield Stored(agent.checkpointer.ledger, (LEDGER, known[0]))
    if length < known[0]:  # the store was restored from a backup
        agent.cache.pop(LEDGER, None)
        return (yield from read_holds(agent))
    if rows:
        holds = (WriteHold(**json.loads(row.note)) for row in rows)
        known = agent.cache[LEDGER] = known[0] + len(rows), known[1] | {each.id: each for each in holds}
    return known


def is_held(agent: Toolbox, tool: str, tenant: str | None) -> Task[bool]:
    _, holds = yield from read_holds(agent)
    return bool(holds) and any(each.covers(tool, tenant) for each in holds.values())


def must_wait(state: CallState, call: str, tool: str) -> Task[bool]:
    """Whether a write is held, which is then journaled. `call` is a call's id, or the key of a node's own write."""
    if not (yield from is_held(state.agent, tool, state.principal.tenant)):
        return False
    if call not in state.calls.on_hold:
        yield WriteHeld(call, tool)
    return True


def check_not_held(state: CallState, call: str, tool: str) -> Task[None]:
    if (yield from must_wait(state, call, tool)):
        raise OnHold(tool)
