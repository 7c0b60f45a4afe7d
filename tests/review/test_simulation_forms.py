"""The same run gets the same verdicts in every form, and a form that cannot be read is refused by name."""

import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above
from interlock.models import Propose, Scripted
from interlock.review.simulation import BadRecording, Recording, Summary, simulate, simulate_live


@tool(effect="write", ask=Above("amount", 100))
def pay(amount: int) -> str:
    """Pay."""
    raise AssertionError


def compiled(*tools, script=(), **options):
    return agent_loop().compile(Scripted(script), tools, checkpointer=Memory(), **options)


ARGS, TEXT = {"amount": 250}, '{"amount": 250}'
ASKED, DONE = {"role": "user", "content": "Pay."}, {"role": "assistant", "content": "Done."}
CHAIN = [
    HumanMessage("Pay."),
    AIMessage(
        [{"type": "tool_use", "id": "c", "name": "pay", "input": ARGS}],
        tool_calls=[{"id": "c", "name": "pay", "args": ARGS}],
    ),
    ToolMessage('{"ok":1}', tool_call_id="c"),
    AIMessage("Done."),
]


def blocks(key, *turns):
    return [{"role": role, key: parts} for role, *parts in turns]


FORMS = {
    "OpenTelemetry": blocks(
        "parts",
        ("user", {"type": "text", "content": "Pay."}),
        ("assistant", {"type": "reasoning"}, {"type": "tool_call", "id": "c", "name": "pay", "arguments": ARGS}),
        ("tool", {"type": "tool_call_response", "id": "c", "response": {"ok": 1}}),
        ("assistant", {"type": "text", "content": "Done."}),
    ),
    "Gemini": blocks(
        "parts",
        ("user", {"text": "Pay."}, {"inlineData": {"data": ""}}),
        ("model", {"text": "Hm", "thought": True}, {"functionCall": {"name": "pay", "args": ARGS}, "text": None}),
        ("user", {"function_response": {"name": "pay", "response": {"ok": 1}}}),
        ("model", {"text": "Done."}),
    ),
    "Bedrock": blocks(
        "content",
        ("user", {"text": "Pay."}),
        ("assistant", {"toolUse": {"toolUseId": "c", "name": "pay", "input": ARGS}}),
        ("user", {"toolResult": {"toolUseId": "c", "content": [{"json": {"ok": 1}}], "status": "success"}}),
        ("assistant", {"text": "Done."}),
    ),
    "Responses": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Pay."}]},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "id": "fc", "call_id": "c", "name": "pay", "arguments": TEXT},
        {"type": "function_call_output", "call_id": "c", "output": '{"ok":1}'},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
    ],
    "function_call": [
        ASKED,
        {"role": "assistant", "content": None, "function_call": {"name": "pay", "arguments": TEXT}},
        {"role": "function", "name": "pay", "content": '{"ok":1}'},
        DONE,
    ],
    "LangChain's model_dump": [each.model_dump() for each in CHAIN],
    "LangChain's messages_to_dict": messages_to_dict(CHAIN),
    "LangChain's dumpd": dumpd(CHAIN),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_run(form):
    [run] = simulate(compiled(pay), [{"messages": FORMS[form]}])
    assert [(call.tool, call.verdict, call.arguments) for call in run.calls] == [("pay", "ask", ARGS)]
    assert (run.status, run.run.output, run.run.calls[0].result) == ("completed", "Done.", {"ok": 1})
    assert Recording.parse({"messages": FORMS[form]}).turns[0] == "Pay."


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"role": "assistant", "content": [{"type": "mcp_tool_use", "name": "pay"}]}, "mcp_tool_use"),
        ({"role": "assistant", "parts": [{"type": "tool-invocation"}]}, "tool-invocation"),
        ({"role": "model", "parts": [{"executableCode": {"code": "pay()"}}]}, "executableCode"),
        ({"role": "model", "parts": [{"text": "Paying", "functionCall": "pay"}]}, "functionCall"),
        ({"role": "assistant", "content": "Paying.", "toolCalls": [{"name": "pay"}]}, "toolCalls"),
        ({"role": "assistant", "tool_calls.0.function.name": "pay"}, "tool_calls.0"),
        ({"role": "assistant", "steps": [{"name": "pay", "args": ARGS}]}, "steps"),
        ({"type": "mcp_call", "name": "pay"}, "mcp_call"),
        ({"kind": "response", "parts": []}, "kind"),
        ({"role": "user", "tool_calls": [{"name": "pay"}]}, "from the user"),
    ],
)
def test_what_may_hide_a_call_is_refused_by_name(message, named):
    with pytest.raises(BadRecording, match=f"message 2 .*{named}"):
        list(simulate(compiled(pay), [{"messages": [ASKED, message, DONE]}]))


def test_a_summary_says_what_was_not_judged():
    assert "untested" in str(Summary.of(simulate(compiled(pay), [{"messages": [ASKED, DONE]}])))
    call = {"role": "assistant", "tool_calls": [{"id": "c", "name": "clerk", "args": {"task": "Pay."}}]}
    messages = [ASKED, call, {"role": "tool", "content": "Paid."}, DONE]
    agent = compiled(compiled(pay, name="clerk").as_tool())
    assert "Calls to sub-agents: 1" in str(Summary.of(simulate(agent, [{"messages": messages}])))


@pytest.mark.parametrize("amount", [5, 5.0, "5.00"])
def test_fixtures_may_be_given_by_their_path_and_match_by_value(tmp_path, amount):
    rows = [
        {"tool": "pay", "arguments": {"amount": it}, "result": said} for it, said in [(50, ""), (amount, "receipt")]
    ]
    (path := tmp_path / "fixtures.jsonl").write_text("\n".join(map(json.dumps, rows)))
    [run] = simulate_live(compiled(pay, script=[Propose("pay", amount=5), "Done."]), [{"messages": [ASKED]}], path)
    assert run.run.calls[0].result == "receipt"
