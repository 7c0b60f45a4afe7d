"""For random flows, and a model that proposes anything, the diagram is the program."""

import random
from contextlib import suppress

import pytest
from support.flows import ANA, DAY, LEE, World, flow_of

from interlock import CommandRefused, GraphError, Retry, Retryable, Terminal
from interlock.flows import Do, End, Entered, Talk, Wait, path_of
from interlock.graphs import agent_loop, plan_and_execute, reflection
from interlock.guards import Budget, Called, Count, Result
from interlock.models import ModelError, Propose, Scripted

TOOLS, EXITS = ["look", "find", "pay", "send", "book"], ["yes", "no"]


def random_flow(rng, world):
    tools = {name: world.tool(name, "read", retry=Retry(attempts=1)) for name in TOOLS[:2]}
    options = {"pay": {}, "send": {"repeatable": True}, "book": {"ask": True}}
    tools |= {name: world.tool(name, retry=Retry(attempts=1), **each) for name, each in options.items()}
    while True:
        names = [f"s{n}" for n in range(rng.randint(1, 6))]
        stages, edges = [], []
        for name in names:
            stage, needed, optional = random_stage(rng, name, tools)
            stages.append(stage)
            for outcome in [*needed, *(each for each in optional if rng.random() < 0.5)]:
                targets = [*names, *names, "end", "escalated", "blocked"]
                if rng.random() < 0.3:
                    named = tools[rng.choice(TOOLS)]
                    guard = rng.choice([Count(named) < 2, Called(named), Result(named)["n"] > 1])
                    edges.append((f"{name} {outcome} {rng.choice(targets)}", guard))
                edges.append(f"{name} {outcome} {rng.choice(targets)}")
        edges += [f"end message {rng.choice(names)}"] * rng.randint(0, 1)
        with suppress(GraphError):
            return flow_of([*stages, End("end", rng.choice([None, "Bye."]))], edges)


def random_stage(rng, name, tools):
    """A stage, the outcomes that need an edge, and those that may have one."""
    kind = rng.choice([Talk, Talk, Do, Wait])
    if kind is Do:
        return Do(name, tools[rng.choice(TOOLS)], {"n": rng.randint(-1, 3)}), ["done", "failed"], ["declined"]
    own, exits = rng.sample(TOOLS, rng.randint(0, 3)), dict.fromkeys(rng.sample(EXITS, rng.randint(0, 2)), "When.")
    options = {"tools": [tools[each] for each in own], "exits": exits, "timeout": rng.choice([None, DAY])}
    if kind is Wait:
        options |= {"say": rng.choice([None, "Wait."]), "event": "ping"}
    needed = [*exits, *["timeout"] * bool(options["timeout"]), *["arrived"] * (kind is Wait)]
    return kind(name, **options), needed, [*own, *["failed"] * bool(own)]


def any_turn(rng):
    def call():
        name = rng.choice([*TOOLS, *TOOLS, *EXITS, "ping", "ask_user"])
        return name, {"question": "Why?"} if name == "ask_user" else {"n": rng.randint(-1, 3)} if name in TOOLS else {}

    calls = [call() for _ in range(rng.randint(1, 4))]
    steps = [{"id": f"s{n}", "tool": name, "arguments": given} for n, (name, given) in enumerate(calls)]
    proposals = [Propose(name, **given) for name, given in calls]
    return rng.choice(["Well.", "Well.", ModelError("down"), Propose("plan", steps=steps), *[proposals] * 5])


def any_command(rng, world, agent, run):
    def later():
        world.clock.advance(DAY * rng.choice([0.5, 2]))
        agent.recover()

    def trouble():
        world.errors[rng.choice(TOOLS)] = [rng.choice([Terminal("No."), Retryable("Later."), ConnectionError()])]

    commands = [later, trouble, lambda: agent.reply("r", "Hello"), lambda: agent.resume("r")]
    commands += [lambda: agent.signal("r", "ping", {"n": rng.random()}), lambda: agent.hand_back("r", "Go on", LEE)]
    for each in run.approvals:
        commands += [lambda it=each: rng.choice([agent.approve, agent.deny])("r", it.id, LEE)] * 4
    for each in run.unsettled:
        commands += [lambda it=each: agent.reconcile("r", it.id, rng.random() < 0.5, LEE)] * 4
    with suppress(CommandRefused):
        rng.choice(commands)()


def play(seed):
    rng, world = random.Random(seed), World()
    flow, budget = random_flow(rng, world), Budget(turns=6, calls=12)
    loop = rng.choice([agent_loop(budget), plan_and_execute(budget), reflection(budget, critic=lambda draft: 1.0)])
    model = Scripted([lambda prompt: any_turn(rng)] * 1000)
    agent = flow.compile(model, checkpointer=world.store, clock=world.clock, loop=loop, model_retry=Retry(attempts=1))
    run = agent.run("Hello", "r", ANA)
    for _ in range(15):
        any_command(rng, world, agent, run)
        run = agent.get("r")
        assert run.reason != "step_error", run.detail
        assert run.status != "waiting" or run.waits
    return flow, run, world


def check(flow, run, world):
    path = path_of(run.events)
    drawn = {(edge.source, edge.outcome, edge.target) for edge in flow.routes}
    assert (path[0].stage, path[-1].stage) == (flow.start, run.stage)
    assert [each.source for each in path[1:]] == [each.stage for each in path[:-1]]
    assert {(each.source, each.outcome, each.stage) for each in path[1:]} <= drawn

    tools, visit, proposed_in, ran = {call.id: call.tool for call in run.calls}, None, {}, set()
    for event in run.events:
        if isinstance(event, Entered):
            if event.outcome in (*TOOLS, *EXITS):
                assert any(tools[each] == event.outcome and proposed_in[each] is visit for each in ran)
            visit = event
        elif event.stored_as in ("model_replied", "call_planned"):
            calls = [each[0] for each in event.calls] if event.stored_as == "model_replied" else [event.call]
            proposed_in |= dict.fromkeys(calls, visit)
        elif event.stored_as == "call_started" or (
            event.stored_as == "call_finished" and event.outcome in ("ok", "error", "replayed")
        ):
            ran.add(event.call)
            if tools[event.call] in (*TOOLS, *EXITS):
                assert proposed_in[event.call] is visit
                assert tools[event.call] in {*flow.tools_of[visit.stage], *flow.exits_of[visit.stage]}
    assert len(world.log) <= sum(tools[each] in TOOLS for each in ran)


@pytest.mark.parametrize("batch", range(4))
def test_every_call_ran_in_a_stage_that_allows_it_and_the_path_is_one_of_the_diagram(batch):
    moves = calls = 0
    for seed in range(batch * 50, batch * 50 + 50):
        flow, run, world = play(seed)
        check(flow, run, world)
        moves, calls = moves + len(path_of(run.events)), calls + len(world.log)
    assert moves > 100
    assert calls > 50
