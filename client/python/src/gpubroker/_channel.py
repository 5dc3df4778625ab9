"""gRPC channels. Calls that overlap share one, and none stays open unused (see `_fork`)."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

import grpc

from ._connect import await_broker
from ._errors import Interrupted, from_rpc
from ._fork import using_grpc
from ._location import Location

SERVICE = "/gpubroker.v1.Broker"


def open_channel(location: Location, stop: threading.Event | None) -> grpc.Channel:
    """The only place where a channel to a broker is made. Setting `stop` gives up on an absent broker."""
    await_broker(location, stop)
    options = [
        # The default is the escaped path, which is no valid HTTP/2 authority.
        ("grpc.default_authority", "localhost"),
        # A new channel must not inherit a broken one's pause before reconnecting.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.max_receive_message_length", 256 << 20),
    ]
    return grpc.insecure_channel(f"unix:{quote(os.fsencode(location.socket))}", options)


@dataclass
class _Shared:
    channel: grpc.Channel
    users: int = 0


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._current: dict[Location, _Shared] = {}

    def take(self, location: Location, stop: threading.Event | None) -> _Shared:
        with self._lock:
            if shared := self._current.get(location):
                shared.users += 1
                return shared
        # This can take seconds, so it is done outside the lock.
        channel = open_channel(location, stop)
        with self._lock:
            shared = self._current.setdefault(location, _Shared(channel))
            shared.users += 1
        if shared.channel is not channel:
            channel.close()
        return shared

    def give_back(self, location: Location, shared: _Shared, is_broken: bool) -> None:
        with self._lock:
            shared.users -= 1
            is_unused = shared.users == 0
            if (is_unused or is_broken) and self._current.get(location) is shared:
                del self._current[location]
        if is_unused:
            shared.channel.close()


_pool = _Pool()


@contextmanager
def connected(location: Location, stop: threading.Event | None = None) -> Iterator[grpc.Channel]:
    """Lends a channel, and turns gRPC's exceptions into this package's."""
    with using_grpc():
        shared = _pool.take(location, stop)
        is_broken = False
        try:
            yield shared.channel
        except grpc.RpcError as cause:
            error = from_rpc(cause)
            is_broken = isinstance(error, Interrupted)
            raise error from None
        finally:
            _pool.give_back(location, shared, is_broken)
