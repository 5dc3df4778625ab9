"""Living with `fork`.

gRPC's own fork handlers restart its threads in the child. If the child then closes descriptors for an
`exec`, as `subprocess` does, those threads can abort it. So the handlers are switched off. A child can
then use gRPC only if that had shut down in the parent, which it does after its last channel.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ._errors import Error

_SWITCH = "GRPC_ENABLE_FORK_SUPPORT"
_THREAD_NAMES = (b"grpc", b"event_engine", b"lifeguard", b"default-executo", b"resolver-execut")
_SHUTDOWN_SECONDS = 2


class _Guard:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._shut_down_by = 0.0
        self._was_busy_at_fork = False
        self._is_unusable = False
        os.register_at_fork(
            before=self._before, after_in_parent=self._lock.release, after_in_child=self._in_child
        )

    @contextmanager
    def using_grpc(self) -> Iterator[None]:
        """Goes around the whole life of a channel."""
        if self._is_unusable:
            raise Error(
                "this process was forked while its parent had a lease, a watch or a gRPC channel open, and "
                "grpcio can hang after that; use multiprocessing's 'spawn' or 'forkserver', or fork earlier"
            )
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                self._shut_down_by = time.monotonic() + _SHUTDOWN_SECONDS

    def _before(self) -> None:
        self._lock.acquire()
        self._was_busy_at_fork = True
        while (
            not self._users and (is_running := _grpc_is_running()) and time.monotonic() < self._shut_down_by
        ):
            time.sleep(0.001)
        self._was_busy_at_fork = self._users > 0 or is_running

    def _in_child(self) -> None:
        self._is_unusable |= self._was_busy_at_fork
        self._lock.release()


def _grpc_is_running() -> bool:
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if (thread / "comm").read_bytes().startswith(_THREAD_NAMES):
                return True
    return False


def _switch_handlers_off() -> None:
    """gRPC reads the variable by the time of its first channel. Tasks should not inherit it."""
    if _SWITCH not in os.environ:
        os.environ[_SWITCH] = "0"
        import grpc

        with using_grpc():
            grpc.insecure_channel("unix:/dev/null").close()
        del os.environ[_SWITCH]


using_grpc = _Guard().using_grpc
_switch_handlers_off()
