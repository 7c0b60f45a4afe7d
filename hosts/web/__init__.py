"""The inbox: an ASGI app that shows people what waits for them, and takes their answers."""

from ...core.errors import needs_extra

with needs_extra("web", "The inbox"):
    from .app import inbox
    from .gate import Gate
    from .senders import Webhook
    from .tokens import Tokens

__all__ = ["Gate", "Tokens", "Webhook", "inbox"]
