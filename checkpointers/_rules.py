"""The errors and the checks of claims that all three checkpointers share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import ROUND_FLOOR, Decimal

from ..core.data.decimals import EXACT, FINEST
from ..core.errors import HoldLost, RunBusy, StorageError
from ..core.storage import CappedClaim, Claim, Hold

_BEYOND_ANY_SUM = Decimal("1E+500")


def busy(run_id: str) -> RunBusy:
    return RunBusy(f"Another worker holds run {run_id!r}. Try again when it has finished.")


def lost(hold: Hold) -> HoldLost:
    return HoldLost(f"This worker no longer holds run {hold.run_id!r}, so nothing was stored.")


def misplaced(hold: Hold, position: int, length: int) -> StorageError:
    return StorageError(f"The next entry of run {hold.run_id!r} is number {length}, not {position}.")


def as_row(it: Claim, position: int) -> Claim:
    """A claim as its ledger gives it back."""
    return Claim(it.key, it.call, it.run_id, it.at, it.note, it.family, it.keep_note, it.released, position)


def erased(claim: Claim) -> Claim:
    """What is left of a claim when its run is erased."""
    return replace(claim, run_id="") if claim.keep_note else replace(claim, run_id="", note="", family=None)


def lengths_read(claims: Sequence[Claim]) -> dict[str, int]:
    """The length that each ledger must have before the append. If claims disagree, the shortest counts."""
    lengths: dict[str, int] = {}
    for claim in claims:
        if claim.position is not None:
            lengths[claim.key] = min(claim.position, lengths.get(claim.key, claim.position))
    return lengths


def rooms(claim: Claim) -> Iterator[tuple[str, float, Decimal]]:
    """For each of a claim's ceilings: its name, its time, and the most that the other calls' amounts may come to."""
    if isinstance(claim, CappedClaim) and claim.ceilings:
        amounts = claim.amounts()
        for ceiling in claim.ceilings:
            # A ceiling may be any number, and a Postgres numeric may not. No sum lies between it and this one.
            most = max(min(ceiling.most, _BEYOND_ANY_SUM), Decimal(-1)).quantize(FINEST, ROUND_FLOOR, EXACT)
            yield ceiling.name, ceiling.since, EXACT.subtract(most, amounts.get(ceiling.name, 0))
