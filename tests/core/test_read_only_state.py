"""What a node, a guard, a fold, an extension or a built-in tool is given cannot be changed, and is easy to read."""

import copy
import json
from dataclasses import asdict
from decimal import Decimal
from typing import Literal

import pytest

from interlock import Edge, Recorded, State, Step, ToolContext, Usage, tool
from interlock.checkpointers import Memory
from interlock.extensions import Extension, built_in
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

ORDER = {"lines": [{"sku": "lamp"}]}
PLACES = ["node", "guard", "fold", "extension", "built-in tool"]


def event(events, kind):
    return next(each for each in events if type(each).__name__ == kind)


def given_to(place, use):
    """Call `use(state)` from one place, in a run that has a fact, a value, a result and an open call."""
    used = []

    def visit(here, state):
        if here == place and state.passes == 2 and state.open_calls and not used:
            used.append(use(state))

    class Fold:
        def apply(self, event, state):
            visit("fold", state)

    class Own(Extension):
        tools = (built_in("own", "Look.", lambda state, tags: visit("built-in tool", state), tags={"type": "array"}),)

        def offers(self, state, tool):
            visit("extension", state)
            return True

    @tool(effect="write", ask=False)
    def order(ctx: ToolContext, skus: list[str]) -> dict:
        """Order."""
        ctx.facts.update(order=ORDER, seen={"a"}, pair=([1], Decimal(2)))
        return ORDER

    def keep(state) -> Step[Literal["on"]]:
        visit("node", state)
        state.view(Fold)
        return Step("on", Recorded("order", ORDER))

    def never(state):
        return bool(visit("guard", state))

    edges = [Edge("keep", "on", "failed", never), Edge("keep", "on", "validate")]
    script = [Propose("order", skus=["lamp"]), Propose("own", tags=["a"]), "Done."]
    graph = agent_loop().insert(keep, before="validate", edges=edges)
    run = graph.compile(Scripted(script), [order], checkpointer=Memory(), extensions=[Own()]).run("Order")
    assert (run.status, len(used)) == ("completed", 1), run.detail
    return used[0]


WRITES = [
    *(f"state.{name} = None" for name in sorted(State.__abstractmethods__)),
    "state.mine = 1",
    "del state.values",
    "state.values['new'] = 1",
    "del state.values['order']",
    "state.values['order']['lines'].append(1)",
    "state.values['order']['lines'][0]['sku'] = 'desk'",
    "state.values.get('order').update(a=1)",
    "state.facts.clear()",
    "state.facts['order']['lines'].sort()",
    "state.facts['seen'].add('b')",
    "state.facts['pair'][0].pop()",
    "state.usage.turns = 0",
    "del state.usage.turns",
    "state.usage.add({'turns': -1})",
    "state.principal.id = 'root'",
    "state.principal.scopes.add('approve')",
    "state.reply.text = 'Done.'",
    "state.reply.calls.clear()",
    "state.calls.clear()",
    "state.calls[0].tool = 'order'",
    "state.open_calls[0].source = '{}'",
    "state.turn.clear()",
    "state.tools.append('pay')",
    "state.writes[0].result['lines'].clear()",
    "state.past_call('call_1').outcome = 'denied'",
    "state.events.append(None)",
    "state.events[0] = None",
    "state.events[0].scopes.append('approve')",
    "state.events[:1][0].scopes.append('approve')",
    "event(state.events, 'CallFinished').value['lines'].clear()",
    "event(state.events, 'CallFinished').facts['order'].clear()",
    "event(reversed(state.events), 'Recorded').value['lines'].clear()",
]


def goes_through(write, **names):
    try:
        exec(write, {"event": event, **names})
    except (TypeError, AttributeError):
        return False
    return True


@pytest.mark.parametrize("place", PLACES)
def test_every_write_fails_at_once(place):
    assert given_to(place, lambda state: [it for it in WRITES if goes_through(it, state=state)]) == []


def test_a_fold_cannot_change_the_events_that_it_is_shown():
    class Hoard(list):
        def apply(self, event, state):
            self.append(event)

    hoard = given_to("node", lambda state: state.view(Hoard) is state.view(Hoard) and state.view(Hoard))
    assert event(hoard, "CallFinished").value == ORDER
    assert not goes_through("event(hoard, 'CallFinished').value['lines'].clear()", hoard=hoard)


def test_a_write_that_is_not_caught_fails_the_run_and_says_what_to_do():
    def scribble(state) -> Step[Literal["on"]]:
        state.values["risk"] = 1

    graph = agent_loop().insert(scribble, before="call_model", edges=[Edge("scribble", "on", "call_model")])
    run = graph.compile(Scripted(["Hello."]), checkpointer=Memory()).run("Hello")
    assert (run.status, "read-only. To keep a value, return Recorded(" in run.detail) == ("failed", True)


def test_the_arguments_of_a_call_are_a_copy_to_throw_away():
    def use(state):
        state.calls[0].arguments["tags"].append("b")
        return state.calls[0].arguments

    assert given_to("node", use) == {"tags": ["a"]}


@pytest.mark.parametrize("place", PLACES)
def test_what_is_read_compares_and_is_json(place):
    def use(state):
        found = [state.values, state.facts["order"], state.writes[0].result, event(state.events, "Recorded").value]
        same = state.usage == Usage(**asdict(state.usage)), state.events == list(state.events)
        return found, json.loads(json.dumps(found)), same, json.loads(json.dumps(asdict(state.reply)))["calls"][0][1]

    expected = [{"order": ORDER}, ORDER, ORDER, ORDER]
    assert given_to(place, use) == (expected, expected, (True, True), "own")


def test_two_readings_of_a_call_are_equal():
    assert given_to("node", lambda state: state.open_calls[0] in state.turn and state.writes == state.writes)


def test_a_deep_copy_is_ordinary_and_may_be_changed():
    def use(state):
        values, facts, usage, events = copy.deepcopy([state.values, state.facts, state.usage, state.events])
        values["order"]["lines"][0]["sku"] = "desk"
        facts["seen"].add("b")
        usage.turns = 0
        event(events, "CallFinished").value["lines"].clear()
        events.clear()
        return state.values["order"], state.facts["seen"], state.usage.turns, state.writes[0].result

    assert given_to("node", use) == (ORDER, {"a"}, 2, ORDER)
