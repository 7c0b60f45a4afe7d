"""The table of a call's life: real stories take its moves, and nothing takes any other."""

import json
import threading
from contextlib import suppress
from itertools import product
from typing import Literal, get_args

import pytest

from interlock import Edge, Principal, Retryable, Step, StorageError, tool
from interlock.checkpointers import Memory
from interlock.core.calls import record
from interlock.core.calls.lifecycle import MOVES, IllegalMove, Phase, Trigger, after
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Ask
from interlock.models import Propose, Scripted
from interlock.nodes import perform, refuse
from interlock.testing import FakeClock

LEE = Principal("lee", {"approve"})
PAY = Propose("pay", amount=5)
LEGAL = {(source, move.trigger) for move in MOVES for source in move.sources}


class Crash(BaseException):
    pass


def payer(paid, script=(PAY,), faults=(), graph=None, store=None, clock=None, **declared):
    """Each attempt raises the next of the `faults`. Only a `Retryable` is raised before the money moves."""
    faults = list(faults)

    @tool(effect="write", **{"ask": False, **declared})
    def pay(amount: int) -> str:
        """Pay."""
        fault = faults.pop(0) if faults else None
        if not isinstance(fault, Retryable) and not (declared.get("idempotent") and paid):
            paid.append(amount)
        if fault:
            raise fault() if callable(fault) else fault
        return "paid"

    @tool(effect="read")
    def look() -> str:
        """Look."""
        return "seen"

    model = Scripted([*script, "Done."])
    return (graph or agent_loop()).compile(model, [pay, look], "", store or Memory(), clock=clock or FakeClock())


def before_execute(function):
    edges = [Edge(function.__name__, "on", "execute")]
    return agent_loop().insert(function, before="execute", edges=edges)


def a_read_and_two_writes(paid):
    payer(paid, [Propose("look"), [PAY, Propose("pay", amount=6)]]).run("Pay")
    return [5, 6]


def the_same_write_twice_in_a_turn(paid):
    payer(paid, [[PAY, PAY]]).run("Pay")
    return [5]


def an_invalid_call(paid):
    payer(paid, [Propose("pay")]).run("Pay")
    return []


def a_grant(paid):
    agent = payer(paid, ask=True)
    agent.approve("r", agent.run("Pay", "r").approvals[0].id, LEE)
    return [5]


def an_edit(paid):
    agent = payer(paid, ask=True)
    agent.approve("r", agent.run("Pay", "r").approvals[0].id, LEE, arguments={"amount": 4})
    return [4]


def a_denial(paid):
    agent = payer(paid, ask=True)
    agent.deny("r", agent.run("Pay", "r").approvals[0].id, LEE)
    return []


def a_refusal_by_a_node(paid):
    def veto(state) -> Step[Literal["on"]]:
        return Step("on", *(refuse(call, "No.") for call in state.calls))

    payer(paid, graph=before_execute(veto)).run("Pay")
    return []


def a_grant_that_lapses_before_the_call_is_sent(paid):
    def dawdle(state) -> Step[Literal["on"]]:
        yield from perform(state, clock.advance, 61, effect="read")
        return Step("on")

    clock = FakeClock()
    agent = payer(paid, graph=before_execute(dawdle), clock=clock, ask=Ask(expires=60))
    agent.approve("r", agent.run("Pay", "r").approvals[0].id, LEE)
    return []


def a_plan(paid):
    plan = Propose("plan", steps=[{"id": "a", "tool": "pay", "arguments": {"amount": 5}}])
    payer(paid, [plan], graph=plan_and_execute()).run("Pay")
    return [5]


def a_refused_attempt(paid):
    payer(paid, faults=[Retryable("Busy.")]).run("Pay")
    return [5]


def a_lost_answer_and_a_safe_resend(paid):
    payer(paid, faults=[ConnectionError], idempotent=True).run("Pay")
    return [5]


def a_lost_answer_that_the_service_settles(paid):
    payer(paid, faults=[ConnectionError], status=lambda amount: "paid").run("Pay")
    return [5]


def a_crash_that_a_person_settles(paid):
    agent = payer(paid, faults=[Crash])
    with suppress(Crash):
        agent.run("Pay", "r")
    agent.reconcile("r", agent.get("r").unsettled[0].id, True, LEE)
    return [5]


def a_slow_attempt_that_ends_with_no_answer(paid):
    def hang():
        given_up.wait(20)
        return ConnectionError()

    def status(amount):
        given_up.set()

    given_up = threading.Event()
    payer(paid, faults=[hang], timeout=0.05, status=status, settles_within=1, retry=1).run("Pay")
    return paid


STORIES = [
    a_read_and_two_writes,
    the_same_write_twice_in_a_turn,
    an_invalid_call,
    a_grant,
    an_edit,
    a_denial,
    a_refusal_by_a_node,
    a_grant_that_lapses_before_the_call_is_sent,
    a_plan,
    a_refused_attempt,
    a_lost_answer_and_a_safe_resend,
    a_lost_answer_that_the_service_settles,
    a_crash_that_a_person_settles,
    a_slow_attempt_that_ends_with_no_answer,
]


def test_every_move_is_taken_by_some_story(monkeypatch):
    taken = set()
    monkeypatch.setattr(record, "after", lambda *move: taken.add(move) or after(*move))
    for story in STORIES:
        paid = []
        assert story(paid) == paid, story.__name__
    assert {trigger for _, trigger in taken} == set(get_args(Trigger))
    # Only an edit to a call that has since come to rest behind an identical write would reopen a judged one.
    assert LEGAL - taken <= {("judged", "reopen")}


def test_every_other_move_raises():
    for phase, trigger in set(product(get_args(Phase), get_args(Trigger))) - LEGAL:
        with pytest.raises(IllegalMove, match=f'a call that is {phase} cannot take the move "{trigger}"'):
            after(phase, trigger)


class Damaged(Memory):
    """Reads back each event of one type so many times."""

    kind, times = None, 1

    def read(self, *arguments):
        entries = [json.loads(each) for each in super().read(*arguments)]
        for entry in entries:
            entry["events"] = [
                it for it in entry["events"] for _ in range(self.times if it["type"] == self.kind else 1)
            ]
        return [json.dumps(each) for each in entries]


@pytest.mark.parametrize(("kind", "times"), [("call_allowed", 0), ("call_started", 2), ("call_started", 0)])
def test_a_journal_that_holds_an_illegal_move_is_refused_and_nothing_is_sent(kind, times):
    store, paid = Damaged(), []
    agent = payer(paid, faults=[ConnectionError], store=store)
    assert agent.run("Pay", "r").status == "needs_reconciliation"
    store.kind, store.times = kind, times
    for command in (agent.get, agent.resume):
        with pytest.raises(StorageError, match=r"damaged.*cannot take the move"):
            command("r")
    assert paid == [5]
