"""Decimal contexts of our own, so that no amount depends on the application's precision, rounding or traps."""

from decimal import (
    MAX_EMAX,
    MIN_EMIN,
    ROUND_CEILING,
    ROUND_HALF_EVEN,
    Context,
    DivisionByZero,
    InvalidOperation,
    Overflow,
)

# Sums and products of any real amounts are exact. The precision is finite so that a division ends.
EXACT = Context(1000, ROUND_HALF_EVEN, MIN_EMIN, MAX_EMAX, 1, 0, [], [InvalidOperation, DivisionByZero, Overflow])
# For totals: one that has too many digits is never understated.
UPWARD = EXACT.copy()
UPWARD.rounding = ROUND_CEILING
