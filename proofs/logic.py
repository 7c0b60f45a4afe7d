"""Formulas that fold their constants, and a solver with limits on its time and memory."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any, TypeAlias

import z3

Truth: TypeAlias = Any  # a bool, or a formula of z3's
Expr: TypeAlias = Any
MAX_MEGABYTES = 2000
_VARIABLE = re.compile(r"\b[sig]_[0-9]+\b")


class GaveUp(Exception):
    """A question was not answered within the limits."""


def _array(parts: Sequence[Expr]) -> Any:
    return (z3.Ast * len(parts))(*(part.as_ast() for part in parts))


def _joined(make: Any, parts: Sequence[Expr]) -> Expr:
    """z3's C functions are several times quicker than its Python ones, which look for a common sort of the parts."""
    return z3.BoolRef(make(parts[0].ctx_ref(), len(parts), _array(parts)))


def both(*parts: Truth) -> Truth:
    if any(part is False for part in parts):
        return False
    left = [part for part in parts if part is not True]
    return _joined(z3.Z3_mk_and, left) if len(left) > 1 else left[0] if left else True


def either(*parts: Truth) -> Truth:
    if any(part is True for part in parts):
        return True
    left = [part for part in parts if part is not False]
    return _joined(z3.Z3_mk_or, left) if len(left) > 1 else left[0] if left else False


def no(part: Truth) -> Truth:
    return not part if isinstance(part, bool) else z3.BoolRef(z3.Z3_mk_not(part.ctx_ref(), part.as_ast()))


def implies(premise: Truth, conclusion: Truth) -> Truth:
    return True if conclusion is True else either(no(premise), conclusion)


def choose(test: Truth, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(test, bool):
        return then if test else otherwise
    if isinstance(then, bool) or isinstance(otherwise, bool):
        return either(both(test, then), both(no(test), otherwise))
    return then if then is otherwise else z3.If(test, then, otherwise)


def formula(truth: Truth) -> Expr:
    return z3.BoolVal(truth) if isinstance(truth, bool) else truth


@cache
def real(number: int | Decimal | Fraction) -> Expr:
    return z3.RealVal(str(Fraction(number)))


@cache
def _function(name: str, arity: int) -> Expr:
    return z3.Function(f"{name}/{arity}", *[z3.RealSort()] * (arity + 1))


def applied(name: str, *arguments: Expr) -> Expr:
    """A number of which nothing is known, but that it is the same for the same name and arguments."""
    return _function(name, len(arguments))(*arguments)


def variables(expr: Truth) -> frozenset[str]:
    """The names in a formula: s_N for the state, i_N for what a step chooses, and g_N for what the last chooses."""
    return frozenset(() if isinstance(expr, bool) else _VARIABLE.findall(expr.sexpr()))


def replaced(expr: Expr, pairs: Sequence[tuple[Expr, Expr]]) -> Expr:
    if not pairs or isinstance(expr, bool):
        return expr
    old, new = zip(*pairs, strict=True)
    made = z3.Z3_substitute(expr.ctx_ref(), expr.as_ast(), len(pairs), _array(old), _array(new))
    kinds = z3.BoolRef, z3.ArithRef, z3.ArrayRef  # a table may be a lambda, which z3 takes for a formula
    return (z3.ArrayRef if isinstance(expr, z3.QuantifierRef) else next(it for it in kinds if isinstance(expr, it)))(
        made
    )


class Deadline:
    now = staticmethod(time.monotonic)

    def __init__(self, seconds: float) -> None:
        self._end = self.now() + seconds

    @contextmanager
    def share(self, fraction: float) -> Iterator[None]:
        """Within this block, only a part of the time that is left may be used."""
        end = self._end
        self._end -= max(end - self.now(), 0) * (1 - fraction)
        try:
            yield
        finally:
            self._end = end

    def left(self) -> float:
        """The seconds that remain. It raises `GaveUp` if there are none."""
        if (left := self._end - self.now()) <= 0:
            raise GaveUp("the time ran out")
        return left


class Solver:
    """Answers yes or no, or raises `GaveUp`."""

    def __init__(self, deadline: Deadline, *given: Truth) -> None:
        self._deadline, self._solver, self._names = deadline, z3.SimpleSolver(), 0
        self._solver.set(max_memory=MAX_MEGABYTES)
        self.add(*given)

    def add(self, *given: Truth) -> None:
        for each in (formula(each) for each in given if each is not True):
            z3.Z3_solver_assert(each.ctx_ref(), self._solver.solver, each.as_ast())

    def switch(self, truth: Truth) -> Expr:
        """A name that makes the formula hold, in the questions that assume it."""
        self._names += 1
        self.add(implies(name := z3.Bool(f"switch{self._names}"), truth))
        return name

    def allows(self, assumed: Iterable[Expr] = (), seconds: float = 1e6) -> bool:
        self._solver.set(timeout=int(min(self._deadline.left(), seconds) * 1000) + 1)
        names = list(assumed)
        try:
            answer = z3.CheckSatResult(
                z3.Z3_solver_check_assumptions(self._solver.ctx.ref(), self._solver.solver, len(names), _array(names))
            )
        except z3.Z3Exception as error:
            raise GaveUp(f"the solver stopped ({error})") from None
        if answer == z3.unknown:
            self._deadline.left()
            if "interrupted from keyboard" in (why := self._solver.reason_unknown()):
                raise KeyboardInterrupt
            raise GaveUp(f"the solver gave up ({why})")
        return bool(answer == z3.sat)

    def model(self) -> Any:
        return self._solver.model()

    def to_blame(self, assumed: Sequence[Expr]) -> list[int]:
        """After a no: the places of the assumptions that cannot hold together."""
        core = {each.get_id() for each in self._solver.unsat_core()}
        return [place for place, each in enumerate(assumed) if each.get_id() in core]


def greatest(deadline: Deadline, term: Expr, *given: Truth) -> Fraction | None:
    """The least number that the solver finds the term never to pass, or None. It is a guess, to be proved."""
    optimizer = z3.Optimize()
    optimizer.set(timeout=int(min(deadline.left(), 1) * 1000) + 1)
    optimizer.add([formula(each) for each in given])
    goal = optimizer.maximize(term)
    if optimizer.check() != z3.sat:
        return None
    infinite, finite, _ = (Fraction(each.as_string()) for each in goal.upper_values())
    return None if infinite else finite
