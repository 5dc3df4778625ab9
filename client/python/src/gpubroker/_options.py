"""The types of the keyword arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import timedelta
from fractions import Fraction
from typing import Literal, TypedDict, Union

from ._allocation import Node
from ._location import Location
from .v1.broker_pb2 import Waiting

Time = Union[float, timedelta, str]
"""Seconds, or text such as `"90s"`, `"5m"` or `"1h30m"`."""


class Options(TypedDict, total=False):
    """The keyword arguments of `use`, `lease` and `acquire`. `None` means the default."""

    gpus: float | Fraction | str | None
    """A whole number, a part of one GPU such as `0.5` or `"1/3"`, or `"all"`. The default is 1."""
    gpu_memory: int | str | None
    """A part of one GPU that is big enough for this many bytes, or a size such as `"10G"`.
    With a whole number of `gpus`, it is the least that each of them must have."""
    ranks_per_gpu: int | None
    """As `--ranks-per-gpu`. A lease has one rank, which gets the whole GPU."""
    among: str | int | Iterable[str | int] | None
    """Choose only among these GPUs: node indices, ranges, UUIDs, bus ids, a vendor or a model."""
    visibility: Literal["own", "own-first", "launch"] | None
    uuids: bool
    """Name GPUs by UUID in the vendor's variable, for a container that numbers them anew."""
    bind: Literal["cores", "keep", "none"] | None
    """Tasks are bound by `Lease.enter_task`."""
    cores: int | None
    threads: bool
    """Set `OMP_NUM_THREADS` to the number of the seat's cores."""
    nic: Literal["mpi", "fabric", "report"] | None
    require_gdr: bool
    """Take only a GPU that is near enough to its NIC for GPU-direct RDMA."""
    timeout: Time | None
    """Give up after this long in the queue. 0 means not to wait."""
    time: timedelta | str | None
    """End the lease and its tasks this long after the grant, such as `"90m"` or `"2:00:00"`."""
    priority: int | None
    """Among your own waiting requests, higher goes first. The default is 0."""
    on_wait: Callable[[Waiting], object] | None
    """Is given the `id` and each new `position` and `reason`, in the thread or task that waits."""
    name: str | None
    """A label for `gpubroker status`."""
    pid: int | None
    """Bind the lease to this process, and not to the connection."""
    holder_is_job: bool
    """The process `pid` computes on the GPUs itself, so `time` and `cancel` end it too."""
    ttl: Time | None
    """Bind the lease to a clock that `renew` restarts, and not to the connection."""
    key: str | None
    """Lets a later call, or a later run of the program, pick up the same request or lease."""
    reattach: bool
    """Only pick up what `key` already has, and raise `NotFound` if that has ended."""
    broker: Location | Node | None
    """From `Location.find` or `Allocation.node`."""
