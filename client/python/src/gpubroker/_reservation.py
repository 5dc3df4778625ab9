"""GPUs for a job of many ranks, on whichever of an allocation's nodes have room."""

from __future__ import annotations

import os

from . import _native
from ._allocation import Allocation, Node
from ._errors import InvalidRequest
from ._location import Location, edited_environment
from ._request import HOLDERS, build_request, positive, seconds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._options import Options, Time


class Reservation:
    """Hosts whose GPUs wait for a job's ranks. Start those under `gpubroker-shim`, with `env`."""

    def __init__(self, encoded: bytes, broker: Location | Node | Allocation) -> None:
        from .v1 import reservation_pb2

        granted = reservation_pb2.Reservation.FromString(encoded)
        self.id: str = granted.id
        """The id that `gpubroker status` shows."""
        self.hosts: list[tuple[str, int]] = [(host.name, host.ranks) for host in granted.hosts]
        """Where to start how many ranks, the most first."""
        self._broker = broker
        self._variables: dict[str, str | None] = dict(granted.environment)

    @property
    def env(self) -> dict[str, str]:
        """The launcher's whole environment."""
        if isinstance(self._broker, Location):
            return edited_environment({**self._broker.edits_to_lead_here(), **self._variables})
        return edited_environment(_native.edits_for_another_node(self._variables, os.environ.copy()))

    def __repr__(self) -> str:
        return f"<Reservation {self.id} on {self.hosts}>"


def start(
    ranks: int,
    ranks_per_node: int | None,
    start_within: Time | None,
    allocation: Allocation | None,
    options: Options,
) -> tuple[_native.Call, Location | Node | Allocation]:
    for name in options.keys() & set(HOLDERS):
        raise InvalidRequest(f"a reservation lasts for its `with` block, so it takes no {name}")
    if allocation and options.get("broker"):
        raise InvalidRequest("allocation and broker both say whom to ask; give only one")
    request, broker = build_request(options), allocation or options.get("broker") or Location.find()
    counts = positive("ranks", ranks) or 0, positive("ranks_per_node", ranks_per_node) or 0
    return _native.reserve(broker._native, request, *counts, seconds("start_within", start_within)), broker
