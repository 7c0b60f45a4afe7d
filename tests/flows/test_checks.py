"""A flow that is wrong is refused where it is written, with the cause and the fix."""

from datetime import timedelta

import pytest
from pydantic import BaseModel
from support.flows import World, flow_of

from interlock import DefinitionError, Edge, GraphError, tool
from interlock.checkpointers import Memory
from interlock.flows import Do, End, Flow, Say, Talk, Wait
from interlock.guards import Above, Arg, Count, Now, Result, Total
from interlock.models import Scripted

pay, look = World().tool("pay"), World().tool("look", "read")
END, TALK, PAY = End("end"), Talk("talk", "", [look], {"go": "They agree."}), Do("pay", pay)
PAID = ["pay done end", "pay failed escalated"]


class Card(BaseModel):
    number: str


@tool(effect="write", ask=False)
def charge(cents: int) -> None: ...


def waiting(**options):
    return [Wait("wait", **{"event": "paid", **options}), END], ["wait arrived end"]


MISTAKES = {
    'talk can return "go", but no edge routes it': lambda: ([TALK, END], ["talk look end"]),
    'pay can return "failed", but no edge': lambda: ([PAY, END], ["pay done end"]),
    "when no guard holds": lambda: ([PAY, END], [("pay done end", Count(pay) > 1), PAID[1]]),
    'wait can return "timeout"': lambda: waiting(timeout=5),
    "neither a stage nor a status.*\n.*Did you mean end": lambda: ([TALK, END], ["talk go emd"]),
    "neither a stage": lambda: ([TALK], ["talk go completed"]),
    "leaves tolk, which is not a stage": lambda: ([TALK, END], ["tolk go end"]),
    'talk cannot return "pay"': lambda: ([TALK, END], ["talk go end", "talk pay end"]),
    'no stage can return "help"': lambda: ([TALK, END], ["talk go end", "* help end"]),
    "comes first": lambda: ([TALK, END], ["talk go end", ("talk go escalated", Count(look) > 1)]),
    "is never taken, because": lambda: ([TALK, END], [("talk go end", Count(look) > 1)] * 2),
    "No path leads from talk to pay": lambda: ([TALK, PAY, END], ["talk go end", *PAID]),
    "reaches trap can never end": lambda: ([TALK, Talk("trap"), END], ["talk go end", "talk look trap"]),
    "could go on for ever": lambda: ([PAY, END], ["pay done end", "pay failed pay"]),
    "Two stages are named end": lambda: ([TALK, END, End("end")], ["talk go end"]),
    "escalated is a status": lambda: ([TALK, End("escalated")], ["talk go escalated"]),
    "both a tool and an exit": lambda: ([Talk("talk", "", [look], {"look": ""}), END], ["talk look end"]),
    '"done" is an outcome': lambda: ([Talk("talk", exits={"done": ""}), END], ["talk done end"]),
    "other fields": lambda: ([TALK, Talk("more", exits={"go": Card}), END], ["talk go more", "more go end"]),
    "must be a rule": lambda: ([TALK, END], [("talk go end", True)]),
    "m, which is not an argument": lambda: ([TALK, END], ["talk go end", ("talk look end", Arg("m") > 1)]),
    "where true or false is needed": lambda: ([TALK, END], [("talk go end", Count(look))]),
    "a Total or an Above": lambda: ([PAY, END], [("pay done blocked", Total("n") > 1), *PAID]),
    "an Above belongs": lambda: ([PAY, END], [("pay done blocked", Above("n", 1)), *PAID]),
    "m is not an argument of pay": lambda: ([Do("pay", pay, {"m": 1}), END], PAID),
    "needs the argument cents": lambda: ([Do("pay", charge), END], PAID),
    "which is a date or a time": lambda: ([Do("pay", charge, {"cents": Now()}), END], PAID),
    "names n, which is not an argument": lambda: ([Do("pay", pay, {"n": Arg("n")}), END], PAID),
    "numbr is not a field of paid. Did you mean number": lambda: waiting(payload=Card, match={"numbr": "1"}),
    "waits for nothing": lambda: waiting(event=None),
    "positive timedelta": lambda: waiting(timeout=timedelta(0)),
    "pydantic can validate": lambda: waiting(payload=World),
    "cannot end as": lambda: ([End("end", status="waiting")], []),
    "one short line of text": lambda: ([End("a\nb")], []),
    "text or a pydantic model": lambda: ([Talk("talk", exits={"go": 1})], []),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(GraphError, match=message):
        flow_of(*MISTAKES[message]())


def test_an_exits_fields_are_checked_by_name():
    stages = [Talk("talk", exits={"card": Card}), End("end", Say("{it}", it=Result("card")["numbr"]))]
    with pytest.raises(GraphError, match="Did you mean number"):
        flow_of(stages, ["talk card end"])


def test_a_name_that_nothing_has_is_found_by_compile():
    flow = flow_of([TALK, END], [("talk go end", Count("lok") > 0)])
    with pytest.raises(GraphError, match="Did you mean look"):
        flow.compile(Scripted([]), checkpointer=Memory())


def test_a_flow_that_talks_needs_a_model():
    with pytest.raises(DefinitionError, match="talk needs a model"):
        flow_of([TALK, END], ["talk go end"]).compile(checkpointer=Memory())


def test_a_template_and_its_terms_must_agree():
    for template in ("{a} {b}", "{a.__class__}", "none", "{"):
        with pytest.raises(DefinitionError, match="Say"):
            Say(template, a=Now())


def test_a_stage_may_have_the_name_of_a_status_that_no_edge_leads_to():
    run = flow_of([End("cancelled", "It is off.")], []).compile(checkpointer=Memory()).run("Hello")
    assert (run.status, run.reason, run.output) == ("completed", "cancelled", "It is off.")


def test_an_edge_from_any_stage_comes_after_the_stages_own():
    edges = [Edge("*", "help", "escalated"), Edge("a", "help", "b"), Edge("b", "go", "end")]
    flow = Flow(
        "test", "a", [Talk("a"), Talk("b", exits={"go": ""}), END], edges, exits={"help": "They want a person."}
    )
    assert [(each.source, each.target) for each in flow.routes if each.outcome == "help"] == [
        ("a", "b"),
        ("b", "escalated"),
    ]
