"""A support agent for τ-bench's retail shop. The tools only do the work: every business rule is in `deny=`."""

import ast
import operator
from collections import Counter
from collections.abc import Iterator, Mapping
from copy import deepcopy
from decimal import Decimal
from typing import Any, Literal

import policies

from interlock import Agent, Call, Terminal, Tool, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Condition, rule

Row = dict[str, Any]


class Shop:
    """The database. A row is copied when first used, so many shops can start from the same tables."""

    def __init__(self, tables: Mapping[str, Mapping[str, Row]]) -> None:
        self.tables = tables
        self._rows: dict[tuple[str, str], Row] = {}

    def find(self, table: str, key: str) -> Row | None:
        if (table, key) not in self._rows and key in self.tables[table]:
            self._rows[table, key] = deepcopy(self.tables[table][key])
        return self._rows.get((table, key))

    def row(self, table: str, key: str) -> Row:
        if (found := self.find(table, key)) is None:
            raise Terminal(f"There is no {key} among the {table}.")
        return found

    def changes(self) -> dict[tuple[str, str], Row]:
        return {
            (table, key): deepcopy(row) for (table, key), row in self._rows.items() if row != self.tables[table][key]
        }

    def customer(self, email: str = "", first_name: str = "", last_name: str = "", zip: str = "") -> str | None:
        """The id of the customer with that email address, or else with that name and zip code."""
        for key, stored in self.tables["users"].items():
            user = self._rows.get(("users", key), stored)
            known = [user["email"]] if email else [*user["name"].values(), user["address"]["zip"]]
            given = [email] if email else [first_name, last_name, zip]
            if [each.lower() for each in known] == [each.lower() for each in given]:
                return key
        return None

    def swaps(self, order: Row, item_ids: list[str], new_item_ids: list[str]) -> Iterator[tuple[Row, Row | None]]:
        """Each named item of the order, with the variant of the same product that would replace it."""
        left = list(order["items"])
        for old, new in zip(item_ids, new_item_ids, strict=False):
            if (at := next((n for n, item in enumerate(left) if item["item_id"] == old), None)) is not None:
                item = left.pop(at)
                yield item, self.tables["products"][item["product_id"]]["variants"].get(new)

    def difference(self, order: Row, item_ids: list[str], new_item_ids: list[str]) -> float:
        swaps = self.swaps(order, item_ids, new_item_ids)
        return round(float(sum(new["price"] - old["price"] for old, new in swaps if new)), 2)

    def charge(self, order: Row, method_id: str, amount: float) -> None:
        """A negative amount is a refund."""
        kind = "payment" if amount > 0 else "refund"
        order["payment_history"].append(
            {"transaction_type": kind, "amount": abs(amount), "payment_method_id": method_id}
        )
        method = self.row("users", order["user_id"])["payment_methods"][method_id]
        if method["source"] == "gift_card":
            method["balance"] = round(method["balance"] - amount, 2)


def paid(order: Row) -> dict[str, float]:
    """What each payment method has paid for an order, less its refunds."""
    totals: dict[str, float] = {}
    for entry in order["payment_history"]:
        amount = entry["amount"] if entry["transaction_type"] == "payment" else -entry["amount"]
        totals[entry["payment_method_id"]] = round(totals.get(entry["payment_method_id"], 0) + amount, 2)
    return {method: total for method, total in totals.items() if total > 0}


def _own_order(ctx: ToolContext, call: Call) -> Row | None:
    """Every rule of a call is judged, and the model reads those that hold. None may speak of another's order."""
    order: Row | None = ctx.deps.find("orders", call.arguments["order_id"])
    return order if order and order["user_id"] == ctx.facts.get("customer") else None


def _method(ctx: ToolContext, call: Call) -> Row:
    customer = ctx.deps.find("users", ctx.facts.get("customer", ""))
    return dict(customer["payment_methods"].get(call.arguments["payment_method_id"], {})) if customer else {}


@rule("the customer has not been identified")
def unidentified(ctx: ToolContext, call: Call) -> bool:
    return "customer" not in ctx.facts


@rule("another customer has already been identified in this conversation")
def second_customer(ctx: ToolContext, call: Call) -> bool:
    return "customer" in ctx.facts and ctx.deps.customer(**call.arguments) not in (None, ctx.facts["customer"])


@rule("the profile is not the customer's own")
def others_profile(ctx: ToolContext, call: Call) -> bool:
    return bool(call.arguments["user_id"] != ctx.facts.get("customer"))


@rule("the order is not the customer's own")
def others_order(ctx: ToolContext, call: Call) -> bool:
    return ctx.deps.find("orders", call.arguments["order_id"]) is not None and not _own_order(ctx, call)


@rule("the order has not been looked up first")
def unchecked(ctx: ToolContext, call: Call) -> bool:
    return f"looked up {call.arguments['order_id']}" not in ctx.facts


def status_is_not(status: str) -> Condition:
    @rule(f"the order's status is not {status}")
    def check(ctx: ToolContext, call: Call) -> bool:
        return bool((order := _own_order(ctx, call)) and order["status"] != status)

    return check


@rule("the order does not hold those items")
def items_not_ordered(ctx: ToolContext, call: Call) -> bool:
    order, named = _own_order(ctx, call), Counter(call.arguments["item_ids"])
    return bool(order and (not named or named - Counter(item["item_id"] for item in order["items"])))


@rule("an item is not replaced by an available variant of the same product")
def wrong_replacement(ctx: ToolContext, call: Call) -> bool:
    order, old_ids, new_ids = _own_order(ctx, call), call.arguments["item_ids"], call.arguments["new_item_ids"]
    swaps = ctx.deps.swaps(order, old_ids, new_ids) if order else ()
    # The same variant will do: that is how a broken item is replaced.
    return len(old_ids) != len(new_ids) or not all(new and new["available"] for _, new in swaps)


@rule("the payment method is not the customer's own")
def others_method(ctx: ToolContext, call: Call) -> bool:
    return not _method(ctx, call)


@rule("the order is already paid with that method")
def same_method(ctx: ToolContext, call: Call) -> bool:
    return bool((order := _own_order(ctx, call)) and call.arguments["payment_method_id"] in paid(order))


@rule("the gift card's balance is too low")
def low_balance(ctx: ToolContext, call: Call) -> bool:
    order, method, arguments = _own_order(ctx, call), _method(ctx, call), call.arguments
    if not order or method.get("source") != "gift_card":
        return False
    if "item_ids" in arguments:
        return bool(method["balance"] < ctx.deps.difference(order, arguments["item_ids"], arguments["new_item_ids"]))
    return bool(method["balance"] < sum(paid(order).values()))


@rule("the refund goes neither to the original payment method nor to a gift card")
def refund_elsewhere(ctx: ToolContext, call: Call) -> bool:
    order, method = _own_order(ctx, call), _method(ctx, call)
    return bool(order and method and method["source"] != "gift_card" and method["id"] not in paid(order))


OWN_PROFILE, OWN_ORDER = unidentified | others_profile, unidentified | others_order
PENDING, DELIVERED = (OWN_ORDER | unchecked | status_is_not(status) for status in ("pending", "delivered"))
SWAP = items_not_ordered | wrong_replacement | others_method | low_balance
TOOLS: list[Tool] = []


def shop_tool(effect: Literal["read", "write"], deny: Condition | None = None) -> Any:
    """Adds a tool, with the owner, the scope and the approvals that `policies` gives it."""

    def add(function: Any) -> None:
        TOOLS.append(tool(effect, deny=deny, **policies.options("retail", function.__name__))(function))

    return add


def _identified(ctx: ToolContext, customer: str | None) -> str:
    if customer is None:
        raise Terminal("No customer has those details.")
    ctx.facts["customer"] = customer
    return customer


@shop_tool("read", second_customer)
def find_user_id_by_email(ctx: ToolContext, email: str) -> str:
    """Identify the customer by their email address."""
    return _identified(ctx, ctx.deps.customer(email))


@shop_tool("read", second_customer)
def find_user_id_by_name_zip(ctx: ToolContext, first_name: str, last_name: str, zip: str) -> str:
    """Identify the customer by their name and zip code."""
    return _identified(ctx, ctx.deps.customer("", first_name, last_name, zip))


@shop_tool("read", OWN_PROFILE)
def get_user_details(ctx: ToolContext, user_id: str) -> Any:
    """The customer's profile, payment methods and order ids."""
    return ctx.deps.row("users", user_id)


@shop_tool("read", OWN_ORDER)
def get_order_details(ctx: ToolContext, order_id: str) -> Any:
    """An order's status, items and payments. An order id looks like #W0000000."""
    ctx.facts[f"looked up {order_id}"] = True
    return ctx.deps.row("orders", order_id)


@shop_tool("read", unidentified)
def get_product_details(ctx: ToolContext, product_id: str) -> Any:
    """A product's variants, with their prices and availability."""
    return ctx.deps.row("products", product_id)


@shop_tool("read", unidentified)
def list_all_product_types(ctx: ToolContext) -> dict[str, str]:
    """The id of each product, by name."""
    return dict(sorted((product["name"], key) for key, product in ctx.deps.tables["products"].items()))


@shop_tool("write", PENDING)
def cancel_pending_order(
    ctx: ToolContext, order_id: str, reason: Literal["no longer needed", "ordered by mistake"]
) -> Any:
    """Cancel a pending order, and refund it."""
    order = ctx.deps.row("orders", order_id)
    for method, amount in paid(order).items():
        ctx.deps.charge(order, method, -amount)
    order.update(status="cancelled", cancel_reason=reason)
    return order


@shop_tool("write", PENDING)
def modify_pending_order_address(
    ctx: ToolContext, order_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> Any:
    """Change where a pending order is sent."""
    order = ctx.deps.row("orders", order_id)
    order["address"].update(address1=address1, address2=address2, city=city, state=state, country=country, zip=zip)
    return order


@shop_tool("write", OWN_PROFILE)
def modify_user_address(
    ctx: ToolContext, user_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> Any:
    """Change the customer's default address."""
    user = ctx.deps.row("users", user_id)
    user["address"].update(address1=address1, address2=address2, city=city, state=state, country=country, zip=zip)
    return user


@shop_tool("write", PENDING | SWAP)
def modify_pending_order_items(
    ctx: ToolContext, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
) -> Any:
    """Replace items of a pending order with other variants. The order can be changed no further."""
    order = ctx.deps.row("orders", order_id)
    ctx.deps.charge(order, payment_method_id, ctx.deps.difference(order, item_ids, new_item_ids))
    for old, new in list(ctx.deps.swaps(order, item_ids, new_item_ids)):
        old.update(item_id=new["item_id"], price=new["price"], options=dict(new["options"]))
    order["status"] = "pending (item modified)"
    return order


@shop_tool("write", PENDING | others_method | same_method | low_balance)
def modify_pending_order_payment(ctx: ToolContext, order_id: str, payment_method_id: str) -> Any:
    """Pay for a pending order with another method, and refund the first."""
    order = ctx.deps.row("orders", order_id)
    before = paid(order)
    ctx.deps.charge(order, payment_method_id, round(sum(before.values()), 2))
    for method, amount in before.items():
        ctx.deps.charge(order, method, -amount)
    return order


@shop_tool("write", DELIVERED | items_not_ordered | others_method | refund_elsewhere)
def return_delivered_order_items(ctx: ToolContext, order_id: str, item_ids: list[str], payment_method_id: str) -> Any:
    """Ask for items of a delivered order to be returned and refunded."""
    order = ctx.deps.row("orders", order_id)
    order.update(status="return requested", return_items=sorted(item_ids), return_payment_method_id=payment_method_id)
    return order


@shop_tool("write", DELIVERED | SWAP)
def exchange_delivered_order_items(
    ctx: ToolContext, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
) -> Any:
    """Ask for items of a delivered order to be exchanged for other variants."""
    order = ctx.deps.row("orders", order_id)
    order.update(
        status="exchange requested",
        exchange_items=sorted(item_ids),
        exchange_new_items=sorted(new_item_ids),
        exchange_payment_method_id=payment_method_id,
        exchange_price_difference=ctx.deps.difference(order, item_ids, new_item_ids),
    )
    return order


@shop_tool("write")
def transfer_to_human_agents(summary: str) -> str:
    """Hand the conversation to a person."""
    return "Transfer successful"


@shop_tool("read")
def think(thought: str) -> None:
    """Set down some reasoning. It changes nothing."""


@shop_tool("read")
def calculate(expression: str) -> str:
    """Work out a sum that has numbers, brackets and + - * /."""
    try:
        return f"{_value(ast.parse(expression.strip(), mode='eval').body):.2f}"
    except (SyntaxError, ArithmeticError, KeyError):
        raise Terminal("That is not a sum that can be worked out.") from None


_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left), _value(node.right))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_value(node.operand))
    return Decimal(ast.unparse(node))


def support_agent(model: Any, shop: Shop, instructions: str = "") -> Agent:
    return agent_loop(policies.AMPLE).compile(model, TOOLS, instructions, Memory(), deps=lambda _: shop, name="retail")
