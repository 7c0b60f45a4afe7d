"""A support agent for τ-bench's retail shop. The tools only do the work: every business rule is in `require=`."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from decimal import Decimal
from typing import Any, Literal

import policies

from interlock import Agent, Call, Terminal, Tool, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Arg, Called, Condition, If, Lookup, Result, Term, rule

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


@tool(effect="read")
def price_difference(ctx: ToolContext, order_id: str, item_ids: list[str], new_item_ids: list[str]) -> Any:
    """What replacing these items would cost. Only a rule reads it: the model is not offered it."""
    return ctx.deps.difference(ctx.deps.row("orders", order_id), item_ids, new_item_ids)


# Two rules stay code. A term sees only a tool's latest call, and it cannot pair the items of two lists.
@rule("no other customer has been identified in this conversation")
def same_customer(ctx: ToolContext, call: Call) -> bool:
    return "customer" not in ctx.facts or ctx.deps.customer(**call.arguments) in (None, ctx.facts["customer"])


@rule("each item is replaced by an available variant of the same product")
def replaced_in_kind(ctx: ToolContext, call: Call) -> bool:
    old_ids, new_ids = call.arguments["item_ids"], call.arguments["new_item_ids"]
    swaps = ctx.deps.swaps(ctx.deps.row("orders", call.arguments["order_id"]), old_ids, new_ids)
    # The same variant will do: that is how a broken item is replaced.
    return len(old_ids) == len(new_ids) and all(new and new["available"] for _, new in swaps)


BY_EMAIL, BY_NAME = "find_user_id_by_email", "find_user_id_by_name_zip"
CUSTOMER = If(Called(BY_EMAIL), Result(BY_EMAIL), Result(BY_NAME)).named("the customer")
ORDER = Lookup("get_order_details", order_id=Arg("order_id")).named("the order")
METHODS = Lookup("get_user_details", user_id=CUSTOMER)["payment_methods"].named("the customer's payment methods")
METHOD_ID, ITEM_IDS = Arg("payment_method_id"), Arg("item_ids")
METHOD = METHODS[METHOD_ID].named("the payment method")
EXTRA_COST = Lookup(price_difference, order_id=Arg("order_id"), item_ids=ITEM_IDS, new_item_ids=Arg("new_item_ids"))


def _net(payments: Term) -> Term:
    return payments.sum(lambda each: If(each["transaction_type"] == "payment", each["amount"], -each["amount"]))


def _is_ordered(item_id: Term) -> Term:
    """Whether the order holds the item as many times as the call names it."""
    held = ORDER["items"].where(lambda item: item["item_id"] == item_id)
    return ITEM_IDS.where(lambda other: other == item_id).count() <= held.count()


identified = CUSTOMER.exists().named("the customer has been identified")
own_profile = (Arg("user_id") == CUSTOMER).named("the profile is the customer's own")
own_order = (ORDER["user_id"] == CUSTOMER).named("the order is the customer's own")
looked_up = Called("get_order_details", order_id=Arg("order_id")).named("the order has been looked up")
items_ordered = ((ITEM_IDS.count() > 0) & ITEM_IDS.all(_is_ordered)).named("the order holds those items")
own_method = METHODS.contains(METHOD_ID).named("the payment method is the customer's own")
is_gift_card = METHOD["source"] == "gift_card"
is_original = _net(ORDER["payment_history"].where(lambda each: each["payment_method_id"] == METHOD_ID)) > 0
new_method = (~is_original).named("the order is not already paid with that method")
refundable = (is_original | is_gift_card).named("the refund goes to the original payment method or to a gift card")


def covers(amount: Term, what: str) -> Condition:
    return (~is_gift_card | (METHOD["balance"] >= amount)).named(f"a gift card's balance covers {what}")


OWN_PROFILE, OWN_ORDER = [identified, own_profile], [identified, own_order]
PENDING, DELIVERED = ([*OWN_ORDER, ORDER["status"] == status, looked_up] for status in ("pending", "delivered"))
SWAP = [items_ordered, replaced_in_kind, own_method, covers(EXTRA_COST, "the difference in price")]
_DECLARED: list[tuple[Literal["read", "write"], Sequence[Condition], Any]] = []


def shop_tool(effect: Literal["read", "write"], *require: Condition) -> Any:
    return lambda function: _DECLARED.append((effect, require, function))


def shop_tools(keeps: Callable[[Condition], bool] = lambda rule: True, **overrides: Any) -> list[Tool]:
    """The tools with the rules that are kept, and with the owner, scope and approvals that `policies` gives each."""
    return [
        tool(effect, require=[*filter(keeps, require)], **policies.options("retail", it.__name__) | overrides)(it)
        for effect, require, it in _DECLARED
    ]


def _identified(ctx: ToolContext, customer: str | None) -> str:
    if customer is None:
        raise Terminal("No customer has those details.")
    ctx.facts["customer"] = customer
    return customer


@shop_tool("read", same_customer)
def find_user_id_by_email(ctx: ToolContext, email: str) -> str:
    """Identify the customer by their email address."""
    return _identified(ctx, ctx.deps.customer(email))


@shop_tool("read", same_customer)
def find_user_id_by_name_zip(ctx: ToolContext, first_name: str, last_name: str, zip: str) -> str:
    """Identify the customer by their name and zip code."""
    return _identified(ctx, ctx.deps.customer("", first_name, last_name, zip))


@shop_tool("read", *OWN_PROFILE)
def get_user_details(ctx: ToolContext, user_id: str) -> Any:
    """The customer's profile, payment methods and order ids."""
    return ctx.deps.row("users", user_id)


@shop_tool("read", *OWN_ORDER)
def get_order_details(ctx: ToolContext, order_id: str) -> Any:
    """An order's status, items and payments. An order id looks like #W0000000."""
    return ctx.deps.row("orders", order_id)


@shop_tool("read", identified)
def get_product_details(ctx: ToolContext, product_id: str) -> Any:
    """A product's variants, with their prices and availability."""
    return ctx.deps.row("products", product_id)


@shop_tool("read", identified)
def list_all_product_types(ctx: ToolContext) -> dict[str, str]:
    """The id of each product, by name."""
    return dict(sorted((product["name"], key) for key, product in ctx.deps.tables["products"].items()))


@shop_tool("write", *PENDING)
def cancel_pending_order(
    ctx: ToolContext, order_id: str, reason: Literal["no longer needed", "ordered by mistake"]
) -> Any:
    """Cancel a pending order, and refund it."""
    order = ctx.deps.row("orders", order_id)
    for method, amount in paid(order).items():
        ctx.deps.charge(order, method, -amount)
    order.update(status="cancelled", cancel_reason=reason)
    return order


@shop_tool("write", *PENDING)
def modify_pending_order_address(
    ctx: ToolContext, order_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> Any:
    """Change where a pending order is sent."""
    order = ctx.deps.row("orders", order_id)
    order["address"].update(address1=address1, address2=address2, city=city, state=state, country=country, zip=zip)
    return order


@shop_tool("write", *OWN_PROFILE)
def modify_user_address(
    ctx: ToolContext, user_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
) -> Any:
    """Change the customer's default address."""
    user = ctx.deps.row("users", user_id)
    user["address"].update(address1=address1, address2=address2, city=city, state=state, country=country, zip=zip)
    return user


@shop_tool("write", *PENDING, *SWAP)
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


@shop_tool("write", *PENDING, own_method, new_method, covers(_net(ORDER["payment_history"]), "the order"))
def modify_pending_order_payment(ctx: ToolContext, order_id: str, payment_method_id: str) -> Any:
    """Pay for a pending order with another method, and refund the first."""
    order = ctx.deps.row("orders", order_id)
    before = paid(order)
    ctx.deps.charge(order, payment_method_id, round(sum(before.values()), 2))
    for method, amount in before.items():
        ctx.deps.charge(order, method, -amount)
    return order


@shop_tool("write", *DELIVERED, items_ordered, own_method, refundable)
def return_delivered_order_items(ctx: ToolContext, order_id: str, item_ids: list[str], payment_method_id: str) -> Any:
    """Ask for items of a delivered order to be returned and refunded."""
    order = ctx.deps.row("orders", order_id)
    order.update(status="return requested", return_items=sorted(item_ids), return_payment_method_id=payment_method_id)
    return order


@shop_tool("write", *DELIVERED, *SWAP)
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


TOOLS = shop_tools()


def support_agent(model: Any, shop: Shop, instructions: str = "") -> Agent:
    return agent_loop(policies.AMPLE).compile(model, TOOLS, instructions, Memory(), deps=lambda _: shop, name="retail")
