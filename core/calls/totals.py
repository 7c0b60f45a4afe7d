"""The running totals that terms read, and what a call adds to them."""

from decimal import Decimal

from ..data.decimals import UPWARD
from ..policy.case import Tally
from ..tasks.requests import Task
from . import ledgers
from .record import CallRecord
from .state import CallState


def total(state: CallState, record: CallRecord, tally: Tally, window: float | None) -> Task[Decimal]:
    """What has been sent, what the calls ahead in the turn will send, and this call's amount."""
    key = ledgers.total_key(state, record.tool, tally.per, tally.owner)
    ledger = yield from ledgers.read_totals(state, record, key, window)
    found = UPWARD.add(ledger.sums.get(tally.name, 0), tally.amount)
    if record.attempts.intent and (own := ledger.held.get(state.key(record.id))):
        found = UPWARD.subtract(found, ledgers.amounts(own).get(tally.name, 0))
    for other in state.ahead_of(record):
        if other.tool == record.tool and other.phase in ("waiting", "permitted") and other.judgement:
            found = UPWARD.add(found, other.judgement.tallies.get((key, tally.name), 0))
    return found
