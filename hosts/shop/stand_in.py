"""A few fixed rules play the language model, so that the shop runs without a key."""

import json
import re
from decimal import Decimal

from ...core.conversation.model import Prompt, Reply
from ...models import Propose, Scripted

_TURNS = 1000


def stand_in(delay: float = 0.4) -> Scripted:
    return Scripted([_reply] * _TURNS, delay=delay)


def _reply(prompt: Prompt) -> str | Propose | Reply:
    messages = prompt.messages
    last = max((n for n, each in enumerate(messages) if each.role == "assistant"), default=-1)
    result = next((each for each in messages[last + 1 :] if each.role == "result"), None)
    request = next(each.text for each in reversed(messages) if each.role == "user")
    if result is None:
        number = re.search(r"\b\d{4}\b", request)
        return Propose("get_order", order_id=number[0]) if number else 'Try "Refund order 1042", or "Show order 1041".'
    # A result may come with a note from the runtime, such as that a reviewer edited the call.
    found, _ = json.JSONDecoder().raw_decode(result.text, result.text.index("{"))
    if result.is_error and found["code"] == "already_denied":
        return 'That refund was turned down in this conversation. Choose "Start again" to ask for it anew.'
    if result.is_error and found["code"] == "approval_denied":  # its message holds the reviewer's reason
        return "I could not do that. The refund was not approved."
    if result.is_error:
        return f"I could not do that. {found['message']}"
    if messages[last].calls[0].tool == "refund_order":
        return f"I have refunded ${Decimal(found['amount']):.2f} for order {found['order_id']}."
    left = Decimal(found["paid"]) - Decimal(found["refunded"])
    if "refund" not in request.lower() or not left:
        return f"{found['item']}: you paid ${found['paid']}, and ${found['refunded']} has been refunded."
    refund = Propose("refund_order", order_id=found["order_id"], amount=left)
    return Reply(f"I found it: {found['item'].lower()}, with ${left} left to refund.", [refund])
