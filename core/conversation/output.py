"""A typed answer."""

import re
from typing import Any

from ..data.plain import shorten
from ..errors import DefinitionError
from ..policy.call import Invalid

_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL)


class Output:
    def __init__(self, kind: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter

        self.kind = kind
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.schema = self._adapter.json_schema()
        except PydanticUserError as error:
            raise DefinitionError(f"output= takes a type that pydantic can validate, not {kind!r}.") from error

    def parse(self, text: str) -> Any:
        from pydantic import ValidationError

        fenced = _FENCED.fullmatch(text.strip())
        try:
            return self._adapter.validate_json(fenced[1] if fenced else text)
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, each['loc'])) or 'answer'}: {each['msg']}" for each in error.errors()]
            raise Invalid(shorten("; ".join(problems), 2000)) from None
