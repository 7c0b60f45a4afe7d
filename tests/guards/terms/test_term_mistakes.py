"""Rules that are refused where they are defined."""

import operator
from functools import reduce
from typing import Literal

import pytest
from support.ruled import attempt, record

from interlock import DefinitionError
from interlock.guards import Arg, Called, Lookup, Now, Total, User

AMOUNT = Arg("amount")
MISTAKES = {
    "a chain": (lambda: 1 < AMOUNT < 5, "&"),
    "and": (lambda: AMOUNT > 1 and AMOUNT < 5, "&"),
    "or": (lambda: AMOUNT > 1 or AMOUNT < 5, r"\|"),
    "not": (lambda: not AMOUNT > 1, "~"),
    "in a list": (lambda: AMOUNT in [1, 2], "is_in"),
    "in a set": (lambda: AMOUNT in {1, 2}, "is_in"),
    "in a term": (lambda: "a" in Arg("order"), "contains"),
    "an f-string": (lambda: Arg("order") == f"{AMOUNT}", "f-string"),
    "a bare bool": (lambda: AMOUNT is None, "exists"),
    "a compared conjunction": (lambda: ((AMOUNT > 1) & (AMOUNT < 5)) == 1, "parenthes|bracket"),
    "a compared negation": (lambda: ~Called("pay") == 1, "parenthes|bracket"),
    "an unknown argument": (lambda: Arg("amont") > 1, "amont.*amount"),
    "an unknown amount": (lambda: Total("amont") < 1, "amont"),
    "an unknown tool": (lambda: Called("sign_on"), "sign_on"),
    "an unknown argument to match": (lambda: Called("pay", ordr="A"), "ordr"),
    "an unknown field of the user": (lambda: User()["name"] == "a", "name"),
    "a look-up of a write": (lambda: Lookup("pay", order="A", amount=1).exists(), "write"),
    "a number against text": (lambda: AMOUNT == "ten", "number"),
    "a time against a number": (lambda: Now() > 5, "number"),
    "text as a list": (lambda: Arg("order").is_in(User()["id"]), "list"),
    "None as a choice": (lambda: Arg("order").is_in(["A", None]), "exists"),
    "a value outside a Literal": (lambda: record("a", Literal["a", "b"]) != "c", "never"),
    "a value outside a Literal of one": (lambda: record("a", Literal["a"]) != "c", "never"),
    "a number as a rule": (lambda: AMOUNT + 1, "number"),
    "an unknown per": (lambda: Total("amount", per="shop") < 5, "per"),
    "a negative window": (lambda: Total("amount", per="tenant", window=-1) < 5, "window"),
    "a huge rule": (lambda: reduce(operator.add, [record({})["a"]] * 5000) > 1, r"\d"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_refused_with_its_cause(name):
    write, cause = MISTAKES[name]
    with pytest.raises(DefinitionError, match=cause):
        attempt(write())
