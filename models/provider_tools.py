"""The tools that a model is declared to run at its provider, where no policy of the agent's applies."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.data.plain import digest, dumps, numbered
from ..core.errors import DefinitionError
from .wire import Json

# The model only proposes these, and expects its caller to run them.
_RUN_BY_CALLER = re.compile(r"function|custom|namespace|local_shell|apply_patch|(?:bash|computer|memory|text_editor).*")
_SECRET = re.compile(r"authorization.*|headers|.*api_?key", re.IGNORECASE)


class ProviderTools:
    """`entries` go in a request's tools. Each of `switches` names an option, or the model, that brings a tool."""

    def __init__(self, declared: Sequence[Mapping[str, Any] | str]) -> None:
        try:
            items = json.loads(dumps(declared))
        except (TypeError, ValueError) as error:
            raise DefinitionError(f"provider_tools must be plain JSON: {error}.") from None
        if not isinstance(items, list) or not all(each and isinstance(each, str | dict) for each in items):
            raise DefinitionError('provider_tools takes a list, such as [{"type": "web_search"}].')
        self.entries: list[Json] = [each for each in items if isinstance(each, dict)]
        self.switches: list[str] = [each for each in items if isinstance(each, str)]
        for entry in self.entries:
            if "input_schema" in entry or _RUN_BY_CALLER.fullmatch(str(entry.get("type"))):
                raise DefinitionError(
                    f"provider_tools has {_name(entry)}, which the provider does not run. Write it as a @tool."
                )

    def described(self, model: str, options: Json) -> Mapping[str, str]:
        """Each tool's name, with a digest of its settings."""
        tools: list[tuple[str, Any]] = [(_name(each), each) for each in self.entries]
        for switch in self.switches:
            value: Any = options
            for key in switch.split(".") if switch != model else ():
                if not (isinstance(value, dict) and key in value):
                    raise DefinitionError(
                        f"provider_tools names {switch!r}, which is neither the model nor one of its options. "
                        'Give a tool in the form that its provider documents, such as {"type": "web_search"}.'
                    )
                value = value[key]
            tools.append((switch, None if switch == model else value))
        return numbered((name, digest(_without_secrets(settings))) for name, settings in tools)


def _name(entry: Json) -> str:
    kind = entry.get("name") or entry.get("type") or next(iter(entry))
    server = entry.get("server_label") or entry.get("mcp_server_name")
    return f"{kind} ({server})" if server else str(kind)


def _without_secrets(value: Any) -> Any:
    """A new token is no change of policy."""
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items() if not _SECRET.fullmatch(key)}
    return [*map(_without_secrets, value)] if isinstance(value, list) else value
