"""The saver that a graph has by default."""

import threading
from collections import OrderedDict
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver

MAX_THREADS = 1000


class RecentThreads(InMemorySaver):
    """Keeps only the threads that were written last. The run of a dropped thread goes on, as after a restart."""

    def __init__(self) -> None:
        super().__init__()
        self._recent: OrderedDict[str, None] = OrderedDict()
        self._recent_lock = threading.Lock()

    def put(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        thread_id = config["configurable"]["thread_id"]
        with self._recent_lock:
            self._recent[thread_id] = None
            self._recent.move_to_end(thread_id)
            if len(self._recent) > MAX_THREADS:
                self.delete_thread(self._recent.popitem(last=False)[0])
        return super().put(config, *args, **kwargs)
