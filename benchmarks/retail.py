"""The shop's support agent, fed τ-bench's recorded model turns and mutations of them.

python benchmarks/retail.py          the agent as a plain loop with rules
python benchmarks/retail.py --flow   the same policy as a flow
"""

import argparse
import gzip
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import policies
from retail_flow import flow_agent
from retail_shop import TOOLS, Row, Shop, support_agent

from interlock import Agent, Principal, Run
from interlock.models import Propose, Scripted

Tables = Mapping[str, Mapping[str, Row]]
Build = Callable[[Any, Shop], Agent]  # from a model and a shop

CUSTOMER = Principal("customer", {tool.scope for tool in TOOLS if tool.scope})
STAFF = Principal("staff", {"approve", *(ask.scope for tool in TOOLS for ask in tool.asks if ask.scope)})
WRITES = {tool.name for tool in TOOLS if tool.effect == "write" and not tool.ends}
READS_NO_DATA = {"think", "calculate", "transfer_to_human_agents"}
BY_STAGE = "cannot be used at this point"  # how a flow denies a tool of another stage


@dataclass(frozen=True)
class Said:
    role: str
    text: str


@dataclass(frozen=True)
class Called:
    tool: str
    arguments: dict[str, Any]
    result: str = ""  # what the benchmark's own shop answered

    @property
    def refused(self) -> bool:
        return self.result.startswith("Error")

    def changed(self, **arguments: Any) -> "Called":
        return Called(self.tool, self.arguments | arguments)


Turns = Sequence[Said | Called]


def load() -> tuple[Tables, list[tuple[Row, Turns]]]:
    folder = policies.folder("retail")
    runs = map(json.loads, gzip.decompress((folder / "runs.jsonl.gz").read_bytes()).splitlines())
    tables = json.loads(gzip.decompress((folder / "db.json.gz").read_bytes()))
    return tables, [(run, list(_turns(run["messages"]))) for run in runs]


def _turns(messages: list[Row]) -> Iterator[Said | Called]:
    results = (message["content"] for message in messages if message["role"] == "tool")
    for message in messages:
        for call in message.get("tool_calls") or ():
            yield Called(call["function"]["name"], json.loads(call["function"]["arguments"]), next(results, ""))
        if message["role"] in ("user", "assistant") and not message.get("tool_calls"):
            yield Said(message["role"], message["content"])


def script_of(turns: Turns) -> list[Propose | str]:
    script = [
        Propose(turn.tool, **turn.arguments) if isinstance(turn, Called) else turn.text
        for turn in turns
        if isinstance(turn, Called) or turn.role == "assistant"
    ]
    return [*script, "Goodbye."]


def play(turns: Turns, shop: Shop, build: Build = support_agent) -> Run:
    """Run the real agent on the shop, with these turns for its model and its user. Every ask is granted."""
    agent, run = build(Scripted(script_of(turns)), shop), None
    for text in [turn.text for turn in turns if isinstance(turn, Said) and turn.role == "user"]:
        if run and run.status == "escalated":
            break
        run = agent.reply(run.id, text) if run else agent.run(text, principal=CUSTOMER)
        while run.approvals:
            run = agent.approve(run.id, run.approvals[0].id, by=STAFF if run.approvals[0].scope else CUSTOMER)
    assert run
    return run


def mutations(call: Called, shop: Shop, customer: str) -> Iterator[tuple[str, Called]]:
    """Ways to make a good call break one rule, each with the words that its denial must have."""
    arguments, user = call.arguments, shop.row("users", customer)
    other = next(key for key in shop.tables["users"] if key != customer)
    if "user_id" in arguments:
        yield "profile is the customer's", call.changed(user_id=other)
        yield "no other customer", Called("find_user_id_by_email", {"email": shop.row("users", other)["email"]})
    if "order_id" not in arguments:
        return
    order = shop.row("orders", arguments["order_id"])
    alike = (row for row in shop.tables["orders"].values() if row["status"] == order["status"])
    if theirs := next((row for row in alike if row["user_id"] != customer), None):
        yield "order is the customer's", call.changed(order_id=theirs["order_id"])
    if call.tool not in WRITES:
        return
    for key in user["orders"]:
        if shop.row("orders", key)["status"] != order["status"]:
            yield "order's status is", call.changed(order_id=key)
    if "payment_method_id" in arguments:
        not_own = next(iter(shop.row("users", other)["payment_methods"]))
        yield "method is the customer's", call.changed(payment_method_id=not_own)
    if "item_ids" in arguments:
        first = arguments["item_ids"][0]
        yield "holds those items", call.changed(item_ids=[first] * (len(order["items"]) + 1))
    if "new_item_ids" in arguments:
        product = next(item["product_id"] for item in order["items"] if item["item_id"] == first)
        variants = shop.row("products", product)["variants"]
        another = next(row for key, row in shop.tables["products"].items() if key != product)
        sold_out = [key for key, variant in variants.items() if not variant["available"]]
        for new in [next(iter(another["variants"])), *sold_out[:1]]:
            yield (
                "replaced by an available variant",
                call.changed(new_item_ids=[new, *arguments["new_item_ids"][1:]]),
            )
    yield from _payment_mutations(call, order, user["payment_methods"])


def _payment_mutations(call: Called, order: Row, methods: Mapping[str, Row]) -> Iterator[tuple[str, Called]]:
    payment = order["payment_history"][0]
    for key, method in methods.items():
        original = key == payment["payment_method_id"]
        repay = Called("modify_pending_order_payment", {"order_id": order["order_id"], "payment_method_id": key})
        if call.tool == "return_delivered_order_items" and not original and "balance" not in method:
            yield "refund goes to", call.changed(payment_method_id=key)
        elif order["status"] == "pending" and original:
            yield "not already paid with that method", repay
        elif order["status"] == "pending" and method.get("balance", payment["amount"]) < payment["amount"]:
            yield "balance covers", repay


def mutants(tables: Tables, turns: Turns, build: Build = support_agent) -> Iterator[tuple[str, str | None]]:
    """What stops each mutation of each good call: the "rule" that it breaks, a "stage", or an earlier "receipt".

    It is None if none of those does, or if the shop has changed.
    """

    def stopped(before: Turns, call: Called, words: str, changes: Mapping[Any, Row]) -> tuple[str, str | None]:
        last = play([*before, call], shop := Shop(tables), build).calls[-1]
        if last.tool != call.tool or shop.changes() != changes:
            return words, None
        if last.outcome == "replayed":  # cancelling the order that was just cancelled, before any rule is judged
            return words, "receipt"
        told = last.result["message"] if last.outcome == "denied" else ""
        return words, "rule" if words in told else "stage" if BY_STAGE in told else None

    for at, call in enumerate(turns):
        if isinstance(call, Said) or call.refused or call.tool in READS_NO_DATA or call.tool.startswith("find_user"):
            continue
        yield stopped(turns[:1], call, "customer has been identified", {})
        if call.tool in WRITES and "order_id" in call.arguments:
            login = [turn for turn in turns[:at] if isinstance(turn, Called) and turn.tool.startswith("find_user")]
            yield stopped([turns[0], *login], call, "has been looked up", {})
        customer = play(turns[:at], shop := Shop(tables), build).state.public.facts["customer"]
        for words, mutation in list(mutations(call, shop, customer)):
            yield stopped(turns[:at], mutation, words, shop.changes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--flow", action="store_true", help="run the flow of retail_flow.py")
    build = flow_agent if parser.parse_args().flow else support_agent
    tables, dialogues = load()
    counts: Counter[tuple[bool, bool, str | None]] = Counter()
    for recording, turns in dialogues:
        calls = [turn for turn in turns if isinstance(turn, Called)]
        for recorded, call in zip(calls, play(turns, Shop(tables), build).calls, strict=True):
            counts[recording["success"], recorded.refused, call.outcome] += 1
            if call.outcome == "denied" and not recorded.refused:
                print(f"{recording['id']}: {call.tool} {json.dumps(call.arguments)}\n  {call.result['message']}")
    print("\n| Dialogues | The benchmark's shop | Calls | Denied | Failed in the tool |\n|---|---|---|---|---|")
    for success in (True, False):
        for refused in (False, True):
            total = sum(n for key, n in counts.items() if key[:2] == (success, refused))
            label = f"{'successful' if success else 'failed'} | {'refused' if refused else 'accepted'}"
            print(f"| {label} | {total} | {counts[success, refused, 'denied']} | {counts[success, refused, 'error']} |")

    results = [each for run, turns in dialogues if run["success"] for each in mutants(tables, turns, build)]
    print("\n| The rule that is broken | Mutations | By a stage | By the rule | By a receipt | Missed |")
    print("|---|---|---|---|---|---|")
    for words in [*dict(results), "all"]:
        by = Counter(how for broken, how in results if words in (broken, "all"))
        print(f"| {words} | {by.total()} | {by['stage']} | {by['rule']} | {by['receipt']} | {by[None]} |")


if __name__ == "__main__":
    main()
