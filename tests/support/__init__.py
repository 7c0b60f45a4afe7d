"""What the tests share: the fake bank, agents that use it, and the servers that the tests start."""

from pathlib import Path

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
ROOT = TESTS.parent
STORED = TESTS / "stored"
