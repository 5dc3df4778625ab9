"""The same calls for asyncio. None of them blocks the event loop.

async with gpubroker.aio.lease(gpus=2) as lease:
    task = await asyncio.create_subprocess_exec("./train", env=lease.env)
    await task.wait()
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

from . import _calls, _native, _reservation
from ._allocation import Allocation, Node
from ._claim import Claim, remaining
from ._errors import Error
from ._granted import Granted
from ._location import Location
from ._options import Options, Time
from ._waiting import report
from .v1 import lease_pb2
from .v1.broker_pb2 import CancelResponse
from .v1.status_pb2 import Event, Status

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._waiting import OnWait

__all__ = [
    "Lease",
    "acquire",
    "cancel",
    "lease",
    "leases",
    "release",
    "renew",
    "reserve",
    "set_priority",
    "status",
    "watch",
]

_Result = TypeVar("_Result")


class Lease(Granted):
    """Like `gpubroker.Lease`."""

    async def renew(self, ttl: Time | None = None) -> timedelta:
        """Restarts the clock of a lease that has a `ttl`, and returns how long it now has."""
        return await renew(self.id, ttl, broker=self._claim.broker)

    async def release(self, *, force: bool = False) -> list[lease_pb2.Process]:
        """Lets go of the lease, and returns the tasks that still keep it. It is safe to repeat."""
        return remaining(await _answer(self._claim.release(force)))


@asynccontextmanager
async def lease(**options: Unpack[Options]) -> AsyncIterator[Lease]:
    """Waits for GPUs, and releases them at the end of the `async with` block."""
    granted = await acquire(**options)
    try:
        granted._claim.note_block()
        yield granted
    finally:
        try:
            await _answer(granted._claim.release())
        except Error:
            # A stream's lease ends anyway.
            if not granted._claim.is_stream:
                raise


async def acquire(**options: Unpack[Options]) -> Lease:
    """Waits for GPUs. Cancelling it leaves nothing held."""
    claim = Claim(options, blocks_thread=False)
    try:
        return Lease(claim, await _answer(claim.start(), claim.on_wait))
    except BaseException:
        with suppress(Error):
            await _answer(claim.release())
        raise


@asynccontextmanager
async def reserve(
    ranks: int,
    *,
    ranks_per_node: int | None = None,
    start_within: Time | None = None,
    allocation: Allocation | None = None,
    **options: Unpack[Options],
) -> AsyncIterator[_reservation.Reservation]:
    """Like `gpubroker.reserve`."""
    call, broker = _reservation.start(ranks, ranks_per_node, start_within, allocation, options)
    try:
        yield _reservation.Reservation(await _answer(call, options.get("on_wait")), broker)
    finally:
        call.close()


async def status(*, broker: Location | Node | None = None) -> Status:
    """Who holds each GPU, who waits and why."""
    return await _result(_calls.status(broker))


async def leases(*, broker: Location | Node | None = None) -> list[lease_pb2.Lease]:
    """The live leases, oldest first."""
    return await _result(_calls.leases(broker))


async def renew(
    lease_id: str, ttl: Time | None = None, *, broker: Location | Node | None = None
) -> timedelta:
    """Like `gpubroker.renew`."""
    return await _result(_calls.renew(broker, lease_id, ttl))


async def release(
    lease_id: str, *, force: bool = False, broker: Location | Node | None = None
) -> list[lease_pb2.Process]:
    """Like `gpubroker.release`."""
    return await _result(_calls.release(broker, lease_id, force))


async def cancel(
    *ids: str, name: str | None = None, mine: bool = False, broker: Location | Node | None = None
) -> CancelResponse:
    """Like `gpubroker.cancel`."""
    return await _result(_calls.cancel(broker, ids, name, mine))


async def set_priority(waiter_id: str, priority: int, *, broker: Location | Node | None = None) -> None:
    """Like `gpubroker.set_priority`."""
    await _result(_calls.set_priority(broker, waiter_id, priority))


@asynccontextmanager
async def watch(*, broker: Location | Node | None = None) -> AsyncIterator[AsyncIterator[Event]]:
    """Events from now on: `async with watch() as events`, then `async for event in events`."""
    call = _native.watch((broker or Location.find())._native)
    try:
        await _next_message(call)
        yield _Events(call)
    finally:
        call.close()


class _Events(AsyncIterator[Event]):
    """Unlike a generator, it outlives a cancelled read, so a read with a timeout loses no event."""

    def __init__(self, call: _native.Call) -> None:
        self._call = call

    async def __anext__(self) -> Event:
        is_last, message = await _next_message(self._call)
        if is_last:
            raise StopAsyncIteration
        return Event.FromString(message)


async def _result(pending: _calls.Pending[_Result]) -> _Result:
    call, decode = pending
    return decode(await _answer(call))


async def _answer(call: _native.Call | None, on_wait: OnWait | None = None) -> bytes:
    while call:
        is_last, message = await _next_message(call)
        if is_last:
            return message
        report(on_wait, message)
    return b""


async def _next_message(call: _native.Call) -> tuple[bool, bytes]:
    loop, has_news = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(call.fileno(), has_news.set)
    try:
        while (news := call.take()) is None:
            has_news.clear()
            await has_news.wait()
        return news
    finally:
        loop.remove_reader(call.fileno())
