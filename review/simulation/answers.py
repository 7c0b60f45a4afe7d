"""What a recording says that a read gave."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ...core.data.plain import plain
from ...core.errors import Terminal
from ...core.policy.call import Invalid
from ...core.policy.tool import Tool
from .forms import RecordedCall

_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}


class Answers:
    """The latest recorded answer of each read that rules look up, as a replay moves from turn to turn."""

    def __init__(self, reads: Mapping[str, Tool]) -> None:
        self._reads = reads
        self._earlier: dict[tuple[str, str], RecordedCall] = {}  # by tool and digest of the arguments
        self._turn: dict[str, RecordedCall] = {}
        self._writes: set[str] = set()

    def begin_turn(self, calls: dict[str, RecordedCall], tools: Mapping[str, Tool]) -> None:
        """`calls` are the turn's, by their ids in the replay."""
        if self._reads:
            self._earlier |= self._keyed([it for call in self._turn.values() for it in (*call.look_ups, call)])
            self._turn = calls
            self._writes = {key for key, it in calls.items() if it.tool in tools and tools[it.tool].effect == "write"}

    def find(self, call_id: str, tool: str, digest: str) -> RecordedCall | None:
        """The answer as it stood for a call of this turn. Reads that no write parts from it ran at the same time."""
        known: list[RecordedCall] = []
        own = self._turn.get(call_id)
        is_past = False
        for key, call in self._turn.items() if own else ():
            is_past = is_past or call is own
            if is_past and key in self._writes:
                break
            known += [*call.look_ups, call]
        return self._keyed([*known, *(own.look_ups if own else ())]).get((tool, digest)) or self._earlier.get(
            (tool, digest)
        )

    def _keyed(self, calls: Sequence[RecordedCall]) -> dict[tuple[str, str], RecordedCall]:
        found = {}
        for call in calls:
            if call.result is not None and call.tool in self._reads:
                with suppress(Invalid):
                    found[call.tool, self._reads[call.tool].schema.parse(call.arguments).digest] = call
        return found


def value_of(recorded: RecordedCall, tool: Tool) -> Any:
    """Rules and `redact=` expect the value that the tool returned, not the text that the model read."""
    text = recorded.result or ""
    if recorded.is_error:
        raise Terminal(text)
    is_json = recorded.is_json or text.startswith(("{", "["))
    if not is_json and (text in _WORDS or text.lstrip("-")[:1].isdigit()):
        schema = tool.result_schema() if tool.result_schema else {}
        kinds = [each.get("type") for each in schema.get("anyOf", [schema])]
        if text in _WORDS and ("string" not in kinds or (_WORDS[text] is None and "null" in kinds)):
            return _WORDS[text]
        is_json = "string" not in kinds and ("integer" in kinds or "number" in kinds)
    if is_json:
        with suppress(ValueError, RecursionError):
            return plain(json.loads(text), lossy=False)
    return text
