"""The errors and the ledger check that all three checkpointers share."""

from collections.abc import Sequence

from ..core.errors import HoldLost, RunBusy, StorageError
from ..core.storage import Claim, Hold


def busy(run_id: str) -> RunBusy:
    return RunBusy(f"Another worker holds run {run_id!r}. Try again when it has finished.")


def lost(hold: Hold) -> HoldLost:
    return HoldLost(f"This worker no longer holds run {hold.run_id!r}, so nothing was stored.")


def misplaced(hold: Hold, position: int, length: int) -> StorageError:
    return StorageError(f"The next entry of run {hold.run_id!r} is number {length}, not {position}.")


def lengths_read(claims: Sequence[Claim]) -> dict[str, int]:
    """The length that each ledger must have before the append. If claims disagree, the shortest counts."""
    lengths: dict[str, int] = {}
    for claim in claims:
        if claim.position is not None:
            lengths[claim.key] = min(claim.position, lengths.get(claim.key, claim.position))
    return lengths
