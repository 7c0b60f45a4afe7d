"""Checks a hosted model's name and `options=`, so that a request does nothing that the runtime cannot see."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from ..core.data.plain import dumps
from ..core.errors import DefinitionError

_USE_OWN_TOOLS = (
    "Tools that run at the provider pass no policy and need no approval. "
    "Pass the tool in compile(tools=...) instead, as a @tool function or as MCP(...) from interlock.tools. "
    "To have the provider run it all the same, declare it: provider_tools=[{}]."
)
_REFUSED_FIELDS = {
    "interlock writes that itself.": "input instructions messages model stream system system_instruction",
    "the budget sets the length of a reply. Use max_output_tokens= for a lower limit.": (
        "max_completion_tokens max_new_tokens max_output_tokens max_tokens n_predict num_predict"
    ),
    "a turn is one reply, and the budget would not cover the others.": "best_of candidate_count n",
    "the budget must know which model answers. Use Fallback(...) from interlock.models.": "fallbacks models",
    "the reply would be written, and billed, after the request had ended.": "background deferred",
    "what is stored at the provider can bring tools and messages that the journal does not hold. "
    "Give compile() the instructions and tools, and continue a conversation with reply().": (
        "agent agent_id assistant_id cached_content compaction conversation conversation_id preset "
        "previous_response_id prompt prompt_id thread thread_id"
    ),
}
_REASONS = {field: reason for reason, fields in _REFUSED_FIELDS.items() for field in fields.split()}
_NEEDED = ("input", "instructions", "messages", "system", "tools")  # the agent would not be itself without these
_COUNTS = ("best_of", "candidate_count", "n")

# Each compatible server has its own fields for tools, so they are recognised by their words.
_TOOL_WORDS = re.compile(
    r"(?:^|_)(?:tools|toolsets?|functions|mcp|plugins?|connectors?|skills?|container|web|(?<!beam_)search|websearch"
    r"|grounding|retrieval|data_sources|compound|code_execution|code_interpreter|url_context)(?:_|$)"
)
_OWN_TOOL_CHOICES = ("allowed_tools", "any", "auto", "function", "none", "tool")
# These fields hold schemas, labels or the names of the agent's own tools, where any word may appear.
_FREE_FORM = re.compile(r"metadata|text|output_config|context_management|logit_bias|.*(?:format|schema|json|outputs)")
_MODELS_WITH_TOOLS = re.compile(
    r":online\b|@preset/|-search-(?:preview|api)|deep-research|(?:^|/)(?:compound(?:-mini|-beta.*)?|sonar(?:-.*)?)$",
    re.IGNORECASE,
)


def checked_options(model: str, options: Mapping[str, Any], declared: Collection[str]) -> dict[str, Any]:
    """A copy of the options, so that a later change to them has no effect. Raises `DefinitionError`.

    `declared` names the options, or the model, that may bring tools.
    """
    try:
        copy: dict[str, Any] = json.loads(dumps(dict(options)))
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"options must be plain JSON: {error}.") from None
    if _MODELS_WITH_TOOLS.search(model.strip()) and copy.get("disable_search") is not True and model not in declared:
        advice = _USE_OWN_TOOLS.format(repr(model))
        raise DefinitionError(f"The model {model!r} comes with tools of the provider's. {advice}")
    # None leaves a field out.
    _check({key: value for key, value in copy.items() if value is not None or key in _NEEDED}, "", True, declared)
    return copy


def _check(value: Any, path: str, is_request: bool, declared: Collection[str]) -> None:
    """Checks the fields at any depth. `is_request` says that a server reads them as fields of the request itself."""
    if isinstance(value, list):
        for item in value:
            _check(item, path, False, declared)
    if not isinstance(value, dict):
        return
    for key, inner in value.items():
        field = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()
        if is_request and (reason := _refusal(field, inner)):
            raise DefinitionError(f"options cannot set {path}{key}: {reason}")
        if is_request and field == "tools" and not path:
            raise DefinitionError(f"options cannot set {key}. {_USE_OWN_TOOLS.format('...')}")
        if f"{path}{key}" in declared:
            continue
        if _turns_on_tools(field, inner) or (is_request and field == "tools"):
            raise DefinitionError(f"options cannot set {path}{key}. {_USE_OWN_TOOLS.format(repr(path + key))}")
        if not (field == "tool_choice" or _FREE_FORM.fullmatch(field)):
            _check(inner, f"{path}{key}.", is_request and field in ("extra_body", "google", "options"), declared)


def _refusal(field: str, value: Any) -> str | None:
    harmless = (field in _COUNTS and value in (1, None)) or (field in ("background", "deferred") and not value)
    return None if harmless else _REASONS.get(field)


def _turns_on_tools(field: str, value: Any) -> bool:
    if field == "tool_choice":
        return isinstance(value, dict) and value.get("type", "function") not in _OWN_TOOL_CHOICES
    # An empty object is not off: `web_search_options: {}` turns searching on.
    off = value in (None, False, [], "off", {"mode": "off"}) or (field.startswith("disable_") and value is True)
    return not off and bool(_TOOL_WORDS.search(field))
