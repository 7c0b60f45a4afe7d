"""How sound and how quick proofs are.

python benchmarks/proofs.py speed
python benchmarks/proofs.py soundness [AGENTS] [FIRST_SEED]
python benchmarks/proofs.py mutants [AGENTS]
"""

import logging
import sys
import time
from collections import Counter
from contextlib import contextmanager
from decimal import Decimal
from importlib import import_module
from inspect import getsource
from textwrap import dedent, indent
from unittest.mock import patch

from proofs_generated import attack, generated, never_called, trial

from interlock import Edge, tool
from interlock.checkpointers import Memory
from interlock.flows import Do, End, Flow, Talk
from interlock.guards import Approved, Arg, Ask, Called, Count, Possible, Result, Total, Whenever
from interlock.models import Scripted
from interlock.proofs import verify
from interlock.proofs.logic import Deadline
from interlock.proofs.questions import Question, goals_of
from interlock.proofs.system import system_of

# Ways to get the encoding wrong: a name, a method, some of its text, and what to put in its place.
MUTANTS = [
    ("a failed call has succeeded", "scenes:Scene.run", "self.succeeded = both(is_ok,", "self.succeeded = both(True,"),
    ("calls never fail", "scenes:Scene.run", "algebra.wishes.append(is_ok)", "algebra.facts.append(is_ok)"),
    ("a count stops at one", "scenes:Scene.record", "before + 1", "real(1)"),
    ("since is ignored", "terms:Moment._past", "how_many - before", "how_many"),
    ("a total forgets earlier calls", "scenes:Scene.run", "before + amount.x", "before"),
    ("other runs add nothing", "terms:Moment._total",
     "algebra.hints.append(sent == told)", "algebra.facts.append(sent == in_run)"),
    ("everything is approved", "terms:Moment.approved", "either(self._unasked[key], *asked)", "True"),
    ("a match is ignored", "terms:Moment._keys", "each.x for each", "real(0) for each"),
    ("below is at most", "values:Algebra.ordered", "ORDERS[op]", 'ORDERS[op.rstrip("=")]'),
    ("a look-up never fails", "terms:Moment._look_up",
     "algebra.wishes.append(works > 0)", "algebra.facts.append(works > 0)"),
    ("only the first edge is taken", "flow_steps:FlowSteps._taken", 'both(is_open, answer["false"])', "False"),
    ("a call with an edge always moves", "flow_steps:FlowSteps._call_and_stay",
     "implies(scene.succeeded, may_stay)", "False"),
    ("nothing escalates", "scenes:Scene._approve", "both(is_left, is_late,", "both(False, is_late,"),
    ("no step is edited", "flow_steps:FlowSteps._edit", "either(bool(tool.asks), may_repeat, was_refused)", "False"),
]  # fmt: skip


@contextmanager
def mutated(where, old, new):
    module, _, path = where.partition(":")
    module, (owner, name) = import_module(f"interlock.proofs.{module}"), path.split(".")
    source, made = getsource(getattr(getattr(module, owner), name)), {}
    assert old in source, f"{where} no longer has {old}"
    exec(
        f"from __future__ import annotations\nif True:\n{indent(dedent(source.replace(old, new)), ' ')}",
        vars(module),
        made,
    )
    with patch.object(getattr(module, owner), name, made[name]):
        yield


class CpuDeadline(Deadline):
    """A limit on CPU time, so that a busy machine gives the same verdicts. One question may overrun it."""

    now = staticmethod(time.process_time)

    def left(self):
        return super().left() * 10


def is_noticed(change, agent, broken, tested):
    """Whether the encoding, with this change, proves something that an attack on the agent has refuted."""
    claims = [each for each in agent.definition.claims if (tested[each] if each.condition is None else each in broken)]
    with mutated(*change):
        system = system_of(agent.definition, claims)
        questions = (Question(system, goals_of(system, each, to_break=True), CpuDeadline(2)) for each in claims)
        return any(each.is_ruled_out() for each in questions)


def mutants(agents=2000):
    logging.disable(logging.CRITICAL)
    left = {name: change for name, *change in MUTANTS}
    for seed in range(agents):
        agent, _ = generated(seed)
        found = attack(agent, agent.definition.claims, seed)
        for name in [name for name, change in left.items() if is_noticed(change, agent, *found)]:
            print(f"{name}: noticed at seed {seed}", flush=True)
            del left[name]
        if not left:
            return 0
    return f"Not noticed: {', '.join(left)}"


@patch("interlock.proofs.verdicts.Deadline", CpuDeadline)
def soundness(agents=2000, first=0):
    """It prints each refuted verdict, and logs each unknown one that has no code to blame."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("interlock").setLevel(logging.CRITICAL + 1)
    logging.getLogger("proofs").setLevel(logging.INFO)
    counts, refuted = Counter(), 0
    for seed in range(first, first + agents):
        more, wrong = trial(seed, seconds=2)
        counts, refuted = counts + more, refuted + len(wrong)
        print(*wrong, sep="\n", end="\n" * bool(wrong), flush=True)
        if counts["agents"] % 50 == 0 or seed == first + agents - 1:
            definite = 1 - counts["unknown with no code"] / counts["with no code"]
            print(f"{dict(counts)}; refuted {refuted}; definite with no code {definite:.1%}", flush=True)
    return refuted


def large_flow():
    """50 stages, 100 tools and 20 claims, of which 2 are broken and 2 need a run through all of the flow."""

    def make(name, effect, **policy):
        def body(key: str, amount: Decimal) -> dict:
            never_called()

        return tool(name=name, description=name, effect=effect, **policy)(body)

    stages, edges, pays = [End("s49", "Done.")], [], {}
    for n in range(49):
        here, onward = f"s{n}", f"s{n + 1}"
        if n % 4 == 3:
            pays[n] = make(f"pay{n}", "write", ask=Ask(Total("amount") > 100, by="manager"))
            stages.append(Do(here, pays[n], {"key": "k", "amount": Result(f"check{n - 1}")["due"]}))
            edges += [Edge(here, "done", onward), Edge(here, "failed", "escalated")]
            continue
        tools = [make(f"check{n}", "read"), make(f"note{n}", "write", ask=False, require=[Arg("amount") <= 10])]
        stages.append(Talk(here, tools=[*tools, *([make(f"help{n}", "read")] if n < 18 else [])]))
        edges += [Edge(here, f"check{n}", onward), Edge(here, "failed", "escalated", Count(f"check{n}") >= 3)]
    late = list(pays.values())[-4:]
    claims = [Whenever(each, Called("check0")) for each in late]
    claims += [Whenever(each, (Total("amount") <= 100) | Approved("manager")) for each in late]
    claims += [Whenever("s49", Called(each)) for each in late]
    claims += [Whenever(each, Count(each) <= 5 + Count(each)) for each in late[:2]]
    claims += [Whenever(each, ~Called(each)) for each in late[2:]]
    claims += [
        Whenever(late[-1], Arg("amount") <= 100),
        Whenever("s49", Called("note20")),
        Possible("s49"),
        Possible(late[-1]),
    ]
    return Flow("large", "s0", stages, edges).compile(Scripted([]), checkpointer=Memory(), claims=claims)


def speed():
    agent, start = large_flow(), time.process_time()
    verdicts = Counter(each.verdict for each in verify(agent, seconds=120).claims)
    size = f"{len(agent.flow.stages) - 1} stages, {len(agent.flow.all_tools)} tools"
    print(f"{size}, {dict(verdicts)}: {time.process_time() - start:.1f} CPU seconds")


if __name__ == "__main__":
    sys.exit({"speed": speed, "soundness": soundness, "mutants": mutants}[sys.argv[1]](*map(int, sys.argv[2:])))
