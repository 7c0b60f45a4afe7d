"""A command's arguments wait beside the journal, so that no message enters Temporal's history.

A worker erases them once it has carried the command out, or leaves its refusal in their place.
"""

import json
import time
from dataclasses import asdict
from typing import Any

from ...core import errors
from ...core.attachment import Attachment
from ...core.errors import DefinitionError, InterlockError, NotPermitted
from ...core.plain import dumps, plain
from ...core.principal import Principal
from ...core.requests import Stored, Task
from ...core.storage import Checkpointer, Memo

_PEOPLE = ("by", "principal")


class Mailbox:
    def __init__(self, store: Checkpointer, command_id: str) -> None:
        self._store, self._owner = store, f"temporal command {command_id}"

    def post(self, arguments: dict[str, Any]) -> Task[None]:
        # JSON would make a dict pass for a Principal or an Attachment.
        for name in _PEOPLE:
            if not isinstance(arguments.get(name), Principal | None):
                raise NotPermitted(f"{name}= takes a Principal, not {arguments[name]!r:.60}.")
        if not all(isinstance(each, Attachment) for each in arguments.get("attachments", ())):
            raise DefinitionError("attachments= takes a list of Attachment.")
        attachments = [asdict(each) for each in arguments.get("attachments", ())]
        try:
            rest = {name: plain(value, lossy=False) for name, value in arguments.items() if name != "attachments"}
        except ValueError as error:
            raise DefinitionError(f"The command cannot be stored: {error}.") from None
        return self._put({"arguments": rest, "attachments": attachments})

    def refuse(self, error: InterlockError) -> Task[None]:
        return self._put({"refused": type(error).__name__, "message": str(error)})

    def _put(self, content: dict[str, Any]) -> Task[None]:
        yield Stored(self._store.remember, (self._owner, Memo("command", dumps(content), time.time())))

    def read(self) -> Task[dict[str, Any] | InterlockError | None]:
        """The arguments, the refusal, or None if the command has been carried out."""
        memos = yield Stored(self._store.recall, (self._owner,))
        if not memos:
            return None
        content = json.loads(memos[0].text)
        if "refused" in content:
            refusal: InterlockError = getattr(errors, content["refused"], InterlockError)(content["message"])
            return refusal
        arguments: dict[str, Any] = content["arguments"]
        arguments.update({name: Principal(**arguments[name]) for name in _PEOPLE if arguments.get(name)})
        if content["attachments"]:
            arguments["attachments"] = [Attachment(**each) for each in content["attachments"]]
        return arguments

    def erase(self) -> Task[None]:
        yield Stored(self._store.forget, (self._owner,))
