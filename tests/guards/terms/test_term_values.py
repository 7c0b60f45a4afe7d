"""What terms evaluate to: three values, money, dates and typed results."""

import decimal
import operator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from random import Random
from typing import NamedTuple

import pytest
from pydantic import BaseModel, Field
from support.ruled import attempt, pay, record, truth
from typing_extensions import TypedDict

from interlock import DefinitionError
from interlock.guards import Above, Arg, If, rule


def number(chance, depth):
    """A random function that works alike on a term and on a plain record."""
    if not depth or chance.random() < 0.5:
        return operator.itemgetter(chance.choice("abc"))
    apply = chance.choice([operator.add, operator.sub, operator.mul])
    left, right = number(chance, depth - 1), number(chance, depth - 1)
    return lambda row: apply(left(row), right(row))


def condition(chance, depth):
    if not depth:
        apply = chance.choice([operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge])
        left, right = number(chance, 2), number(chance, 1)
    else:
        apply = chance.choice([operator.and_, operator.or_, lambda one, _: not one if type(one) is bool else ~one])
        left, right = condition(chance, depth - 1), condition(chance, chance.randrange(depth))
    return lambda row: apply(left(row), right(row))


@pytest.mark.parametrize("seed", range(40))
def test_a_random_rule_agrees_with_python_and_an_unknown_value_permits_nothing_more(seed):
    chance = Random(seed)
    read, row = condition(chance, chance.randrange(4)), {key: Decimal(chance.randint(-4, 4)) / 2 for key in "abc"}
    assert truth(read(record(row))) is read(row)
    for key in row:
        spoiled = {**row, key: chance.choice([None, [], {}])}
        assert truth(read(record(spoiled))) in (None, read(row))


ROW = record({"yes": 1, "no": 0, "none": None, "text": "x", "list": [1, None], "nan": "NaN", "flag": True})
YES, NO, UNKNOWN = ROW["yes"] == 1, ROW["no"] == 1, ROW["gone"] == 1
TIMES = record({"day": "2027-01-02", "naive": "2027-01-02T23:00:00", "zoned": "2027-01-03T01:00:00+02:00"})
CASES = {
    "true or unknown": (YES | UNKNOWN, True),
    "unknown or true": (UNKNOWN | YES, True),
    "false or unknown": (NO | UNKNOWN, None),
    "unknown and false": (UNKNOWN & NO, False),
    "true and unknown": (YES & UNKNOWN, None),
    "a missing field differs from nothing": (ROW["gone"] != 1, None),
    "two missing fields": (ROW["gone"] == ROW["lost"], None),
    "two empty fields": (ROW["none"] == ROW["none"], None),
    "text against a number": (ROW["text"] != 1, None),
    "a bool against a number": (ROW["flag"] == 1, None),
    "not a number": (ROW["nan"] > 1, None),
    "a missing field exists": (ROW["gone"].exists(), False),
    "zero exists": (ROW["no"].exists(), True),
    "a missing field is in": (ROW["gone"].is_in([1]), None),
    "a wrong type is in": (ROW["yes"].is_in(["a"]), None),
    "a list with a hole may hold it": (ROW["list"].contains(2), None),
    "a list with a hole holds it": (ROW["yes"].is_in(ROW["list"]), True),
    "text is no list": (Arg("order").is_in(record({"allowed": "AB"})["allowed"]), None),
    "text contains a piece": (record({"note": "AB"})["note"].contains(Arg("order")), True),
    "a place far outside a list": (ROW["list"][Arg("amount") * Decimal("1E+300")].exists(), False),
    "a third of a duration": ((TIMES["day"] - date(2026, 12, 30)) / 3 == timedelta(days=1), True),
    "a huge multiple of a duration": (Arg("amount") * Decimal("1E+300") * timedelta(1) > timedelta(1), None),
    "division by zero": (ROW["yes"] / ROW["no"] > 0, None),
    "a sum with a hole": (ROW["list"].sum() < 5, None),
    "all with a hole": (ROW["list"].all(lambda each: each > 0), None),
    "any with a hole": (ROW["list"].any(lambda each: each > 0), True),
    "a filter with a hole": (ROW["list"].where(lambda each: each > 5).count() == 0, None),
    "a choice on unknown": (If(UNKNOWN, 1, 2) > 0, None),
    "a choice": (If(NO, ROW["gone"], 2) == 2, True),
    "floats add as they are written": (record({"a": 0.1})["a"] + 0.2 == Decimal("0.3"), True),
    "text holds a number": (record({"a": "9.50"})["a"] < 10, True),
    "a date against an instant": (TIMES["naive"] == date(2027, 1, 2), True),
    "no zone is UTC": (TIMES["naive"] == datetime(2027, 1, 2, 23, tzinfo=UTC), True),
    "another zone": (TIMES["zoned"] == datetime(2027, 1, 2, 23), True),
    "a duration": (TIMES["day"] + timedelta(days=30) == date(2027, 2, 1), True),
    "past the last date": (TIMES["day"] + timedelta(days=9_999_999) > date(2027, 2, 1), None),
}


@pytest.mark.parametrize("name", CASES)
def test_the_value_of(name):
    term, expected = CASES[name]
    assert truth(term) is expected


@pytest.mark.parametrize("option", ["deny", "ask"])
def test_a_rule_that_ends_unknown_denies_and_asks_nobody(option):
    paid, run = attempt(**{option: UNKNOWN | Above("amount", 100)})
    assert (paid, list(run.approvals)) == ([], [])
    assert attempt(**{option: UNKNOWN & Above("amount", 100)})[0] == ["A"]


@rule("it breaks")
def breaks(ctx, call):
    raise RuntimeError


@pytest.mark.parametrize("bad", [breaks, Above("amount", 100)], ids=["raises", "bad amount"])
def test_a_broken_condition_denies_whatever_stands_beside_it(bad):
    for policy in ({"deny": NO & bad}, {"deny": bad & NO}, {"ask": YES | bad}, {"require": [YES | bad]}):
        paid, run = attempt(script=[pay(amount=-1)], **policy)
        assert (paid, list(run.approvals)) == ([], [])


def test_money_is_exact_under_any_decimal_context():
    with decimal.localcontext(prec=2, traps=[decimal.Inexact, decimal.FloatOperation]):
        rules = Arg("amount") + Decimal("0.01") <= 1000, -Arg("amount") * 3 >= -3000.0
        assert attempt(*rules, script=[pay("A", "999.99"), pay("B", "999.991")])[0] == ["A"]


class Status(Enum):
    LOST = "lost"


class Model(BaseModel):
    total: Decimal = Field(alias="orderTotal")
    status: Status


@dataclass
class Data:
    total: "Decimal"
    status: "Status"


class Typed(TypedDict):
    total: Decimal
    status: Status


class Named(NamedTuple):
    total: Decimal
    status: Status


@pytest.mark.parametrize("kind", [Model, Data, Typed, Named])
def test_a_typed_result_keeps_its_types_and_has_its_fields_checked(kind):
    total = "orderTotal" if kind is Model else "total"  # a field goes by the name that the model sees
    value = kind(**{total: Decimal("9.50"), "status": Status.LOST})
    for order in (record(value, kind), record(value, kind | None), record([value], list[kind])[0]):
        assert truth((order[total] < 10) & (order["status"] == Status.LOST)) is True
        with pytest.raises(DefinitionError, match="totl"):
            attempt(order["totl"] < 10)
        with pytest.raises(DefinitionError):
            attempt(order[total] < date(2027, 1, 1))
