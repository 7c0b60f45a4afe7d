"""Stand-ins for the outside world: real HTTP servers on loopback, which record what they are asked to do."""

from .loopback import Client, Refusal, Service

__all__ = ["Client", "Refusal", "Service"]
