"""Lets objects reset themselves in a forked child, which has none of its parent's threads."""

import os
from functools import cache
from typing import Protocol
from weakref import WeakSet


class _Watcher(Protocol):
    def _forked(self) -> None: ...


_watchers: WeakSet[_Watcher] = WeakSet()


def watch(watcher: _Watcher) -> None:
    """Call the object's `_forked` in every forked child, for as long as the object lives."""
    _register()
    _watchers.add(watcher)


@cache
def _register() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_tell)


def _tell() -> None:
    for watcher in list(_watchers):
        watcher._forked()
