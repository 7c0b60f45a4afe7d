"""OpenAI's models, and the many servers that copy its APIs."""

import re
from typing import Literal, Unpack

from ..core.errors import DefinitionError
from .clients import Clients
from .hosted import Hosted, Settings
from .openai_chat import Chat, expected_quirks
from .openai_responses import Responses
from .wire import Format, Json

_OWN_HOST = re.compile(r"https://(\w+\.)?api\.openai\.com(?![\w.@-])")
_ONLY_IN_CHAT = (
    "audio frequency_penalty logit_bias logprobs modalities n prediction presence_penalty reasoning_effort "
    "response_format seed stop verbosity web_search_options"
)


class OpenAI(Hosted):
    """An OpenAI model, or any server that speaks chat completions or Responses.

    Unless `api` says which, OpenAI's own host is asked through Responses, and any other through chat completions.
    The key is `api_key`, or else OPENAI_API_KEY, which is never sent to another server named by `base_url`.
    `client` takes any client of the SDK's instead, such as `AzureOpenAI()`.
    The provider is not asked to store anything.
    """

    _vendor = "openai"
    _default_window = 128_000

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["chat", "responses"] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if api not in ("chat", "responses", None):
            raise DefinitionError(f'api must be "chat" or "responses", not {api!r}.')
        self._api = api
        super().__init__(name, base_url, api_key, **settings)

    def _first_format(self, options: Json, clients: Clients) -> Format:
        is_openai = bool(_OWN_HOST.match(clients.url))
        responses = Responses(self.name, options, is_openai)
        may_choose = self._api is None and not _written_for_chat(self.name, options)
        if self._api == "responses" or (may_choose and is_openai):
            return responses
        quirks = expected_quirks(self.name, clients.url, is_openai)
        return Chat(self.name, options, quirks, instead=responses if may_choose else None)


def _written_for_chat(model: str, options: Json) -> bool:
    choice = options.get("tool_choice")
    return (
        any(options.get(field) is not None for field in _ONLY_IN_CHAT.split())
        or (isinstance(choice, dict) and ("function" in choice or "allowed_tools" in choice))
        or bool(re.search(r"-search-|audio", model))
    )
