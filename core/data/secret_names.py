"""Tells by its name whether a header, a variable or a parameter holds a secret."""

import re

_SECRET_WORDS = re.compile("key|token|secret|pass|credential|auth|cookie|dsn", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_WORDS.search(name))
