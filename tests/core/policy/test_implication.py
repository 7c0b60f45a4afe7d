import json
import random
from datetime import date, timedelta
from decimal import Decimal
from itertools import product

import pytest

from interlock import tool
from interlock.checkpointers import Memory
from interlock.core.policy.strictness import compare_tools
from interlock.graphs import agent_loop
from interlock.guards import Above, Arg, Called, Count, If, Now, Total
from interlock.models import Propose, Scripted

N, M, TAG, DAY, ITEMS = map(Arg, ("n", "m", "tag", "day", "items"))
PAID = []


def paying(**options):
    def pay(id: int, n: int, m: int | None, tag: str | None, day: date, items: list[int | None]):
        "Pay."
        PAID.append(id)

    return tool(**{"effect": "write", "ask": False, **options})(pay)


def compared(old, new):
    return compare_tools(*(json.loads(json.dumps(each.outline)) for each in (old, new)))


def both_ways(old, new):
    old, new = (paying(**(each if isinstance(each, dict) else {"require": [each]})) for each in (old, new))
    return compared(old, new), compared(new, old)


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        (N <= 5, {}),
        (Now() - DAY <= timedelta(30), Now() - DAY <= timedelta(90)),
        (DAY + timedelta(30) >= Now(), ~(Now() > DAY + timedelta(90))),
        (Now() - timedelta(hours=1) <= DAY, Now() - timedelta(hours=5) <= DAY),
        (date(2025, 1, 1) < DAY, date(2024, 1, 1) < DAY),
        (N < 5, N <= 5),
        (Count("pay") * 2 >= N, Count("pay") * 3 >= N),
        (TAG == "a", TAG.is_in(["a", "b"])),
        (~TAG.is_in(["a", "b"]), TAG != "a"),
        ((N < 5) & (M < 5), N < 5),
        (N < 5, (N < 5) | (M < 5)),
        (ITEMS.all(lambda it: it < 3), ~ITEMS.any(lambda it: it > 5)),
        (Called("a").since("b"), Called("a")),
        (Count("a") < 3, Count("a").since("b") < 3),
        (Total("n") <= 5, N <= 5),
        (Total("n", "tenant") <= 5, Total("n", "principal", 60) <= 6),
        ({"deny": Above("n", 5) & (M > 1)}, {"deny": (Total("n") > 5) & (M > 1)}),
        (N <= 5, {"ask": N > 5}),
        (N <= 5, (N <= 5) | (M > 1) | (M <= 1)),
    ],
)
def test_a_weaker_rule_is_looser(strict, loose):
    assert both_ways(strict, loose) == ("looser", "as_strict")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((N <= 5).named("it is small"), N.named("the size") <= Decimal("5.0")),
        ((N <= 5) & (TAG == "a"), {"deny": (TAG != "a") | (N > 5)}),
        ({"require": [N < 5, M < 5]}, {"require": [M < 5, N < 5]}),
        ((TAG == "a") | (TAG == "b"), TAG.is_in(["b", "a"])),
        ({"ask": Above("n", 5)}, {"ask": Total("n") > 5}),
        ({"deny": Above("n", 5, per="call")}, (N >= 0) & (N <= 5)),
    ],
)
def test_another_spelling_is_as_strict(one, other):
    assert both_ways(one, other) == ("as_strict", "as_strict")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (N <= M * 2, N <= M * 3),  # m may be negative
        (DAY + timedelta(30) >= Now(), DAY + timedelta(30, hours=1) >= Now()),  # a date, and an instant
        (Total("n", per=TAG) <= 5, Total("n", per="tenant") <= 5),
    ],
)
def test_what_cannot_be_proved_is_never_as_strict(one, other):
    assert both_ways(one, other) == ("looser", "looser")


def random_rule(form, vary, depth=2):
    """`form` chooses the shape, and `vary` the constants and the small differences."""
    if depth and form.random() < 0.6:
        left, right = (random_rule(form, vary, depth - 1) for _ in range(2))
        made = form.choice([left & right, left | right, ~left, If(M > 0, left, right)])
        return vary.choice([made, made, made, left, ~~made])
    k, span = vary.randint(-1, 4), timedelta(hours=vary.choice([0, 1, 24, 25, 48]))
    value = vary.choice([N, Total("n"), Total("n", "principal", 60), Total("n", "tenant"), Total("n", per=TAG)])
    return form.choice(
        [
            vary.choice([k > M, k >= M, k == M]),
            vary.choice([value <= k, ~Above("n", k, per=vary.choice(["call", "run", "principal"]))]),
            N - k >= M * vary.choice([1, 2]),
            k * Count("pay") - M * -2 > N,
            TAG.is_in(vary.sample("abc", vary.randint(1, 3))),
            DAY + span >= Now(),
            Now() - DAY <= span,
            form.choice([ITEMS.any, ITEMS.all])(lambda it: it < k),
            vary.choice([Called("pay"), Called("pay").since("pay", n=1)]),
        ]
    )


def runs(pay, calls):
    """The ids of the calls that are made, in one run."""
    PAID.clear()
    agent_loop().compile(Scripted([*(Propose("pay", **each) for each in calls), "ok"]), [pay], "", Memory()).run("go")
    return list(PAID)


def test_the_runtime_agrees_with_every_claim():
    dice, claims, made = random.Random(1), 0, 0
    for seed in range(250):
        rules = [random_rule(random.Random(seed), dice) for _ in range(2)]
        tools = [paying(**dice.choice([{"require": [it]}, {"deny": ~it}, {"ask": ~it}])) for it in rules]
        for old, new in product(tools, repeat=2):
            if old.outline == new.outline or compared(old, new) != "as_strict":
                continue
            claims += 1
            for _ in range(4):
                calls = [
                    {
                        "id": place,
                        "n": dice.randint(-1, 3),
                        "m": dice.choice([None, -1, 0, 1, 3]),
                        "tag": dice.choice([None, "a", "b", "c"]),
                        "day": str(date.today() - timedelta(dice.randint(0, 2))),
                        "items": dice.sample([None, 0, 2, 4], dice.randint(0, 2)),
                    }
                    for place in range(3)
                ]
                if paid := runs(new, calls):  # the old policy, given just those calls, makes them all
                    made += 1
                    assert runs(old, [calls[place] for place in paid]) == paid, (old.rules, new.rules, calls)
    assert claims > 20
    assert made > 20
