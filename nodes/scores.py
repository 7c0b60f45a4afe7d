"""Reading a model's structured answer to a node."""

import json
from typing import Any

from ..core.errors import DefinitionError


def json_object(text: str) -> dict[str, Any]:
    """The JSON object in a reply, which may have prose or a code fence around it; or an empty one."""
    try:
        found = json.loads(text[text.index("{") : text.rindex("}") + 1])
    except (ValueError, RecursionError):
        return {}
    return dict(found)


def fraction(value: Any) -> float | None:
    """A number from 0 to 1, or None."""
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else None


def check_judge(option: str, judge: object) -> None:
    if isinstance(judge, type) or not (judge is None or callable(judge) or hasattr(judge, "complete")):
        raise DefinitionError(f'{option}= takes a function, or a model such as Anthropic("NAME"), not {judge!r:.60}.')
