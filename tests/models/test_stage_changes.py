"""A change of stage only adds to a request, so the provider's cache and thinking blocks stay valid."""

import itertools
import json

import httpx2
import pytest
from support.cancelling import ANA, DAY, Plans
from support.mock_provider import APIS, Call, Turn, connect, rendered


def thinking(api, n):
    if api == "anthropic":
        return [{"type": "thinking", "thinking": f"Thought {n}.", "signature": f"sealed-{n}"}]
    return [{"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": f"sealed-{n}"}]


@pytest.mark.parametrize("api", APIS)
def test_each_request_begins_with_the_bytes_of_the_one_before(api):
    turns = [
        Turn("What is your code?"),
        Turn(calls=[Call("check_code", '{"code": "1234"}')]),
        Turn("Would a free month help?"),
        Turn(calls=[Call("leaves")]),
        Turn("On Thursday."),
        Turn("It has been sent."),
        Turn("Goodbye."),
    ]
    sent = []

    def answer(request):
        turn = turns[len(sent)]
        turn.blocks = thinking(api, len(sent))
        sent.append(request.content)
        return httpx2.Response(200, json=next(rendered(api, turn)))

    plans, model = Plans(), connect(api, "http://127.0.0.1:1", transport=httpx2.MockTransport(answer))
    agent = plans.flow.compile(model, instructions="You work for Acme.", checkpointer=plans.store, clock=plans.clock)
    stages = [agent.run("Cancel my plan.", "r", ANA).stage]
    stages += [agent.reply("r", text).stage for text in ("1234", "No.", "When does it end?")]
    plans.clock.advance(3 * DAY)
    agent.recover()
    stages.append(agent.reply("r", "Where is my money?").stage)
    agent.signal("r", "payment.settled", {"id": "po_1"})
    stages.append(agent.reply("r", "Thank you.").stage)
    assert (stages, len(sent)) == (["identify", "retain", "cool_off", "cool_off", "settle", "ended"], len(turns))

    # The conversation is the last field, so all but the two closing brackets must be sent again.
    for before, after in itertools.pairwise(sent):
        assert before.endswith(b"]}") and after.startswith(before[:-2])
    last = json.loads(sent[-1])
    assert last["tools"] and b"You work for Acme." in sent[0]
    if api != "chat":  # which has no thinking blocks
        items = last.get("input") or [block for message in last["messages"] for block in message["content"]]
        assert all(block in items for turn in turns[:-1] for block in turn.blocks)
