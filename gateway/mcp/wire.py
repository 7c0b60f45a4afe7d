"""A gateway's tools, answers and questions, in the protocol's form."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from mcp import types

from ...core.attachment import IMAGES, Attachment
from ...core.data.plain import readable
from ...core.data.visible import visible
from ...core.policy.tool import Effect, ToolSpec
from ...core.runs.waits import Approval
from ..answer import CallAnswer
from .calls import WITHDRAWN, Served

_POLL_MS = 1000
_OWN_META = ("io.modelcontextprotocol/", "interlock/")
_SURROGATE = re.compile("[\ud800-\udfff]")
# A client may accept a form with no fields by itself, so a yes is a field.
_CONFIRM = {
    "type": "object",
    "properties": {"confirm": {"type": "boolean", "title": "Go ahead"}},
    "required": ["confirm"],
}


def listed(spec: ToolSpec, effect: Effect) -> types.Tool:
    """It has no output schema, since a receipt may come from a person or from `status=`, and be of any shape."""
    schema = {**spec.parameters, "type": "object"}
    if properties := schema.get("properties"):  # the earlier protocol takes no bare true or false for a schema
        spelled: dict[bool, Any] = {True: {}, False: {"not": {}}}
        schema["properties"] = {name: spelled[it] if type(it) is bool else it for name, it in properties.items()}
    hints = types.ToolAnnotations(read_only_hint=effect == "read")
    return types.Tool(
        name=spec.name, description=_encodable(spec.description), input_schema=_encodable(schema), annotations=hints
    )


def tool_result(answer: CallAnswer, is_modern: bool = True) -> dict[str, Any]:
    """The tool's own result comes first. What the gateway has to add follows it, as one more block of text."""
    reply, why = (answer.reply, answer.why_unknown) if isinstance(answer, Served) else (None, None)
    notes = _encodable(replace(answer, result="").text.strip())
    if reply:
        result = dict(reply)
    elif answer.outcome in ("waiting", "unknown"):
        result = {"content": []}
        notes += f"\nThe cause: {_encodable(why)}" if why else ""
    else:
        value = _encodable(answer.result)
        result = {"content": [_text(value if isinstance(value, str) else readable(value))]}
        result["content"] += map(_file, answer.attachments)
        if answer.succeeded and isinstance(value, dict):
            result["structuredContent"] = value
    if not (is_modern or isinstance(result.get("structuredContent", {}), dict)):
        result["structuredContent"] = {"result": result["structuredContent"]}
    about: dict[str, Any] = {"interlock/outcome": answer.outcome}
    if answer.approvals:
        about["interlock/approvals"] = [{"id": it.id, "run": it.run_id, "scope": it.scope} for it in answer.approvals]
    # The protocol's own entries, such as the server's name, are about the connection that they came by.
    upstream = {key: it for key, it in result.get("_meta", {}).items() if not key.startswith(_OWN_META)}
    return {
        **result,
        "content": [*result["content"], _text(notes)] if notes else result["content"],
        "isError": not answer.succeeded,
        "resultType": "complete",
        "_meta": {**upstream, **about},
    }


def question(approval: Approval) -> types.ElicitRequestFormParams:
    """Ask the requester to confirm a call. Each value is on one line, so that none can pass for another."""
    lines = [f"Run {approval.tool}?", *(f"{name}: {readable(it)}" for name, it in approval.arguments.items())]
    lines += [] if approval.preview is None else [f"What it will do: {readable(approval.preview)}"]
    lines += [f"You are asked because {reason}." for reason in approval.reasons]
    message = "\n".join(visible(line, keep="") for line in lines)
    return types.ElicitRequestFormParams(message=message, requested_schema=_CONFIRM)


def questions(approvals: list[Approval]) -> dict[str, Any]:
    """The input requests for some approvals, by their ids, which no other approval ever has."""
    requests = {each.id: types.ElicitRequest(params=question(each)) for each in approvals}
    return {key: it.model_dump(mode="json", by_alias=True, exclude_none=True) for key, it in requests.items()}


def decision(response: object) -> bool | None:
    """Yes, no, or None if the person closed the form."""
    if not isinstance(response, types.ElicitResult) or response.action == "cancel":
        return None
    confirm = (response.content or {}).get("confirm") if response.action == "accept" else False
    return confirm if isinstance(confirm, bool) else None


def task(answer: Served, now: float, asks: list[Approval]) -> dict[str, Any]:
    """The call as a task, which works until the call has a result. `asks` are the approvals to put to the requester."""
    found: dict[str, Any] = {
        "taskId": answer.handle,
        "createdAt": _timestamp(answer.asked_at or now),
        "lastUpdatedAt": _timestamp(now),
        "ttlMs": None,
        "pollIntervalMs": _POLL_MS,
    }
    if asks:
        return {**found, "status": "input_required", "inputRequests": questions(asks)}
    if answer.outcome == "waiting":
        message = "Staff have put it on hold." if answer.on_hold else "It waits for a person's approval."
        return {**found, "status": "working", "statusMessage": message}
    if answer.outcome == "unknown":
        message = f"A person must check whether it happened: {_encodable(answer.why_unknown)}"
        return {**found, "status": "working", "statusMessage": message}
    if not answer.succeeded and isinstance(answer.result, Mapping) and answer.result.get("code") == WITHDRAWN:
        return {**found, "status": "cancelled"}
    return {**found, "status": "completed", "result": tool_result(answer)}


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _file(attachment: Attachment) -> dict[str, Any]:
    if attachment.media_type in IMAGES:
        return {"type": "image", "data": attachment.data, "mimeType": attachment.media_type}
    resource = {"uri": f"attachment:{attachment.id}", "blob": attachment.data, "mimeType": attachment.media_type}
    return {"type": "resource", "resource": resource}


def _encodable(value: Any) -> Any:
    """Replace lone surrogates, over which the SDK would drop the connection."""
    if isinstance(value, dict):
        return {_encodable(name): _encodable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) and not value.isascii() else value
