"""Decimal contexts of our own, so that no amount depends on the application's precision, rounding or traps."""

from decimal import (
    MAX_EMAX,
    MIN_EMIN,
    ROUND_CEILING,
    ROUND_HALF_EVEN,
    Context,
    Decimal,
    DivisionByZero,
    InvalidOperation,
    Overflow,
)

# Sums and products of any real amounts are exact. The precision is finite so that a division ends.
EXACT = Context(1000, ROUND_HALF_EVEN, MIN_EMIN, MAX_EMAX, 1, 0, [], [InvalidOperation, DivisionByZero, Overflow])
# For totals: one that has too many digits is never understated.
UPWARD = EXACT.copy()
UPWARD.rounding = ROUND_CEILING

_LARGEST, FINEST = Decimal("1E+400"), Decimal("1E-400")


def summable(amount: Decimal) -> Decimal:
    """The amount as a total counts it: at most 1E+400, and rounded up to 400 places. Every float is left as it is.

    Sums of such amounts are exact, so taking one away again leaves no trace.
    """
    if amount >= _LARGEST:
        return _LARGEST
    if not amount:
        return Decimal(0)
    return UPWARD.quantize(amount, FINEST) if int(amount.as_tuple().exponent) < -400 else amount
