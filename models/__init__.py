"""The models that an agent can ask. Each provider's SDK is imported on first use."""

from ..core.attachment import Attachment
from ..core.conversation.model import Charge, Message, Model, ModelError, Prompt, Proposal, Reply
from ..core.policy.tool import ToolSpec
from .anthropic import Anthropic
from .fallback import Fallback
from .openai import OpenAI
from .scripted import Propose, Scripted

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
