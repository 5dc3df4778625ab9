"""One request, from the queue to its release, for both the blocking and the asyncio form."""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar

from . import _cuda, _native
from ._allocation import Node
from ._asker import Asker
from ._errors import InvalidRequest
from ._location import Location
from ._request import build_request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from ._options import Options
    from .v1.broker_pb2 import Waiting
    from .v1.lease_pb2 import Process

# The leases in `with` blocks, and those bound to a stream, which last even if the program forgets them.
_held: set[Claim] = set()
_asking: set[Claim] = set()
# The leases of the `with` blocks that the code runs in, or that its task was started in.
_enclosing: ContextVar[tuple[str | None, ...]] = ContextVar("enclosing", default=())
# The bus ids of the GPUs that this process has leased. It may have a context on one of them.
_earlier_gpus: set[str] = set()
os.register_at_fork(after_in_child=_held.clear)
os.register_at_fork(after_in_child=_asking.clear)
os.register_at_fork(after_in_child=_earlier_gpus.clear)


class Claim:
    _has_said_it_waits_for_itself = False

    def __init__(self, options: Options, *, blocks_thread: bool, initialised: Iterable[str] = ()) -> None:
        """`initialised` are GPUs that CUDA has started on, which this process wants for itself."""
        self._request = build_request(options)
        self.broker = options.get("broker") or Location.find()
        if options.get("pid") is not None and isinstance(self.broker, Node):
            raise InvalidRequest(
                f"pid cannot hold a lease on {self.broker.name}, which is reached over the network; "
                "leave it out to bind the lease to the connection, or give a ttl"
            )
        self.is_stream = options.get("pid") is None and options.get("ttl") is None
        self.lease_id: str | None = None
        self._asker, self._is_in_a_block = Asker(blocks_thread), False
        self._ends_by_itself = not self.is_stream or options.get("time") is not None
        on_wait = options.get("on_wait")
        own = [claim for claim in _held.copy() if self._asker.holds_up(claim._asker) and claim._is_in_a_block]
        # Nothing else in the program could release these.
        if not on_wait and self._asker.holds_up_all():
            own += [claim for claim in _held.copy() if not claim._ends_by_itself and claim not in own]
        self._request.kept_lease_ids = [claim.lease_id for claim in own if claim.lease_id]
        self._suspects = {
            claim.lease_id
            for claim in _held.copy()
            if self._asker.holds_up(claim._asker) or claim.lease_id in _enclosing.get()
        }
        self.on_wait = on_wait or (self._say_if_it_waits_for_itself if self._suspects else None)
        self._request.earlier_gpus = ",".join(_earlier_gpus.union(initialised))
        is_for_itself = isinstance(self.broker, Location) and options.get("pid") in (None, os.getpid())
        self._request.started_gpus = ",".join(initialised or (_started_in_a_lease() if is_for_itself else ()))
        self._native: _native.Claim | None = None

    def start(self) -> _native.Call:
        self._native, call = _native.Claim.start(self.broker._native, self._request)
        _asking.add(self)
        return call

    def note_grant(self, grant: _native.Grant) -> None:
        self.lease_id = grant.id
        if self.is_stream:
            _held.add(self)
        _asking.discard(self)
        if isinstance(self.broker, Location):
            _earlier_gpus.update(bus_id for _, bus_id in grant.gpus)

    def note_block(self) -> None:
        self._is_in_a_block = True
        _held.add(self)
        still_held = {claim.lease_id for claim in _held.copy()}
        _enclosing.set((*(each for each in _enclosing.get() if each in still_held), self.lease_id))

    def release(self, force: bool = False) -> _native.Call | None:
        """Starts to give up the request or its lease. That goes on even if nobody waits for it."""
        _held.discard(self)
        _asking.discard(self)
        return self._native.release(force) if self._native else None

    def _say_if_it_waits_for_itself(self, waiting: Waiting) -> None:
        """Another thread or task may yet release that lease. Engines do that, so it is said only once."""
        lease_id = next((each for each in self._suspects if each and each in waiting.reason), None)
        if lease_id and waiting.announce and not Claim._has_said_it_waits_for_itself:
            Claim._has_said_it_waits_for_itself = True
            line = f"gpubroker: waiting for GPUs, of which this program's own lease {lease_id} holds some"
            print(f"{line}: {waiting.reason}", file=sys.stderr, flush=True)


def _started_in_a_lease() -> list[str]:
    """Where a worker has started CUDA. A process that has several requests at once makes them for tasks."""
    started = _cuda.initialised_gpus() if _earlier_gpus and not _held and not _asking else None
    return started if started and _earlier_gpus.issuperset(started) else []


def forget(lease_id: str) -> None:
    """For a lease that was released by its id."""
    _held.difference_update([claim for claim in _held.copy() if claim.lease_id == lease_id])


def remaining(answer: bytes) -> list[Process]:
    """The processes that still keep a lease that was released."""
    if not answer:
        return []
    from .v1.broker_pb2 import ReleaseResponse

    return list(ReleaseResponse.FromString(answer).remaining)
