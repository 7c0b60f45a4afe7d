"""A store's own secrets, and every use of them: AES-256-GCM, HMAC-SHA256 and Ed25519, with keys from HKDF."""

import hmac
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from ...core.data.plain import dumps
from ...core.errors import InterlockError
from .errors import WrongKey, tampered
from .keys import KeyService

PUBLIC_PREFIX = "interlock-public-"
MARK = "sealed."  # how every encrypted value begins
_NONCE = 12


class Secrets:
    """Rotation replaces `master`. It keeps `index`, since a name that was blinded cannot be blinded again."""

    def __init__(self, master: str, index: str, earlier: Sequence[str], had_format_1: bool) -> None:
        self._master, self._index = bytes.fromhex(master), bytes.fromhex(index)
        self._tag = hmac.new(self._derive("tag"), digestmod="sha256")
        self._signer = Ed25519PrivateKey.from_private_bytes(self._derive("sign"))
        # Each subject has its own key, so that no key comes near the limit of 2**32 random nonces.
        self._cipher = lru_cache(256)(lambda subject: AESGCM(self._derive(f"encrypt {subject}")))
        self.blind = lru_cache(1024)(self.blind_once)
        self.public_keys = [PUBLIC_PREFIX + self._signer.public_key().public_bytes_raw().hex(), *earlier]
        self.had_format_1 = had_format_1
        self.checked: dict[tuple[object, object], list[Any]] = {}  # the fields of recent seals, by body and tag

    @classmethod
    def new(cls, had_format_1: bool) -> Self:
        return cls(os.urandom(32).hex(), os.urandom(32).hex(), (), had_format_1)

    def rotated(self) -> Self:
        return type(self)(os.urandom(32).hex(), self._index.hex(), self.public_keys, self.had_format_1)

    def wrapped(self, key: KeyService) -> str:
        plain = json.dumps([self._master.hex(), self._index.hex(), self.public_keys[1:], self.had_format_1]).encode()
        try:
            wrapped = key.wrap(plain)
            # A store must not come to depend on a service that cannot give its secrets back, or that hides nothing.
            if key.unwrap(wrapped) != plain or self._master.hex().encode() in wrapped:
                raise ValueError("wrap must encrypt its bytes, and unwrap must return them")
            return wrapped.hex()
        except Exception as error:
            raise _service_failed(error) from error

    @classmethod
    def unwrapped(cls, wrapped: str, key: KeyService) -> Self:
        try:
            return cls(*json.loads(key.unwrap(bytes.fromhex(wrapped))))
        except InterlockError:
            raise
        except Exception as error:
            raise _service_failed(error) from error

    def _derive(self, purpose: str) -> bytes:
        return HKDFExpand(SHA256(), 32, purpose.encode()).derive(self._master)

    def blind_once(self, *parts: str | None) -> str:
        """A name that is the same for the same parts, and that nobody without the key can test a guess against."""
        return hmac.digest(self._index, dumps(parts).encode(), "sha256")[:16].hex()

    def encrypt(self, subject: str, place: str, data: bytes) -> str:
        """Text that `decrypt` opens only for the same subject and the same place in it."""
        nonce = os.urandom(_NONCE)
        return MARK + b64encode(nonce + self._cipher(subject).encrypt(nonce, data, place.encode())).decode()

    def decrypt(self, subject: str, place: str, text: str) -> bytes:
        try:
            data = b64decode(text[len(MARK) :], validate=True)
            return self._cipher(subject).decrypt(data[:_NONCE], data[_NONCE:], place.encode())
        except (InvalidTag, TypeError, ValueError):
            raise tampered(f"{place} does not decrypt") from None

    def tag(self, text: str) -> str:
        """What workers check a seal by, which takes a fiftieth of the time of checking its signature."""
        tag = self._tag.copy()
        tag.update(text.encode())
        return tag.hexdigest()

    def sign(self, purpose: str, text: str) -> str:
        return self._signer.sign(f"interlock {purpose}\n{text}".encode()).hex()


def is_signed(public_key: str, purpose: str, text: str, signature: str) -> bool:
    """Whether `Secrets.sign` gave exactly this signature."""
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key.removeprefix(PUBLIC_PREFIX)))
    try:
        key.verify(raw := bytes.fromhex(signature), f"interlock {purpose}\n{text}".encode())
    except (InvalidSignature, TypeError, ValueError):
        return False
    return raw.hex() == signature


def _service_failed(error: Exception) -> WrongKey:
    return WrongKey(
        f"The key service could not wrap or unwrap the store's secrets ({type(error).__name__}: {error!s:.200}). "
        "Nothing was changed."
    )
