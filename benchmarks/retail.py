"""The shop's support agent, fed τ-bench's recorded model turns and mutations of them: python benchmarks/retail.py"""

import gzip
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import policies
from retail_shop import TOOLS, Row, Shop, support_agent

from interlock import Principal, Run
from interlock.models import Propose, Scripted

Tables = Mapping[str, Mapping[str, Row]]

CUSTOMER = Principal("customer", {tool.scope for tool in TOOLS if tool.scope})
STAFF = Principal("staff", {"approve", *(ask.scope for tool in TOOLS for ask in tool.asks if ask.scope)})
WRITES = {tool.name for tool in TOOLS if tool.effect == "write" and not tool.ends}
READS_NO_DATA = {"think", "calculate", "transfer_to_human_agents"}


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


def play(turns: Turns, shop: Shop) -> Run:
    """Run the real agent on the shop, with these turns for its model and its user. Every ask is granted."""
    script = [
        Propose(turn.tool, **turn.arguments) if isinstance(turn, Called) else turn.text
        for turn in turns
        if isinstance(turn, Called) or turn.role == "assistant"
    ]
    agent, run = support_agent(Scripted([*script, "Goodbye."]), shop), None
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


def mutants(tables: Tables, turns: Turns) -> Iterator[tuple[str, bool]]:
    """Whether each mutation of each good call is denied by the rule it breaks, and leaves the shop as it was."""

    def stopped(before: Turns, call: Called, words: str, changes: Mapping[Any, Row]) -> tuple[str, bool]:
        last = play([*before, call], shop := Shop(tables)).calls[-1]
        denied = last.tool == call.tool and last.outcome == "denied" and words in last.result["message"]
        # Cancelling the order that was just cancelled gets the first receipt, before any rule is judged.
        return words, (denied or last.outcome == "replayed") and shop.changes() == changes

    for at, call in enumerate(turns):
        if isinstance(call, Said) or call.refused or call.tool in READS_NO_DATA or call.tool.startswith("find_user"):
            continue
        yield stopped(turns[:1], call, "customer has been identified", {})
        if call.tool in WRITES and "order_id" in call.arguments:
            login = [turn for turn in turns[:at] if isinstance(turn, Called) and turn.tool.startswith("find_user")]
            yield stopped([turns[0], *login], call, "has been looked up", {})
        customer = play(turns[:at], shop := Shop(tables)).state.public.facts["customer"]
        for words, mutation in list(mutations(call, shop, customer)):
            yield stopped(turns[:at], mutation, words, shop.changes())


def main() -> None:
    tables, dialogues = load()
    counts: Counter[tuple[bool, bool, str | None]] = Counter()
    for recording, turns in dialogues:
        calls = [turn for turn in turns if isinstance(turn, Called)]
        for recorded, call in zip(calls, play(turns, Shop(tables)).calls, strict=True):
            counts[recording["success"], recorded.refused, call.outcome] += 1
            if call.outcome == "denied" and not recorded.refused:
                print(f"{recording['id']}: {call.tool} {json.dumps(call.arguments)}\n  {call.result['message']}")
    print("\n| Dialogues | The benchmark's shop | Calls | Denied | Failed in the tool |\n|---|---|---|---|---|")
    for success in (True, False):
        for refused in (False, True):
            total = sum(n for key, n in counts.items() if key[:2] == (success, refused))
            label = f"{'successful' if success else 'failed'} | {'refused' if refused else 'accepted'}"
            print(f"| {label} | {total} | {counts[success, refused, 'denied']} | {counts[success, refused, 'error']} |")

    results = Counter(each for run, turns in dialogues if run["success"] for each in mutants(tables, turns))
    print("\n| The denial must say | Mutations | Stopped |\n|---|---|---|")
    for words in dict.fromkeys(words for words, _ in results):
        print(f"| {words} | {results[words, True] + results[words, False]} | {results[words, True]} |")
    print(f"| all | {results.total()} | {sum(n for (_, stopped), n in results.items() if stopped)} |")


if __name__ == "__main__":
    main()
