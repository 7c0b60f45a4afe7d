"""Validation, policy, approvals, a journal and write safety, for a model whose loop is someone else's."""

from .answer import CallAnswer
from .gateway import Gateway

__all__ = ["CallAnswer", "Gateway"]
