"""Kept apart because importing asyncio is slow."""

import asyncio
from typing import Any


class LastingTask(asyncio.Task[None]):
    """A task that `asyncio.run` waits for as it ends, where it would cancel another, perhaps in the middle of a write.

    Only that sweep cancels from outside a running loop, so timeouts and every other cancel work as ever.
    """

    def cancel(self, msg: Any = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)
