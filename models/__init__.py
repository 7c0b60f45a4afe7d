"""The models that an agent can ask. Each provider's SDK is imported on first use."""

from ..core.model import Attachment, Message, Model, ModelError, Prompt, Proposal, Reply, ToolSpec
from .scripted import Propose, Scripted

__all__ = [
    "Attachment",
    "Message",
    "Model",
    "ModelError",
    "Prompt",
    "Proposal",
    "Propose",
    "Reply",
    "Scripted",
    "ToolSpec",
]
