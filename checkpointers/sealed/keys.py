"""The application's key, whose one job is to wrap the secrets of a store."""

import os
import re
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap_with_padding, aes_key_wrap_with_padding

from ...core.errors import DefinitionError
from .errors import WrongKey

_PREFIX = "interlock-key-"


@runtime_checkable
class KeyService(Protocol):
    """Wraps a store's secrets, which are a few hundred bytes. A process unwraps them once, and keeps them in memory."""

    def wrap(self, secret: bytes, /) -> bytes:
        """Encrypt with an authenticated, symmetric key. Whoever can wrap can forge a whole store."""

    def unwrap(self, wrapped: bytes, /) -> bytes:
        """Return what `wrap` was given, or raise."""


class Key:
    """A 256-bit key, from the text that `Key.generate` or `interlock keys new` makes."""

    def __init__(self, text: str) -> None:
        if not (isinstance(text, str) and (match := re.fullmatch(f"{_PREFIX}([0-9a-f]{{64}})", text.strip()))):
            raise DefinitionError(
                f"That is not a key, which is {_PREFIX} and 64 hex digits. "
                "Make one with `interlock keys new FILE`, and read it with Key.from_file(FILE)."
            )
        self._key = bytes.fromhex(match[1])

    @staticmethod
    def generate() -> str:
        """The text of a new key."""
        return _PREFIX + os.urandom(32).hex()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read the key that `interlock keys new` wrote. Raises `DefinitionError` if the file holds none."""
        if str(path).startswith(_PREFIX):  # the error below would show it
            raise DefinitionError("That is a key itself, where the path of its file is needed.")
        try:
            return cls(Path(path).read_text(encoding="ascii", errors="replace"))
        except OSError as error:
            raise DefinitionError(f"The key file {path} cannot be read: {error.strerror}.") from None

    def wrap(self, secret: bytes) -> bytes:
        """Encrypt one of the store's secrets with this key."""
        return aes_key_wrap_with_padding(self._key, secret)

    def unwrap(self, wrapped: bytes) -> bytes:
        """Decrypt what `wrap` gave. Raises `WrongKey` if another key wrapped it, or it was changed."""
        try:
            return aes_key_unwrap_with_padding(self._key, wrapped)
        except InvalidUnwrap:
            raise WrongKey(
                "This key does not open the store. Use the key that the store was given, or was last rotated to. "
                "Nothing was changed."
            ) from None


def check_key(key: object) -> None:
    if isinstance(key, type) or not isinstance(key, KeyService):
        raise DefinitionError(
            f"A store's key is a Key, or an object with the methods wrap and unwrap, not a {type(key).__name__}. "
            'Write Key.from_file("store.key").'
        )
