"""Reading journal entries of format 1, by rewriting each as the present format would have stored it."""

import json
from typing import Any

from ..data.plain import digest, dumps
from ..data.values import REMOVED, pack


def upgrade_entry(text: str) -> str:
    """The entry in format 2. One that is already so, or that is damaged, is returned as it is."""
    try:
        entry = json.loads(text)
        return dumps(upgraded(entry)) if entry["v"] == 1 else text
    except (ValueError, LookupError, TypeError, AttributeError):
        return text


def upgraded(entry: dict[str, Any]) -> dict[str, Any]:
    for event in entry["events"]:
        kind = event["type"]
        if kind in ("recorded", "effect_finished") and "value" in event:
            event["value"] = pack(event["value"])
        elif kind in ("run_started", "call_finished") and event.get("facts"):
            event["facts"] = pack({name: REMOVED if it is None else it for name, it in event["facts"].items()})
        elif kind == "call_set_aside":
            event["type"] = "call_deferred"
        elif kind == "child_reported" and "handoff" in event:
            event["hears_user"] = event.pop("handoff")
        # Format 1 copied the earlier writes that a call repeats, though they might be another customer's.
        for approval in [event] if kind == "approval_requested" else event.get("approvals", ()):
            if approval.get("earlier"):
                approval["earlier"] = [{"key": digest("earlier", each["key"])} for each in approval["earlier"]]
    return {**entry, "v": 2}
