"""Whole runs through each adapter, against a loopback server, judged by the payments made."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.mock_provider import APIS, Call, MockProvider, Raw, Turn, steps

from interlock import Retry, tool
from interlock.checkpointers import Memory, SQLite
from interlock.graphs import agent_loop
from interlock.models import Fallback

every_api = pytest.mark.parametrize("api", APIS)
NOW = {"retry-after": "0"}


def payer(model, payments, ask=False, checkpointer=None):
    @tool(effect="write", name="bank.pay", **({} if ask else {"ask": False}))
    def pay(to: str, amount: int) -> str:
        """Pay someone."""
        payments.append((to, amount))
        return f"paid {to}"

    store, retry = checkpointer or Memory(), Retry(attempts=3, wait=0.001)
    return agent_loop().compile(model, [pay], "You pay bills.", store, model_retry=retry)


def payment(to, amount, id="call_1"):
    return Call("bank_pay", json.dumps({"to": to, "amount": amount}), id)


@pytest.fixture(params=["whole", "streamed"])
def start(request):
    def start(agent, provider):
        if request.param == "whole":
            agent.run("Pay the bills", run_id="bills")
        else:
            list(agent.stream("Pay the bills", run_id="bills"))
        assert {body["stream"] for body in provider.requests} == {request.param == "streamed"}
        return agent.get("bills")

    return start


@every_api
@pytest.mark.parametrize("id", ["x", "", None])
def test_calls_that_share_an_id_or_have_none_both_run(api, id, start):
    payments = []
    with MockProvider([Turn(calls=[payment("ada", 1, id), payment("bob", 2, id)]), Turn("Done.")]) as provider:
        run = start(payer(provider.model(api), payments), provider)
    assert (run.status, payments) == ("completed", [("ada", 1), ("bob", 2)])
    conversation = steps(provider.requests[1])
    payees = {step[1]: step[3]["to"] for step in conversation if step[0] == "call"}
    results = {step[1]: step[2] for step in conversation if step[0] == "result"}
    assert len(payees) == 2
    assert all(f"paid {to}" in results[id] for id, to in payees.items())


@every_api
def test_a_reply_that_breaks_off_is_asked_for_again(api, start):
    payments = []
    paying, answer = Turn(calls=[payment("ada", 125_000)]), Turn("I paid Ada in full.")
    broken = [Turn(turn.text, turn.calls, cut=cut) for turn, cut in ((paying, 7), (answer, 4))]
    with MockProvider([broken[0], paying, broken[1], answer]) as provider:
        run = start(payer(provider.model(api), payments), provider)
    assert (run.status, run.output, payments) == ("completed", answer.text, [("ada", 125_000)])
    assert provider.requests[0] == provider.requests[1]
    assert provider.requests[2] == provider.requests[3]


@every_api
def test_a_call_cut_off_by_the_token_limit_never_runs(api, start):
    payments = []
    stop = {"anthropic": "max_tokens", "chat": "length", "responses": "max_output_tokens"}[api]
    with MockProvider(lambda body: Turn(calls=[payment("ada", 12)], stop=stop)) as provider:
        run = start(payer(provider.model(api), payments), provider)
    assert (run.status, payments) == ("failed", [])
    assert len(provider.requests) > 1


@every_api
def test_a_run_that_failed_on_an_outage_resumes(api, start):
    payments, replies = [], [Turn(calls=[payment("ada", 1)])]
    outage = Raw({"error": {"message": "Overloaded"}}, 529, NOW)
    with MockProvider(lambda body: replies.pop() if replies else outage) as provider:
        agent = payer(provider.model(api), payments)
        run = start(agent, provider)
        assert run.status == "failed"
        replies.append(Turn("Done."))
        assert agent.resume(run.id).output == "Done."
    assert payments == [("ada", 1)]


def test_another_provider_takes_over_in_the_middle_of_a_run(start):
    payments = []
    thought = Turn(calls=[payment("ada", 1)], blocks=THOUGHTS["anthropic"])
    with MockProvider([thought, Turn("Half of it", cut=4)]) as first, MockProvider([Turn("Done.")]) as second:
        run = start(payer(Fallback(first.model("anthropic"), second.model("responses")), payments), first)
    assert (run.output, payments) == ("Done.", [("ada", 1)])
    assert [step[0] for step in steps(second.requests[0])] == ["user", "call", "result"]


THOUGHTS = {
    "anthropic": [
        {"type": "thinking", "thinking": "Ada is owed 9 €.", "signature": "c2lnbmVk"},
        {"type": "redacted_thinking", "data": "aGlkZGVu"},
    ],
    "responses": [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "aGlkZGVu"}],
}
APPROVE = """
import sys
from interlock import Principal
from support.mock_provider import connect
from test_runs import SQLite, payer

api, url, path = sys.argv[1:]
agent = payer(connect(api, url), payments := [], ask=True, checkpointer=SQLite(path))
run = agent.approve("bills", agent.get("bills").approvals[0].id, by=Principal("lee", scopes={"approve"}))
print(run.status, payments)
"""


@pytest.mark.parametrize("api", THOUGHTS)
def test_thinking_survives_a_pause_and_a_new_process(api, start, tmp_path):
    path = tmp_path / "runs.db"
    with MockProvider([Turn(calls=[payment("ada", 9)], blocks=THOUGHTS[api]), Turn("Done.")]) as provider:
        agent = payer(provider.model(api), [], ask=True, checkpointer=SQLite(path))
        assert start(agent, provider).status == "paused_for_approval"
        command = [sys.executable, "-c", APPROVE, api, provider.url, path]
        done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.stdout.strip() == "completed [('ada', 9)]", done.stderr
    before, after = provider.requests
    assert [step[1] for step in steps(after)[1:-2]] == THOUGHTS[api]
    assert steps(after)[:1] == steps(before)
    assert all(after.get(key) == before.get(key) for key in ("system", "instructions", "tools"))


@every_api
def test_a_stream_withdraws_the_text_of_a_reply_that_broke_off(api):
    with MockProvider([Turn("Half of an answer", cut=4)] * 2 + [Turn("Whole.")]) as provider:
        agent = payer(Fallback(provider.model(api), provider.model(api)), [])
        screen, withdrawn = "", []
        for event in agent.stream("Hello"):
            if event.type == "text":
                screen += event.text
            elif event.type == "text_withdrawn" and screen:
                screen, withdrawn = "", [*withdrawn, screen]
    assert (screen, len(withdrawn)) == ("Whole.", 2)


@every_api
def test_a_request_that_the_provider_finds_too_long_is_compacted(api):
    @tool(effect="read")
    def page(number: int) -> str:
        """Read a page."""
        return f"page {number} " * 1000

    turns = [Turn(calls=[Call("page", json.dumps({"number": number}))]) for number in range(6)]
    too_long = Raw({"error": {"code": "context_length_exceeded", "message": "Too long."}}, 400)
    with MockProvider([*turns, too_long, Turn("Done.")]) as provider:
        agent = agent_loop().compile(
            model=provider.model(api), tools=[page], instructions="You read.", checkpointer=Memory()
        )
        assert agent.run("Read it").output == "Done."
    refused, accepted = (len(json.dumps(body)) for body in provider.requests[-2:])
    assert accepted < refused
