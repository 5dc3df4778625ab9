"""The calls for code that blocks."""

from __future__ import annotations

from contextlib import contextmanager, suppress

from . import _native, _reservation
from ._claim import Claim, remaining
from ._errors import Error
from ._granted import Granted
from ._location import Location
from ._waiting import answer, next_message

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from datetime import timedelta
    from typing import TypeVar

    from typing_extensions import Unpack

    from ._allocation import Allocation, Node
    from ._calls import Pending
    from ._options import Options, Time
    from ._waiting import OnWait
    from .v1 import lease_pb2
    from .v1.broker_pb2 import CancelResponse
    from .v1.status_pb2 import Event, Status

    _Result = TypeVar("_Result")
    _Lease = TypeVar("_Lease", bound="Lease")


class Lease(Granted):
    """A granted lease. Unless it has a `pid` or a `ttl`, it lasts until `release` or the program's end."""

    def renew(self, ttl: Time | None = None) -> timedelta:
        """Restarts the clock of a lease that has a `ttl`, and returns how long it now has."""
        return renew(self.id, ttl, broker=self._claim.broker)

    def release(self, *, force: bool = False) -> list[lease_pb2.Process]:
        """Lets go of the lease, and returns the tasks that still keep it. It is safe to repeat."""
        return remaining(answer(self._claim.release(force)))


class Watch:
    """An iterator of events, which raises `Unreachable` if the broker restarts. Close it, or use `with`."""

    def __init__(self, broker: Location | Node) -> None:
        self._call = _native.watch(broker._native)
        next_message(self._call)

    def __iter__(self) -> Watch:
        return self

    def __next__(self) -> Event:
        from .v1.status_pb2 import Event

        is_last, message = next_message(self._call)
        if is_last:
            raise StopIteration
        return Event.FromString(message)

    def close(self) -> None:
        """Ends the iteration, also from another thread."""
        self._call.close()

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def lease(**options: Unpack[Options]) -> Iterator[Lease]:
    """Waits for GPUs for tasks that get `lease.env`, until the end of the `with` block. See `Options`."""
    granted = acquire(**options)
    try:
        granted._claim.note_block()
        yield granted
    finally:
        try:
            answer(granted._claim.release())
        except Error:
            # A stream's lease ends anyway.
            if not granted._claim.is_stream:
                raise


def acquire(**options: Unpack[Options]) -> Lease:
    """Waits for GPUs. An exception during the wait leaves nothing held. See `Options`."""
    return await_grant(Lease, Claim(options, blocks_thread=True))


def await_grant(kind: type[_Lease], claim: Claim, notice: OnWait | None = None) -> _Lease:
    try:
        return kind(claim, answer(claim.start(), notice or claim.on_wait))
    except BaseException:
        with suppress(Error):
            answer(claim.release())
        raise


@contextmanager
def reserve(
    ranks: int,
    *,
    ranks_per_node: int | None = None,
    start_within: Time | None = None,
    allocation: Allocation | None = None,
    **options: Unpack[Options],
) -> Iterator[_reservation.Reservation]:
    """Waits for room for a job of many ranks. `options` say what each rank will ask for."""
    call, broker = _reservation.start(ranks, ranks_per_node, start_within, allocation, options)
    try:
        yield _reservation.Reservation(answer(call, options.get("on_wait")), broker)
    finally:
        call.close()


def status(*, broker: Location | Node | None = None) -> Status:
    """Who holds each GPU, who waits and why."""
    from . import _calls

    return _result(_calls.status(broker))


def leases(*, broker: Location | Node | None = None) -> list[lease_pb2.Lease]:
    """The live leases, oldest first."""
    from . import _calls

    return _result(_calls.leases(broker))


def renew(lease_id: str, ttl: Time | None = None, *, broker: Location | Node | None = None) -> timedelta:
    """Restarts a lease's clock, and returns how long it now has. `ttl` defaults to the last one."""
    from . import _calls

    return _result(_calls.renew(broker, lease_id, ttl))


def release(
    lease_id: str, *, force: bool = False, broker: Location | Node | None = None
) -> list[lease_pb2.Process]:
    """Lets go of a lease, and returns the processes that still keep it. `force` ends it despite them."""
    from . import _calls

    return _result(_calls.release(broker, lease_id, force))


def cancel(
    *ids: str, name: str | None = None, mine: bool = False, broker: Location | Node | None = None
) -> CancelResponse:
    """Withdraws waiters, and ends running jobs as a time limit does. Give ids, a `name` or `mine`."""
    from . import _calls

    return _result(_calls.cancel(broker, ids, name, mine))


def set_priority(waiter_id: str, priority: int, *, broker: Location | Node | None = None) -> None:
    """Moves a waiter among its user's, or for root and the broker's owner among all. Higher goes first."""
    from . import _calls

    _result(_calls.set_priority(broker, waiter_id, priority))


def watch(*, broker: Location | Node | None = None) -> Watch:
    """Events from now on."""
    return Watch(broker or Location.find())


def _result(pending: Pending[_Result]) -> _Result:
    call, decode = pending
    return decode(answer(call))
