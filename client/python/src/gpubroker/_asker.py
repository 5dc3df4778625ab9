"""Who in this process asks for a lease, and which of its other leases it cannot give back meanwhile."""

from __future__ import annotations

import sys
from _thread import get_ident


class Asker:
    """The calling thread, and the asyncio task in it if there is one."""

    def __init__(self, blocks_thread: bool) -> None:
        self.blocks_thread, self.thread, self.task = blocks_thread, get_ident(), _current_task()

    def holds_up(self, other: Asker) -> bool:
        """Whether `other` stands still while this one waits. Code outside any task waits for all tasks."""
        return self.thread == other.thread and (self.blocks_thread or other.task in (None, self.task))

    def holds_up_all(self) -> bool:
        return self.blocks_thread and len(sys._current_frames()) == 1


def _current_task() -> object:
    try:
        return sys.modules["asyncio"].current_task()
    except (KeyError, AttributeError, RuntimeError):
        return None
