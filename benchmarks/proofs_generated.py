"""Random agents with claims, and random runs of them in the real runtime, in which no proved claim may break."""

import json
import logging
import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from interlock import Edge, GraphError, InterlockError, Principal, Retryable, Terminal, tool
from interlock.checkpointers import Memory
from interlock.core.conversation.model import Proposal, Reply
from interlock.core.runtime.observer import Observer
from interlock.core.state.claims import tools_named
from interlock.flows import Do, End, Flow, Talk, Wait
from interlock.gateway import Gateway
from interlock.graphs import agent_loop
from interlock.guards import (
    Above,
    Approved,
    Arg,
    Ask,
    Called,
    Count,
    If,
    Lookup,
    Possible,
    Result,
    Total,
    User,
    Whenever,
    rule,
)
from interlock.models import Scripted
from interlock.proofs import verify
from interlock.proofs.conditions import with_terms
from interlock.proofs.stand_ins import StandIns
from interlock.proofs.watching import Watcher
from interlock.testing import FakeClock

log = logging.getLogger("proofs")
READS, WRITES = ["sign_in", "sign_out", "fetch"], ["pay", "ship"]
KEYS, AMOUNTS = ["a", "b"], [-1, 0, 1, 2, 3, 4, 2.5]
TOTALS = [Total("amount"), Total("amount", per="principal"), Total("amount", window=timedelta(days=1))]
TOTALS += [Total("amount", per=Arg("key")), Total(1)]
ODD = [None, False, True, 0, "2", "", [], {}, {"n": None}, {"n": "3"}, {"n": "x"}, {"n": [1]}, {"who": 1}]


class Item(BaseModel):
    n: int
    who: str
    state: Literal["open", "shut"]
    parts: list[int]


class Choice(BaseModel):
    n: int


class Crash(BaseException):
    """A worker dies."""


def never_called():
    raise SystemExit("A proof called one of the application's tools.")


@rule("the application objects")
def objects(ctx, call):
    never_called()


def make_tool(name, **policy):
    def body(key: str, amount: Decimal):
        never_called()

    body.__annotations__["return"] = {"fetch": Item, "sign_out": bool}.get(name, object)
    return tool(name=name, description=name, effect="write" if name in WRITES else "read", **policy)(body)


@tool(effect="read")
def find(key: str) -> Item:
    never_called()


class Maker:
    """Claims are drawn from the same few tests as the policy, and from their near misses, so that many are true."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.kind = rng.choice(["loop", "flow", "flow"])
        self.is_gateway, self.has_sub_agent = rng.random() < 0.35, rng.random() < 0.15
        self.has_code = rng.random() < 0.15
        self.focus = rng.sample([*READS, *WRITES], 3)
        self.of_history = [self.history_test() for _ in range(4)]
        self.of_call = [self.call_test() for _ in range(4)]
        self.rules = {}

    def compared(self, term):
        rng = self.random
        op = rng.choice(["le", "lt", "ge", "gt", "le", "eq", "ne"])
        limit = rng.randint(0, 3)
        return [getattr(term, f"__{op}__")(limit + shift) for shift in (0, 0, 1, -1)]

    def history_test(self):
        """A test, and then others that are nearly the same."""
        rng, (name, other) = self.random, self.random.sample(self.focus, 2)
        called, count = Called(name), Count(name)
        result = Result("sign_in" if name == "sign_out" else name)
        options = [
            lambda: [called, called, count >= 1, result.exists(), called.since(other)],
            lambda: [count >= 1, called, Called(other)],
            lambda: [~called, count == 0, ~result.exists(), ~Called(other)],
            lambda: [called.since(other), called, Count(name).since(other) >= 1, ~Called(other)],
            lambda: self.compared(count),
            lambda: self.compared(count.since(other)),
            lambda: [*self.compared(result["n"]), called, result["n"].exists()],
            lambda: [result["who"] == User()["id"], called],
            lambda: [Called(name, key="a"), called, Count(name, key="a") >= 1],
        ]
        if self.kind == "flow":
            options += [
                lambda: [Called("go"), Count("go") >= 1, ~Called("back")],
                lambda: self.compared(Result("go")["n"]),
                lambda: [~Called("go"), Count("go") == 0],
                lambda: [Called("news"), *self.compared(Result("news")["n"])],
            ]
        return rng.choice(options)()

    def call_test(self):
        rng, name, amount = self.random, self.random.choice(self.focus), Arg("amount")
        item, limit = Lookup(find, key=Arg("key")), rng.randint(1, 5)
        options = [
            lambda: self.compared(amount),
            lambda: self.compared(rng.choice(TOTALS)),
            lambda: [each <= limit for each in [*rng.sample(TOTALS, 3), amount]],
            lambda: [Called(name, key=Arg("key")), Called(name), Count(name, key=Arg("key")) >= 1],
            lambda: [amount <= item["n"], amount < item["n"], amount * 2 <= item["n"] * 2 + 1],
            lambda: [item["state"] != "open", item["state"] == "shut", item["who"] == User()["id"]],
            lambda: [
                item["parts"].all(lambda it: it > 1),
                ~item["parts"].any(lambda it: it <= 1),
                item["parts"].count() > 0,
            ],
            lambda: [amount <= Result("sign_in")["n"], Result("sign_in")["n"].exists(), Called("sign_in")],
            lambda: [If(Arg("key") == "a", amount, amount / 2) <= 1, amount <= 2, amount <= 1],
            lambda: [Arg("key").is_in(["a"]), Arg("key") != "b", Arg("key").starts_with("a")],
        ]
        return rng.choice(options)()

    def test(self, pool, is_near=False):
        rng = self.random

        def pick():
            family = rng.choice(pool)
            return rng.choice(family) if is_near else family[0]

        shape = rng.random()
        return (
            pick() if shape < 0.65 else pick() | pick() if shape < 0.8 else pick() & pick() if shape < 0.9 else ~pick()
        )

    def tool(self, name):
        rng, pool = self.random, self.of_history + self.of_call
        chosen = self.rules[name] = rng.sample(pool, rng.choice([0, 1, 1, 2]) if name in WRITES else rng.random() < 0.4)
        policy = {"require": [self.test([family]) for family in chosen], "ask": False}
        if rng.random() < 0.15:
            policy["deny"] = objects | self.test(pool) if self.has_code else self.test(pool)
        if name in WRITES:
            when = rng.choice([Above("amount", 2), Above("amount", 2, per="call"), self.test(pool), None])
            escalating = Ask(when, by="boss", people=rng.choice([1, 1, 2]), escalate_to="chief", escalate_after=50)
            plain = Ask(when, by="boss", people=rng.choice([1, 1, 2]))
            policy["ask"] = rng.choice([False, False, plain, escalating, [escalating, Ask(self.test(pool), by="boss")]])
            policy |= rng.choice([{}, {}, {"repeatable": True}, {"idempotent": True}, {"key": "key"}])
        elif rng.random() < 0.1:
            policy["ask"] = Ask(by="boss")
        return make_tool(name, **policy)

    def flow(self, tools, helpers):
        rng, names = self.random, [f"s{n}" for n in range(self.random.randint(2, 5))]
        stages, edges = [End("end", "Bye.")], [Edge("end", "message", names[0])] if rng.random() < 0.2 else []

        def route(place, outcome, must_move=False):
            onward = [*names, "end"][place + 1]
            if rng.random() < 0.4:
                edges.append(
                    Edge(names[place], outcome, rng.choice([*names, onward, "escalated"]), self.test(self.of_history))
                )
                if not must_move and rng.random() < 0.5:
                    return
            edges.append(Edge(names[place], outcome, onward if rng.random() < 0.7 else rng.choice([*names, "end"])))

        for place, name in enumerate(names):
            kind = "talk" if place == 0 else rng.choice(["talk", "talk", "do", "wait"])
            if kind == "do":
                amount = rng.choice([1, 3, Result("sign_in")["n"], Count("fetch")])
                stages.append(Do(name, tools[rng.choice(WRITES)], {"key": "a", "amount": amount}))
                route(place, "done", True)
                route(place, "failed", True)
            elif kind == "wait":
                stages.append(Wait(name, "Wait.", event="news", payload=Choice, timeout=60, exits={"back": "Back."}))
                route(place, "arrived")
                route(place, "timeout", True)
                edges.append(Edge(name, "back", rng.choice(names[:place])))
            else:
                offered = rng.sample(sorted(tools), rng.randint(1, 3))
                exits = {"go": Choice} if rng.random() < 0.5 else {}
                stages.append(Talk(name, tools=[*(tools[each] for each in offered), *helpers[place:]], exits=exits))
                route(place, "go") if exits else route(place, offered[0])
                if rng.random() < 0.3:
                    route(place, rng.choice(["failed", offered[-1]]))
        return Flow("generated", names[0], stages, edges)

    def agent(self):
        rng, tools = self.random, {name: self.tool(name) for name in [*READS, *WRITES]}
        options = {"checkpointer": Memory(), "name": "generated"}
        own, flow, stages, subjects = list(tools.values()), None, [], list(tools)
        helpers = [agent_loop().compile(Scripted([]), own, "", Memory(), name="helper")] if self.has_sub_agent else []
        if self.kind == "flow":
            flow = self.flow(tools, helpers)
            stages, subjects = list(flow.stages), [it for it in tools if helpers or it in flow.all_tools]
        elif helpers:
            own = [*rng.sample(own, 2), *helpers]
        claims = [Possible(rng.choice([*stages, *subjects]))]
        for _ in range(4):
            if stages and rng.random() < 0.4:
                claims.append(Whenever(rng.choice(stages), self.test(self.of_history, True)))
                continue
            name = rng.choice([*subjects, *(each for each in subjects if self.rules[each] or each in WRITES)])
            pool = self.rules[name] if self.rules[name] and rng.random() < 0.6 else self.of_history + self.of_call
            claim = self.test(pool, True)
            if name in WRITES and rng.random() < 0.3:
                by = rng.choice([Approved("boss"), Approved("boss"), Approved(), Approved("boss") | Approved("chief")])
                claim = rng.choice([claim, Total("amount") <= 2, Arg("amount") <= 2]) | by
            claims.append(Whenever(tools[name], claim))
        if steps := [it.tool for it in flow.stages.values() if isinstance(it, Do)] if flow else []:
            claims[-1] = Whenever(rng.choice(steps), Arg("key") == "a")
        if self.is_gateway:
            return Gateway(own, flow=flow, claims=claims, **options)
        return (flow or agent_loop()).compile(Scripted([]), own, claims=claims, **options)

    def __str__(self):
        return f"{self.kind}{' behind a gateway' * self.is_gateway}"


def generated(seed):
    """The first agent from this seed on that compiles."""
    for attempt in range(1000):
        with suppress(GraphError, InterlockError):
            return (maker := Maker(f"{seed}/{attempt}")).agent(), maker
    raise AssertionError(seed)


class Chaos:
    """A world in which the model, the tools, the staff and the clock all act at random."""

    def __init__(self, agent, seed):
        self.random, self.clock, self.agent = random.Random(seed), FakeClock(1.8e9), agent
        self.items, self.last, self.stage_offers, self.has_forked = {}, None, {}, False

    def model(self, via):
        return Chaos.Model(self, via)

    class Model:
        provider, name, window, instant = "scripted", "scripted", 10**9, True

        def __init__(self, world, via):
            self.world, self.via = world, via

        def complete(self, prompt):
            rng, names = self.world.random, [each.name for each in prompt.tools]
            names = (rng.random() < 0.9 and not self.via and self.world.usable) or names
            if rng.random() < 0.2 or not names:
                return Reply("Done.")
            return Reply(calls=tuple(self.world.call(rng.choice(names)) for _ in range(rng.choice([1, 1, 1, 2, 3]))))

        async def acomplete(self, prompt):
            return self.complete(prompt)

    usable = ()

    def arguments(self):
        return {"key": self.random.choice(KEYS), "amount": self.random.choice(AMOUNTS)}

    def call(self, name):
        special = {"helper": {"task": "Help."}, "go": {"n": self.random.randint(-1, 4)}, "back": {}}
        if name not in special and (self.last is None or self.random.random() < 0.8):
            self.last = self.arguments()
        return Proposal(name, json.dumps(special.get(name, self.last)))

    def item(self):
        rng = self.random
        parts = [rng.randint(0, 3) for _ in range(rng.choice([0, 1, 2, 5]))]
        return {
            "n": rng.randint(-1, 4),
            "who": rng.choice(["ana", "bo"]),
            "state": rng.choice(["open", "shut"]),
            "parts": parts,
        }

    def run_tool(self, tool, arguments):
        rng = self.random
        if rng.random() < 0.25:
            raise rng.choice([Terminal("No."), Terminal("No."), Retryable("Later."), OSError("Lost."), Crash()])
        if tool.name == "sign_out":
            return rng.random() < 0.8
        return self.item() if tool.name == "fetch" or rng.random() < 0.7 else rng.choice(ODD)

    def look_up(self, tool, arguments):
        """The world stands still during one command, so that the claim sees what the policy saw."""
        if arguments["key"] not in self.items:
            self.items[arguments["key"]] = self.item() if self.random.random() < 0.9 else None
        if (found := self.items[arguments["key"]]) is None:
            raise Terminal("No such item.")
        return found

    def says(self, condition):
        return self.random.random() < 0.3

    def saw(self, state, item):
        if flow := state.agent.procedure and state.agent.procedure.flow:
            stage = state.agent.procedure.stage(state.public)
            self.usable = [*flow.tools_of[stage], *flow.exits_of[stage]] if stage else ()
            self.stage_offers[state.id] = self.usable

    def command(self, agent, run_id):
        rng, run = self.random, agent.get(run_id)
        staff, is_gateway = Principal(f"staff-{rng.random()}", {"approve"}), isinstance(agent, Gateway)
        self.items = {}
        if holds := agent.holds():
            if rng.random() < 0.5:
                agent.lift(holds[0].id, staff)
                return agent.resume(run_id)
        elif rng.random() < 0.04:
            agent.hold(rng.choice([None, *(it for it in WRITES if it in agent.definition.tools)]), by=staff)
        if is_gateway and rng.random() < 0.5:  # whatever the run waits for
            return self.call_from_outside(agent, run_id)
        if run.approvals and rng.random() < 0.9:
            approval = rng.choice(run.approvals)
            staff = Principal(staff.id, {approval.scope})
            if approval.escalates_at and rng.random() < 0.6:
                self.clock.advance(60)
                return agent.resume(run_id)
            if rng.random() < 0.25:
                return agent.deny(run_id, approval.id, staff)
            edit = self.arguments() if rng.random() < 0.3 and not self.has_forked else None
            return agent.approve(run_id, approval.id, staff, arguments=edit)
        if run.unsettled:
            return agent.reconcile(run_id, run.unsettled[0].id, rng.random() < 0.6, staff, rng.choice(ODD))
        if run.status in ("escalated", "budget_exceeded"):
            return agent.hand_back(run_id, "Go on.", staff)
        if run.status in ("running", "failed") or rng.random() < (0.3 if run.status == "waiting" else 0.05):
            self.clock.advance(rng.choice([0, 100, 90000]))
            return agent.resume(run_id)
        if agent.flow and agent.flow.events and rng.random() < 0.4:
            return agent.signal(run_id, "news", {"n": rng.randint(-1, 4)}, event_id=str(rng.random()))
        if is_gateway:
            return agent.hear(run_id, "More, please.") if rng.random() < 0.3 else self.call_from_outside(agent, run_id)
        return agent.reply(run_id, "More, please.")

    def call_from_outside(self, gateway, run_id):
        rng = self.random
        for _ in range(rng.randint(1, 3)):
            names = (rng.random() < 0.9 and self.stage_offers.get(run_id)) or list(gateway.definition.tools)
            call = self.call(rng.choice(names))
            gateway.call(run_id, call.tool, call.arguments, rng.choice([None, "c1", "c2", str(rng.random())]))


def may_fork(agent, claims):
    """A fork shares its totals with its source, which proofs leave out. So only an agent that keeps none is forked."""
    tools = [it for name in [*READS, *WRITES] for it in tools_named(agent.definition, name)]
    rules = [*(it for each in tools for it in each.rules), *(it.condition for it in claims if it.condition is not None)]
    return not any(node.op == "total" for each in rules for node in with_terms(each.node).walk())


def attack(agent, claims, seed, runs=4, commands=8):
    """The claims that some random run broke, and how often each was put to the test."""
    stand_ins = StandIns(world := Chaos(agent, seed))
    watcher, guide = Watcher(agent.definition, claims, stand_ins), Observer()
    guide.saw = world.saw
    copy = stand_ins.runnable(agent.definition, [watcher, guide])
    for number in range(runs + may_fork(agent, claims)):
        who, world.has_forked = Principal(world.random.choice(["ana", "ana", "bo"])), number == runs
        with suppress(Crash, InterlockError):
            if world.has_forked:
                copy.fork("run-0", world.random.randint(1, 3), f"run-{number}")
            elif isinstance(copy, Gateway):
                copy.hear(f"run-{number}", "Hello.", who)
            else:
                copy.run("Hello.", f"run-{number}", who)
        for _ in range(commands * (1 + isinstance(copy, Gateway))):
            with suppress(Crash, InterlockError):
                world.command(copy, f"run-{number}")
    if watcher.errors:
        raise watcher.errors[0]
    return {it.claim for it in watcher.sightings if it.holds is not True}, Counter(it.claim for it in watcher.sightings)


def rests_on_a_proof(claim, verdict):
    """The other definite verdicts each rest on a replay."""
    return verdict.is_vacuous or verdict.verdict == ("broken" if claim.condition is None else "proved")


def is_refuted(claim, verdict, broken, tested):
    is_never = verdict.is_vacuous or claim.condition is None
    return rests_on_a_proof(claim, verdict) and bool(tested[claim] if is_never else claim in broken)


def trial(seed, seconds=5.0):
    """Counts of what came of one agent's claims, and a line for each verdict that a real run refuted."""
    agent, maker = generated(seed)
    counts, wrong = Counter(["agents", str(maker)]), []
    verdicts = dict(zip(agent.definition.claims, verify(agent, seconds=seconds).claims, strict=True))
    proved = [claim for claim, verdict in verdicts.items() if rests_on_a_proof(claim, verdict)]
    broken, tested = attack(agent, proved, seed) if proved else ((), Counter())
    for claim, verdict in verdicts.items():
        word = "vacuous" if verdict.is_vacuous else verdict.verdict
        counts[word] += 1
        counts["with no code"] += not maker.has_code
        counts["unknown with no code"] += word == "unknown" and not maker.has_code
        counts["tests of proved claims"] += tested[claim] if word == "proved" else 0
        counts["replayed"] += verdict.story is not None and word != "unknown"
        if word == "unknown" and not maker.has_code:
            log.info("Seed %s, %s: %s", seed, maker, verdict)
        if is_refuted(claim, verdict, broken, tested):
            wrong.append(f"Refuted, seed {seed}, {maker}: {verdict}")
    return counts, wrong
