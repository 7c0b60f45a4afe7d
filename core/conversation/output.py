"""A typed answer."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from ..data.plain import shorten
from ..errors import DefinitionError
from ..policy.call import Invalid

# Some chat templates open the block themselves, so the reply holds only its end.
_END_OF_THINKING = re.compile(r"</(?:think|thinking|reasoning)>|\[/THINK\]", re.IGNORECASE)
_OPEN_THINKING = re.compile(r"<(?:think|thinking|reasoning)>|\[THINK\]", re.IGNORECASE)
_LANGUAGE = re.compile(r"\Ajson[5c]?", re.IGNORECASE)


def json_in(answer: str) -> str:
    """Return an answer's JSON, without the thinking before it or the code fence around it.

    An answer with two fenced blocks has two readings, and is returned as it stands.
    """
    answer = answer.strip()
    if not _is_json(answer) and (end := _END_OF_THINKING.search(answer)) and not _is_json(_unfenced(answer, True)):
        answer = answer[end.end() :].strip()
    return answer if _is_json(answer) or _OPEN_THINKING.match(answer) else _unfenced(answer)


def _unfenced(text: str, must_open: bool = False) -> str:
    before, _, rest = text.partition("```")
    inside, closed, _ = rest.rpartition("```")
    return _LANGUAGE.sub("", inside) if closed and not (must_open and before) else text


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except (ValueError, TypeError):
        return False
    return True


class Output:
    def __init__(self, kind: Any) -> None:
        from pydantic import TypeAdapter

        if isinstance(kind, Mapping | str):
            raise DefinitionError(
                f"output= takes a Python type, not a JSON Schema or a name: {kind!r:.60}. "
                "Describe the answer with a TypedDict, a dataclass or a pydantic model."
            )
        self.kind = kind
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.schema = self._adapter.json_schema()
        except Exception as error:  # pydantic raises many kinds for what is not a type
            raise DefinitionError(f"output= takes a type that pydantic can validate, not {kind!r}.") from error

    def parse(self, text: str) -> Any:
        from pydantic import ValidationError

        try:
            return self._adapter.validate_json(json_in(text))
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, each['loc'])) or 'answer'}: {each['msg']}" for each in error.errors()]
            raise Invalid(shorten("; ".join(problems), 2000)) from None
