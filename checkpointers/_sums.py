"""How all three checkpointers keep totals as sums.

Each amount is added to the bucket of time that it falls in, at each of five widths. The total since any moment is then
the amounts in the rest of that second, plus the seconds in the rest of that 64 seconds, and so on up. So a read is
exact and visits a bounded number of buckets, and amounts may come and go in any order of time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import reduce

from ..core.data.decimals import UPWARD
from ..core.storage import Claim

FAN_OUT = 64
WIDTHS = tuple(FAN_OUT**level for level in range(5))  # in seconds: from one to about half a year
_ZERO = Decimal(0)


def add_up(amounts: Iterable[Decimal]) -> Decimal:
    return reduce(UPWARD.add, amounts, _ZERO)


class Sum:
    """The amounts of one name in one total, in memory."""

    def __init__(self) -> None:
        self.amounts: dict[str, tuple[float, Decimal]] = {}  # the time and the amount, by call
        self._whole = _ZERO
        self._earliest = float("inf")
        # Each level holds its buckets under the wider bucket that they lie in. The first has one for each exact time.
        self._levels: list[defaultdict[float, dict[float, Decimal]]] = []
        self._unsorted: list[tuple[float, Decimal]] = []

    def put(self, call: str, at: float, amount: Decimal) -> None:
        if call in self.amounts:
            at = max(at, self.amounts[call][0])
            self.drop(call)
        self.amounts[call] = at, amount
        self._earliest = min(at, self._earliest)
        self._add(at, amount)

    def drop(self, call: str) -> None:
        if held := self.amounts.pop(call, None):
            self._add(held[0], held[1].copy_negate())

    def _add(self, at: float, amount: Decimal) -> None:
        self._whole = UPWARD.add(self._whole, amount)
        self._unsorted.append((at, amount))

    def _sort_into_buckets(self) -> None:
        """This is put off until a window is read, since most totals have none."""
        self._levels = self._levels or [defaultdict(dict) for _ in (0, *WIDTHS)]
        for at, amount in self._unsorted:
            for level, (bucket, wider) in zip(self._levels, _path(at), strict=True):
                beside = level[wider]
                beside[bucket] = UPWARD.add(beside[bucket], amount) if bucket in beside else amount
        self._unsorted.clear()

    def read(self, since: float, without: str | None) -> Decimal:
        total = self._whole if since <= self._earliest else add_up(self._since(since))
        if without in self.amounts and (own := self.amounts[without])[0] >= since:
            return UPWARD.subtract(total, own[1])
        return total

    def _since(self, since: float) -> Iterator[Decimal]:
        self._sort_into_buckets()
        yield self._levels[0].get(since // 1, {}).get(since, _ZERO)
        for level, (first, wider) in zip(self._levels, _path(since), strict=True):
            yield from (amount for bucket, amount in level.get(wider, {}).items() if bucket > first)

    def buckets(self) -> Iterator[tuple[int, float, Decimal]]:
        """The width, the number and the sum of each bucket."""
        self._sort_into_buckets()
        for width, level in zip(WIDTHS, self._levels[1:], strict=True):
            for beside in level.values():
                yield from ((width, bucket, amount) for bucket, amount in beside.items())


def _path(at: float) -> Iterator[tuple[float, float]]:
    """For each level, the bucket that a time lies in, and the wider one that holds it."""
    buckets = [at // width for width in WIDTHS]
    return zip([at, *buckets], [*buckets, 0], strict=True)


def take(sums: dict[str, Sum], claim: Claim) -> None:
    """Bring the sums of a total, by name, up to date with its ledger's next row."""
    if claim.released:
        for each in sums.values():
            each.drop(claim.call)
    for name, amount in claim.amounts().items():
        if name not in sums:
            sums[name] = Sum()
        sums[name].put(claim.call, claim.at, amount)
