"""The running totals that rules read, and what a call adds to them.

The store keeps the sums. A call's intent carries its amounts, and a ceiling for each sum that its verdict rests on.
A store that keeps no sums has the total's ledger read instead, and takes the intent only if that has not grown.
"""

from collections.abc import Iterable
from decimal import Decimal
from functools import reduce

from ..data.decimals import UPWARD, summable
from ..data.plain import digest_of_names, dumps, readable
from ..policy.case import Tally
from ..storage import CappedClaim, Ceiling, Claim
from ..tasks.requests import Stored, Task
from . import ledgers
from .record import CallRecord, Judgement
from .state import CallState


def _key(state: CallState, tool: str, per: str, value: str = "") -> str:
    owner = state.started.family if per == "run" else state.principal.id if per == "principal" else value
    return f"{per}:total:{digest_of_names(state.principal.tenant, owner, tool)}"


def _since(state: CallState, window: float | None) -> float:
    return max(0.0, state.now - window) if window else 0.0


def _judgement(record: CallRecord) -> Judgement:
    assert record.judgement
    return record.judgement


def count(state: CallState, record: CallRecord, tally: Tally) -> None:
    _judgement(record).tallies[_key(state, record.tool, tally.per, tally.owner), tally.name] = tally.amount


def rely_on(state: CallState, record: CallRecord, tally: Tally, window: float | None, most: Decimal) -> None:
    count(state, record, tally)
    ceilings = _judgement(record).ceilings.setdefault(_key(state, record.tool, tally.per, tally.owner), {})
    ceilings[Ceiling(tally.name, _since(state, window), most)] = None


def total(state: CallState, record: CallRecord, tally: Tally, window: float | None) -> Task[Decimal]:
    """What has been sent, what the calls ahead in the turn will send, and this call's amount."""
    key, since = _key(state, record.tool, tally.per, tally.owner), _since(state, window)
    own = state.key(record.id) if record.attempts.intent else None
    if read_total := getattr(state.agent.checkpointer, "read_total", None):
        sent = yield Stored(read_total, (key, tally.name, since, own))
    else:
        length, rows = yield Stored(state.agent.checkpointer.ledger, (key, 0, since))
        _judgement(record).ledger_lengths.setdefault(key, length)
        sent = _add_up((row for row in ledgers.held(rows).values() if row.call != own), tally.name)
    ahead = state.ahead(record).summary(_add_tallies).get((key, tally.name), 0)
    if ahead:
        rests_on(state, record, state.ahead_of(record)[-1])
    # This is never less than the store will make it, or the store could refuse the same verdict for ever.
    return UPWARD.add(UPWARD.add(sent, ahead), max(tally.amount, summable(tally.amount)))


def rests_on(state: CallState, record: CallRecord, ahead: CallRecord) -> None:
    """Have a write judged again in its turn, since its verdict counts a call ahead of it that may never run."""
    if state.is_write(record) and not state.is_running(ahead):
        _judgement(record).is_provisional = True


def _add_up(rows: Iterable[Claim], name: str) -> Decimal:
    return reduce(UPWARD.add, (row.amounts().get(name, Decimal(0)) for row in rows), Decimal(0))


def _add_tallies(sums: dict[tuple[str, str], Decimal], state: CallState, record: CallRecord) -> None:
    if record.phase in ("waiting", "permitted") and record.judgement:
        for which, amount in record.judgement.tallies.items():
            sums[which] = UPWARD.add(sums.get(which, 0), amount)


def claims(state: CallState, record: CallRecord) -> list[Claim]:
    """The rows by which a call counts towards every total that its run's agents keep for a tool of its name."""
    own, judgement = state.tool(record), record.judgement or Judgement(state.calls.version)
    added = dict(judgement.tallies)
    for tool in state.lineage[0].agent.namesakes.get(record.tool, ()):
        for condition in tool.conditions:
            try:
                tallies = condition.tallies(state.call(record), tool.conditions)
            except Exception:
                if tool is own:
                    raise
                continue  # another agent's tool may measure an argument that this one lacks
            for per, name, amount in tallies:
                added.setdefault((_key(state, record.tool, per), name), amount)
    if not added:
        return []
    notes: dict[str, dict[str, str]] = {}
    for (key, name), amount in added.items():
        notes.setdefault(key, {})[name] = f"{amount:E}" if abs(amount.adjusted()) > 40 else f"{amount:f}"
    rows = [ledgers.row(state, record, key, readable(note, dumps)) for key, note in notes.items()]
    if not hasattr(state.agent.checkpointer, "read_total"):
        return rows
    return [CappedClaim(**vars(row), ceilings=tuple(judgement.ceilings.get(row.key, ()))) for row in rows]
