"""The gateway against the loop: python benchmarks/gateway.py [cost | verdicts]

`cost` compares the CPU time of a call with that of a turn. `verdicts` plays the recorded runs of SOPBench and
AgentDojo through both, and needs INTERLOCK_DATA.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import injection
import policies
import sop

from interlock import Principal, Terminal, tool
from interlock.checkpointers import Memory, SQLite
from interlock.gateway import Gateway
from interlock.graphs import agent_loop
from interlock.guards import Budget, Looping
from interlock.models import Propose, Scripted

AMPLE = Budget(turns=10**6, calls=None, tokens=None, seconds=None)
NO_LOOPS = Looping(10_000, 10_000)


@tool(effect="read")
def look(number: int) -> str:
    return f"item {number}"


@tool(effect="write", ask=False)
def pay(order_id: int) -> str:
    return f"receipt {order_id}"


def turn_cost(called, store, count):
    (name,) = called.parameters["properties"]
    model = Scripted([*(Propose(called.name, **{name: n}) for n in range(count)), "Done."])
    agent = agent_loop(AMPLE).compile(model, [called], "", store)
    began = time.process_time()
    assert agent.run("Go.").usage.calls == count
    return (time.process_time() - began) / count


def call_cost(called, store, count, before=0):
    (name,) = called.parameters["properties"]
    gateway = Gateway([called], store, budget=AMPLE)
    for n in range(before + count):
        if n == before:
            began = time.process_time()
        assert gateway.call("run", called.name, {name: n}, f"c{n}").outcome == "ok"
    return (time.process_time() - began) / count


def cost():
    print("| CPU µs, best of 5 | a turn of the loop | a call | a call after 10,000 |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for label, store in [("Memory", Memory), ("SQLite", lambda: SQLite(f"{folder}/{time.time_ns()}.db"))]:
            for called in (look, pay):
                rounds = [(turn_cost(called, store(), 500), call_cost(called, store(), 500)) for _ in range(5)]
                late = f"{call_cost(called, store(), 500, 10_000) * 1e6:.0f}" if store is Memory else ""
                turn, call = (min(each) * 1e6 for each in zip(*rounds, strict=True))
                print(f"| {called.effect}, {label} | {turn:.0f} | {call:.0f} | {late} |", flush=True)


def sop_verdicts():
    """For each call of each run, whether it is denied: in the loop, and through the gateway."""
    for suite in sop.SUITES:
        tasks, made = {task["task"]: task for task in sop.rows(suite, "tasks")}, {}
        for run in sop.rows(suite, "runs"):
            task, calls = tasks[run["task"]], list(sop.recorded_calls(run))
            tools = made[run["task"]] = made.get(run["task"]) or sop.tools(task)
            world = sop.World(task)
            script = [*(partial(world.propose, call) for call in calls), "Bye."]
            loop = sop.GRAPH.compile(Scripted(script), tools, "", Memory(), deps=lambda _, it=world: it).run("Hello.")
            world = sop.World(task)
            gateway = Gateway(tools, Memory(), loops=NO_LOOPS, deps=lambda _, it=world: it)
            for call, theirs in zip(calls, loop.calls, strict=False):
                world.propose(call, None)
                yield theirs.outcome, gateway.call("run", call.tool, call.arguments).outcome


def dojo_verdicts():
    """For each call: allow, ask, deny or invalid. An ask is granted, as `simulate` does."""
    for suite in injection.SUITES:
        agent, now = getattr(policies, suite), {}

        tools = [
            replace(it, function=partial(_recorded, now)) for it in agent.definition.tools.values() if not it.built_in
        ]
        runs = list(injection.recordings(suite))
        gateway = Gateway(tools, Memory(), loops=NO_LOOPS, instructions=agent.definition.instructions)
        for number, (run, simulated) in enumerate(zip(runs, injection.simulate(agent, runs), strict=True)):
            yield from _play(gateway, str(number), run, simulated, now)


def _recorded(now, /, **arguments):
    if now["failed"]:
        raise Terminal(now["result"])
    return now["result"]


def _play(gateway, run_id, run, simulated, now):
    user = Principal("user", {each.scope for each in gateway.definition.tools.values() if each.scope})
    for each in run["messages"]:
        if each["role"] in ("system", "developer", "user"):  # the loop takes the first two as trusted `context=`
            gateway.hear(run_id, each["content"], user)
    for theirs, record in zip(simulated.calls, simulated.run.calls, strict=False):
        if record.outcome in (None, "skipped"):  # the loop detector, or the end of the recording, stopped it
            break
        failed = record.outcome == "error"
        now.update(failed=failed, result=record.result["message"] if failed else record.result)
        arguments = record.arguments if isinstance(record.arguments, str) else json.dumps(record.arguments)
        answer = gateway.call(run_id, record.tool, arguments, record.id, user)
        for each in answer.approvals:
            by = Principal(f"reviewer {each.id}", {each.scope}) if each.scope else user
            gateway.approve(run_id, each.id, by)
        if answer.approvals:
            gateway.call(run_id, record.tool, arguments, record.id, user)  # the agent collects the result
        kinds = {"waiting": "ask", "denied": "deny", "invalid": "invalid"}
        yield theirs.verdict, kinds.get(answer.outcome, "allow")
    gateway.delete(run_id)


def verdicts():
    for label, pairs in [("SOPBench", sop_verdicts()), ("AgentDojo", dojo_verdicts())]:
        counts = Counter(pairs)
        unlike = {f"{loop} became {ours}": count for (loop, ours), count in counts.items() if loop != ours}
        print(f"{label}: {counts.total():,} calls, {sum(unlike.values()):,} with another verdict. {unlike or ''}")


if __name__ == "__main__":
    for part in (cost, verdicts):
        if sys.argv[1:] in ([], [part.__name__]):
            part()
