"""The models that an agent can ask. Each provider's adapter and SDK are imported on first use."""

from typing import TYPE_CHECKING

from ..core.attachment import Attachment
from ..core.conversation.model import (
    AttachmentsRejected,
    Charge,
    Message,
    Model,
    ModelError,
    Prompt,
    Proposal,
    Reply,
    ThinkingRejected,
)
from ..core.data.lazy_names import lazy_names
from ..core.policy.tool import ToolSpec
from .scripted import Propose, Scripted

if TYPE_CHECKING:
    from .anthropic import Anthropic
    from .fallback import Fallback
    from .openai import OpenAI
else:
    __getattr__, __dir__ = lazy_names(__name__, Anthropic=".anthropic", Fallback=".fallback", OpenAI=".openai")

__all__ = [
    "Anthropic",
    "Attachment",
    "AttachmentsRejected",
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
    "ThinkingRejected",
    "ToolSpec",
]
