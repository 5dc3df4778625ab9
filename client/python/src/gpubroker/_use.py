"""GPUs for the calling process itself."""

from __future__ import annotations

import os
import sys
from _thread import RLock
from contextlib import suppress

from . import _cuda
from ._allocation import Node
from ._blocking import Lease, await_grant, leases
from ._claim import Claim
from ._errors import AlreadyInitialised, Error, InvalidRequest, TimedOut, Unsatisfiable
from ._request import HOLDERS, build_request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from typing_extensions import Unpack

    from ._options import Options
    from .v1.broker_pb2 import Waiting
    from .v1.lease_pb2 import Process

# Python's `resource` has no name for the limit that holds a seat's mark.
_RLIMIT_LOCKS = 10
# What shows a vendor's runtime no GPU. To Level Zero, an empty mask means all.
_NO_GPUS = {
    "CUDA_VISIBLE_DEVICES": "",
    "ROCR_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "ZE_AFFINITY_MASK": "9999",
}


class _OwnLease(Lease):
    """A lease that this process has entered, with what it takes to leave it again."""

    wanted: object = None
    is_released = False

    def enter(self) -> None:
        import resource

        edits = self.env_edits
        self._variables = {name: os.environ.get(name) for name in edits}
        self._limit, self._cpus = resource.getrlimit(_RLIMIT_LOCKS), os.sched_getaffinity(0)
        _edit_environment(edits)
        _state.current = _state.last = self
        self.enter_task()
        if self._grant.cpus:
            _bind_all_threads(set(self._grant.cpus))

    def leave(self) -> None:
        import resource

        if _state.current is self:
            _state.current = None
            _edit_environment(self._variables)
            resource.setrlimit(_RLIMIT_LOCKS, self._limit)
            if self._grant.cpus:
                _bind_all_threads(self._cpus)

    def release(self, *, force: bool = False) -> list[Process]:
        self.leave()
        self.is_released = True
        return super().release(force=force)


class _State:
    def __init__(self) -> None:
        self.lock = RLock()
        self.current: _OwnLease | None = None
        self.last: _OwnLease | None = None
        """The current lease, or the one before, which the process's children may still keep."""
        self.shown: dict[str, str | None] = {}
        """While the GPUs are hidden: what the variables were."""

    def reset(self) -> None:
        """A forked child runs in its parent's lease, and what it asks for is served from that."""
        self.lock, self.current, self.last = RLock(), None, None


_state = _State()
os.register_at_fork(after_in_child=_state.reset)


def use(**options: Unpack[Options]) -> Lease:
    """Waits for GPUs, and gives them to this process until it ends. Call it before CUDA starts.

    The same call again takes nothing more, and one with other options replaces the lease. See `Options`.
    """
    for name in options.keys() & set(HOLDERS):
        raise InvalidRequest(
            f"this process holds what `use` takes, so it has no option {name}; call `acquire`"
        )
    if isinstance(options.get("broker"), Node):
        raise InvalidRequest("this process cannot use another node's GPUs; call `lease` for a task there")
    # An iterator can be read only once.
    if hasattr(among := options.get("among"), "__next__"):
        options["among"] = list(among)  # type: ignore[arg-type]
    wanted = build_request(options).wanted, options.get("broker")
    with _state.lock:
        old = _state.current
        is_live = old is not None and _is_live(old)
        if old and is_live and old.wanted == wanted:
            return old
        initialised = _cuda.initialised_gpus()
        count = str(options.get("gpus")).strip().lower()
        if initialised is not None and count != "all" and len(initialised) != _whole_gpus(count):
            raise _too_late(initialised)
        own = _take_beside(old, options, initialised) if old and is_live else None
        own = _replace(own, options, initialised)
        own.wanted = wanted
        own.enter()
        return own


def _take_beside(old: _OwnLease, options: Options, initialised: list[str] | None) -> _OwnLease | None:
    """Asks from outside the old lease, and without waiting, so that a refusal costs nothing."""
    old.leave()
    try:
        return _take({**options, "timeout": 0, "on_wait": lambda _: None}, initialised)
    except TimedOut:
        return None
    except BaseException:
        old.enter()
        raise


def _replace(own: _OwnLease | None, options: Options, initialised: list[str] | None) -> _OwnLease:
    """Gives the last lease back, and waits for the new one unless that is there."""
    last = _state.last
    # After a release of the program's own, it knows that it has no GPU.
    must_hide = last is not None and not last.is_released or bool(_state.shown)
    _edit_environment(_state.shown)
    _state.shown = {}
    try:
        if last and (keepers := last.release()):
            raise _kept_by_children(last, keepers)
        return own or _take(options, initialised)
    except BaseException as error:
        if last and must_hide:
            _hide_gpus(last, error)
        if own:
            own.release()
        raise


def _take(options: Options, initialised: list[str] | None) -> _OwnLease:
    options = {**options, "pid": os.getpid(), "holder_is_job": True}
    if initialised and options.get("among") is None:
        options["among"] = initialised
    claim = Claim(options, blocks_thread=True, initialised=initialised or ())
    own = await_grant(_OwnLease, claim, options.get("on_wait") or _Notice())
    if initialised is not None and set(initialised) != {bus_id for _, bus_id in own._grant.gpus}:
        own.release()
        raise _too_late(initialised)
    return own


def _hide_gpus(last: _OwnLease, error: BaseException) -> None:
    """The program expects a lease, and would go on to compute on the first GPU, whoever has it."""
    hiding = {name: value for name, value in _NO_GPUS.items() if last.env_edits.get(name) is not None}
    _state.shown = {name: os.environ.get(name) for name in hiding}
    _edit_environment(hiding)
    note = f"this process has given up lease {last.id}, and must not compute until gpubroker.use() succeeds"
    if isinstance(error, Error):
        error.args = (f"{error}. Meanwhile {note}",)
    else:
        print(f"gpubroker: {note}", file=sys.stderr, flush=True)


def _kept_by_children(last: _OwnLease, keepers: list[Process]) -> Unsatisfiable:
    names = ", ".join(f"{process.name!r} (pid {process.pid})" for process in keepers)
    return Unsatisfiable(
        f"lease {last.id} cannot be replaced while processes that were started in it run: {names}; "
        "end them and call gpubroker.use() again, or restart the kernel or the program"
    )


class _Notice:
    """Writes to `sys.stderr`, which a notebook shows under the cell."""

    def __init__(self) -> None:
        self._position: int | None = None

    def __call__(self, waiting: Waiting) -> None:
        if waiting.position != self._position:
            self._position = waiting.position
            line = f"gpubroker: waiting for GPUs, number {waiting.position} in the queue: {waiting.reason}"
            print(line, file=sys.stderr, flush=True)


def _is_live(own: _OwnLease) -> bool:
    return any(lease.id == own.id for lease in leases(broker=own._claim.broker))


def _whole_gpus(count: str) -> int:
    """A share is of one."""
    with suppress(ValueError):
        return int(-(-float(count) // 1))
    return 1


def _too_late(initialised: list[str]) -> AlreadyInitialised:
    return AlreadyInitialised(
        f"this process has already initialised CUDA on other GPUs ({', '.join(initialised)}), and cannot "
        "change them; restart the kernel or the program, and call gpubroker.use() before anything uses CUDA"
    )


def _edit_environment(edits: Mapping[str, str | None]) -> None:
    for name, value in edits.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _bind_all_threads(cpus: set[int]) -> None:
    """BLAS and OpenMP libraries start their threads when they are imported."""
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cpus)
