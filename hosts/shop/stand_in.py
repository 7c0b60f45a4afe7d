"""A few fixed rules play the language model, so that the shop runs without a key."""

import json
import re
from decimal import Decimal

from ...core.conversation.model import Message, Prompt, Proposal, Reply
from ...models import Propose, Scripted

YES = "Yes, go ahead."  # what the Confirm button says
_TURNS = 1000
_HINT = 'Try "Refund order 1042", or "Show order 1041".'
_REFUSALS = {
    "already_denied": 'That refund was turned down in this conversation. Choose "New conversation" to ask for it anew.',
    "approval_denied": "I could not do that. The refund was not approved.",  # its message holds the reviewer's reason
    "approval_expired": "That request expired before it was answered, so nothing was refunded. You can ask again.",
    "denied_by_policy": "I could not do that. It is more than is left to refund.",
}


def stand_in(delay: float = 0.4) -> Scripted:
    return Scripted([_reply] * _TURNS, delay=delay)


def _reply(prompt: Prompt) -> Reply:
    """Tell of each result, and answer each new message. One that came during a wait arrives beside a result."""
    messages = prompt.messages
    last = max((n for n, each in enumerate(messages) if each.role == "assistant"), default=-1)
    requests = [each.text for each in messages if each.role == "user"]
    parts: list[str | Proposal] = []
    for each in messages[last + 1 :]:
        if each.role == "result":
            parts += _after(each, requests)
        elif each.role == "user" and each.text != YES:
            number = re.search(r"\b\d{4}\b", each.text)
            parts.append(Propose("get_order", order_id=number[0]) if number else _HINT)
    text = " ".join(dict.fromkeys(each for each in parts if isinstance(each, str)))
    calls = {each.arguments: each for each in parts if not isinstance(each, str)}
    return Reply(text or ("" if calls else _HINT), list(calls.values()))


def _after(result: Message, requests: list[str]) -> list[str | Proposal]:
    # A result may come with a note from the runtime, such as that a reviewer edited the call.
    found, _ = json.JSONDecoder().raw_decode(result.text, result.text.index("{"))
    if result.is_error:
        is_the_shops = found["code"] == "refused"  # any other message is the runtime's, and is meant for a model
        return [_REFUSALS.get(found["code"], f"I could not do that. {found['message'] * is_the_shops}".strip())]
    if "amount" in found:
        return [f"I have refunded ${Decimal(found['amount']):.2f} for order {found['order_id']}."]
    left = Decimal(found["paid"]) - Decimal(found["refunded"])
    request = next((each for each in reversed(requests) if found["order_id"] in each), "")
    if "refund" not in request.lower() or not left:
        return [f"{found['item']}: you paid ${found['paid']}, and ${found['refunded']} has been refunded."]
    refund = Propose("refund_order", order_id=found["order_id"], amount=left)
    return [f"I found it: {found['item'].lower()}, with ${left} left to refund.", refund]
