"""What runs must know of each other's calls: the identities of writes, and running totals.

A call is judged on the ledgers as they were read, and its intent is stored only if none has grown since.
"""

import json
from collections import deque
from dataclasses import dataclass, field, replace
from decimal import Decimal

from .plain import digest, dumps
from .requests import Stored, Task
from .state import CallRecord, State
from .storage import Claim
from .tool import Tool


@dataclass
class Ledger:
    """A worker's copy of a ledger, with the sums of its amounts."""

    length: int = 0
    held: dict[str, Claim] = field(default_factory=dict)
    sums: dict[str, Decimal] = field(default_factory=dict)
    _by_age: deque[Claim] = field(default_factory=deque)

    def take(self, claim: Claim) -> None:
        self._drop(claim.call)
        if not claim.released:
            self.held[claim.call] = claim
            self._by_age.append(claim)
            self._count(claim, 1)

    def forget_before(self, time: float) -> None:
        while self._by_age and self._by_age[0].at < time:
            if self.held.get((old := self._by_age.popleft()).call) is old:
                self._drop(old.call)

    def _drop(self, call: str) -> None:
        if earlier := self.held.pop(call, None):
            self._count(earlier, -1)

    def _count(self, claim: Claim, sign: int) -> None:
        for name, amount in amounts(claim).items():
            self.sums[name] = self.sums.get(name, Decimal(0)) + sign * amount


def amounts(claim: Claim) -> dict[str, Decimal]:
    if not (claim.keep_note and claim.note):
        return {}
    return {name: Decimal(amount) for name, amount in json.loads(claim.note).items()}


def read(state: State, record: CallRecord, key: str, window: float | None = None) -> Task[Ledger]:
    """The ledger as it now is, or the last `window` seconds of it. The call's intent will depend on it."""
    # Totals are read again and again, so only their new rows are fetched.
    ledger: Ledger = state.cache.setdefault((key, window), Ledger()) if ":total:" in key else Ledger()
    since = state.now - window if window else 0.0
    ledger.length, rows = yield Stored(state.agent.checkpointer.ledger, (key, ledger.length, since))
    for claim in rows:
        ledger.take(claim)
    ledger.forget_before(since)
    record.positions = {key: ledger.length, **(record.positions or {})}
    return ledger


def identity(state: State, record: CallRecord, tool: Tool) -> str:
    """The key of the ledger that every write which is "the same" as this one shares."""
    if record.identity is None:
        arguments, tenant = state.parsed(record).canonical, state.principal.tenant
        if tool.key:
            record.identity = "tenant:write:" + digest(tenant, tool.name, {k: arguments.get(k) for k in tool.key})
        else:
            record.identity = "run:write:" + digest(tenant, state.started.family, tool.name, arguments)
    return record.identity


def total_key(state: State, tool: str, per: str) -> str:
    owner = state.started.family if per == "run" else state.principal.id
    return f"{per}:total:{digest(state.principal.tenant, owner, tool)}"


def _row(state: State, record: CallRecord, key: str, note: str) -> Claim:
    family = state.started.family if key.startswith("run:") else None
    position = (record.positions or {}).get(key)
    return Claim(key, state.key(record.id), state.id, state.now, note, family, ":total:" in key, False, position)


def claims(state: State, record: CallRecord, tool: Tool) -> list[Claim]:
    """The rows that go with the call's intent."""
    call = state.call(record)
    totals: dict[str, dict[str, str]] = {}
    if tool.effect == "write" and state.started.parent:
        # The parent may keep a total that this agent's own policy does not mention.
        numbers = {k: v for k, v in call.arguments.items() if type(v) in (int, float, Decimal) and v > 0}
        totals["run"] = {name: str(value) for name, value in numbers.items()}
    for condition in tool.conditions:
        if tally := condition.tally(tool, call):
            totals.setdefault(tally[0], {})[tally[1]] = str(tally[2])
    rows = [_row(state, record, total_key(state, tool.name, per), dumps(note)) for per, note in totals.items()]
    if tool.effect == "write" and not tool.repeatable:
        rows.append(_row(state, record, identity(state, record, tool), dumps({"call": record.id})))
    return rows


def releases(state: State, record: CallRecord) -> list[Claim]:
    """A write that is known not to have happened holds no identity, and counts towards no total."""
    keys = record.intent.ledgers if record.intent else ()
    return [replace(_row(state, record, key, ""), released=True, position=None) for key in keys]
