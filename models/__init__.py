"""The models that an agent can ask. Each provider's adapter and SDK are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from ..core.attachment import Attachment
from ..core.conversation.model import Charge, Message, Model, ModelError, Prompt, Proposal, Reply
from ..core.policy.tool import ToolSpec
from .scripted import Propose, Scripted

if TYPE_CHECKING:
    from .anthropic import Anthropic
    from .fallback import Fallback
    from .openai import OpenAI
else:

    def __getattr__(name: str) -> type:
        if name not in ("Anthropic", "Fallback", "OpenAI"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{name.lower()}", __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Anthropic",
    "Attachment",
    "Charge",
    "Fallback",
    "Message",
    "Model",
    "ModelError",
    "OpenAI",
    "Prompt",
    "Proposal",
    "Propose",
    "Reply",
    "Scripted",
    "ToolSpec",
]
