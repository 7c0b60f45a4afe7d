"""Tells objects when they find themselves in a forked child, where the parent's threads and locks are not."""

import os
from functools import cache
from typing import Protocol
from weakref import WeakSet


class _Watcher(Protocol):
    def _forked(self) -> None: ...


_watchers: WeakSet[_Watcher] = WeakSet()


def watch(watcher: _Watcher) -> None:
    _register()
    _watchers.add(watcher)


@cache
def _register() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_tell)


def _tell() -> None:
    for watcher in list(_watchers):
        watcher._forked()
