"""What a flow's conversations would be billed: python benchmarks/flows_tokens.py

The real Anthropic adapter sends its requests to a mock transport, which answers from a script and applies the vendor's
rules for its prompt cache. The retail rows need INTERLOCK_DATA.
"""

import hashlib
import itertools
import json
from collections import Counter
from datetime import timedelta
from functools import partial
from unittest import mock

import httpx2
import policies
import retail
from genai_prices import Usage, calc_price
from reporting import table
from retail_flow import flow_agent
from retail_shop import Shop, support_agent

from interlock import Edge, tool
from interlock.checkpointers import Memory
from interlock.examples import cancellation
from interlock.examples.services.billing import Billing
from interlock.examples.story import DAY
from interlock.flows import End, Flow, Talk
from interlock.flows.procedure import FlowProcedure
from interlock.graphs import agent_loop
from interlock.models import Anthropic, Propose
from interlock.testing import FakeClock

MODEL = "claude-sonnet-5-6"
MINIMUMS = 512, 1024, 4096  # the shortest prefix that is cached, which depends on the model
LIFETIME, LOOK_BACK, CHARS_PER_TOKEN = timedelta(minutes=5).total_seconds(), 20, 4


def tokens_of(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":"))) / CHARS_PER_TOKEN


def prefixes(body):
    """For each block, in the cache's order: the digest and size of the request up to it, and whether it is marked."""
    blocks = [*body.get("tools", ()), *body["system"]]
    for message in body["messages"]:
        content = [{"type": "text", "text": it}] if isinstance(it := message["content"], str) else it
        blocks += [{"role": message["role"], **content[0]}, *content[1:]]
    digest, size = hashlib.sha256(), 0
    for place, block in enumerate(blocks, 1):
        bare = {key: value for key, value in block.items() if key != "cache_control"}
        digest.update(json.dumps(bare).encode())
        size += tokens_of(bare)
        yield digest.digest(), round(size), "cache_control" in (body if place == len(blocks) else block)


def usage_of(exchanges, minimum, is_busy):
    """The tokens of one conversation, by how each is billed.

    If the service `is_busy`, other conversations keep the tools and the system prompt in the cache. Otherwise it starts
    empty. A marked prefix is stored if it is long enough, and is found again up to `LOOK_BACK` blocks before a mark.
    """
    expiry, usage = {}, Counter()
    for at, body, reply in exchanges:
        blocks = list(prefixes(body))
        marks = [place for place, (_, size, is_marked) in enumerate(blocks) if is_marked and size >= minimum]
        if is_busy:
            expiry |= {blocks[place][0]: at + LIFETIME for place in marks if place < len(blocks) - 1}
        searched = [each for place in marks for each in blocks[max(0, place - LOOK_BACK + 1) : place + 1]]
        read, found = max(((size, key) for key, size, _ in searched if expiry.get(key, 0) > at), default=(0, None))
        expiry |= dict.fromkeys([found, *(blocks[place][0] for place in marks)], at + LIFETIME)
        stored = blocks[marks[-1]][1] if marks else 0
        usage.update(input_tokens=blocks[-1][1], cache_read_tokens=read, cache_write_tokens=stored - read)
        usage.update(output_tokens=round(tokens_of(reply)))
    return usage


def billed(usage):
    """The price of some usage, counted in plain input tokens."""

    def price(**tokens):
        return calc_price(Usage(**tokens), MODEL, provider_id="anthropic").total_price

    return float(price(**usage) / price(input_tokens=1))


class Vendor:
    """`model` answers from the script. `exchanges` has the time, the request and the reply of each call."""

    def __init__(self, script):
        self.clock, self.exchanges, self._script = FakeClock(), [], iter(script)
        transport = httpx2.MockTransport(self._answer)
        self.model = Anthropic(MODEL, "http://127.0.0.1:1", "dummy-key", transport=transport, window=1_000_000)

    def _answer(self, request):
        if isinstance(item := next(self._script), str):
            block, stop = {"type": "text", "text": item}, "end_turn"
        else:
            call = {"id": f"toolu_{len(self.exchanges)}", "name": item.tool, "input": json.loads(item.arguments)}
            block, stop = {"type": "tool_use", **call}, "tool_use"
        self.exchanges.append((self.clock.now(), json.loads(request.content), block))
        return httpx2.Response(200, json={"type": "message", "content": [block], "stop_reason": stop, "usage": {}})


PROCEDURE = """You work for Acme. Be brief. To cancel a plan, follow these steps in order.
1. Ask for the code that we sent, and check it. After three wrong codes, hand over to a person.
2. Ask why, and offer a free month. If they take it, give it and say "Your plan goes on."
3. If they still want to go, say "Your plan ends in three days." If they think again by then, say "Your plan goes on."
4. When you are told that three days have passed, cancel the plan. If that fails, hand over to a person.
5. Pay back what was not used, and say "Your money is on its way." If that fails, reinstate the plan and hand over.
6. When you are told that this payment has settled, say "Your plan has ended." After five days, hand over."""
MESSAGES = "Cancel my plan.", "It is 4711.", "No, I am moving abroad."
OPENING = [
    "Please tell me the code that we sent you.",
    Propose("check_code", code="4711"),
    "Thank you. May I ask why? Would a free month change your mind?",
]


def _converse(agent, messages):
    run = agent.run(messages[0], "r", cancellation.ANA)
    for text in messages[1:]:
        run = agent.reply("r", text)
    return run


def cancellation_as_a_flow():
    vendor = Vendor([*OPENING, Propose("leaves")])
    with Billing() as billing:
        agent = cancellation.build(billing.connect, vendor.model, checkpointer=Memory(), clock=vendor.clock)
        _converse(agent, MESSAGES)
        vendor.clock.advance(3 * DAY)
        agent.recover()
        vendor.clock.advance(DAY)
        assert (agent.signal("r", "payment.settled", {"id": "po_1"}).stage, len(billing.ledger)) == ("ended", 1)
    return [vendor.exchanges]


def cancellation_as_a_prompt():
    """The application keeps the timer and hears of the settlement, and tells the model of each in a message."""
    steps = Propose("cancel_plan", customer_id="ana"), Propose("pay_back", customer_id="ana", amount="12.50")
    vendor = Vendor(
        [*OPENING, "Your plan ends in three days.", *steps, "Your money is on its way.", "Your plan has ended."]
    )
    with Billing() as billing:
        tools, client = cancellation.flow.all_tools.values(), billing.connect()
        agent = agent_loop().compile(
            vendor.model, tools, PROCEDURE, Memory(), deps=lambda _: client, clock=vendor.clock
        )
        _converse(agent, MESSAGES)
        vendor.clock.advance(3 * DAY)
        agent.reply("r", "Three days have passed.")
        vendor.clock.advance(DAY)
        assert (agent.reply("r", "Payment po_1 has settled.").output, len(billing.ledger)) == (
            "Your plan has ended.",
            1,
        )
    return [vendor.exchanges]


def retail_dialogues(build):
    """The successful dialogues, with the shop's written policy as the instructions."""
    (tables, dialogues), conversations = retail.load(), []
    policy = (policies.folder("retail") / "policy.md").read_text(encoding="utf-8")
    for turns in (turns for recording, turns in dialogues if recording["success"]):
        vendor = Vendor(retail.script_of(turns))
        retail.play(turns, Shop(tables), lambda _, shop, model=vendor.model: build(model, shop, policy))
        conversations.append(vendor.exchanges)
    return conversations


def large_flow(visited):
    """30 stages with three tools each. In each that it visits, the model asks one question and makes two calls."""

    def look_up(account_id: str, reference: str, include_history: bool = False) -> dict:
        """Look up one record of the customer's account, with its status, its dates and its amounts.

        Args:
            account_id: The id of the customer's account.
            reference: The reference that is printed on the customer's letter.
            include_history: Whether to give earlier versions of the record too.
        """
        return {"reference": reference, "status": "open", "opened": "2027-01-04", "amount": "120.00"}

    names = [f"step_{n}" for n in range(30)]
    stages = [
        Talk(it, "Ask for the reference, then check it.", [tool("read", name=f"{it}_{n}")(look_up) for n in "abc"])
        for it in names
    ]
    edges = [Edge(it, f"{it}_c", after) for it, after in itertools.pairwise([*names, "done"])]
    script = []
    for name in names[:visited]:
        calls = (Propose(f"{name}_{n}", account_id="A1", reference=name) for n in "ac")
        script += [f"What is the reference for {name}?", *calls]
    vendor = Vendor([*script, "What is the next reference?"])
    flow = Flow("large", names[0], [*stages, End("done", "That is all.")], edges)
    agent = flow.compile(vendor.model, instructions="You work for Acme.", checkpointer=Memory())
    assert _converse(agent, ["Hello.", *(f"It is {it}." for it in names[:visited])]).stage == [*names, "done"][visited]
    return [vendor.exchanges]


def hiding(play):
    """Play with a flow that shows the model only the tools of its current stage."""
    with mock.patch.object(FlowProcedure, "shows", FlowProcedure.offers):
        return play()


def cost(conversations, minimum, is_busy):
    """The billed tokens of a conversation, on average."""
    return sum(billed(usage_of(each, minimum, is_busy)) for each in conversations) / len(conversations)


def compared(name, first, second):
    calls = [sum(map(len, each)) / len(each) for each in (first, second)]
    cells = [name, " / ".join(f"{each:.3g}" for each in calls)]
    for is_busy, minimum in itertools.product((False, True), MINIMUMS):
        one, other = cost(first, minimum, is_busy), cost(second, minimum, is_busy)
        cells.append(f"{one:,.0f} / {other:,.0f} ({one / other:.2f})")
    return cells


def main():
    head = ["Model calls", *(f"{load}, minimum {it:,}" for load in ("Alone", "Busy") for it in MINIMUMS)]
    plays = {
        "cancellation": cancellation_as_a_flow,
        "retail": partial(retail_dialogues, flow_agent),
        "30 stages, 5 visited": partial(large_flow, 5),
        "30 stages, all visited": partial(large_flow, 30),
    }
    shown = {name: play() for name, play in plays.items()}
    prompted = {"cancellation": cancellation_as_a_prompt(), "retail": retail_dialogues(support_agent)}
    print(
        table(["Flow / prompt", *head], [compared(name, shown[name], it) for name, it in prompted.items()]), end="\n\n"
    )
    print(table(["Shown / hidden", *head], [compared(name, shown[name], hiding(it)) for name, it in plays.items()]))


if __name__ == "__main__":
    main()
