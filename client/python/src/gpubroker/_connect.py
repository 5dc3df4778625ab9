"""Reaching the socket, and starting the private broker when it is not there."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sysconfig
import threading
import time

from ._errors import Unreachable
from ._location import Location, edited_environment

# Long enough for a service to restart.
_RETRY_SECONDS = 10


class Backoff:
    """Pauses that grow, for a limited time in all. Setting `stop` cuts them short."""

    def __init__(self, stop: threading.Event | None = None) -> None:
        self._stop = stop or threading.Event()
        self._deadline: float | None = None
        self._pause = 0.0

    def wait(self) -> bool:
        """False once the time is up. The first call does not pause."""
        self._deadline = self._deadline or time.monotonic() + _RETRY_SECONDS
        is_stopped = self._stop.wait(self._pause)
        self._pause = min(max(self._pause * 2, 0.002), 0.2)
        return not is_stopped and time.monotonic() < self._deadline


def await_broker(location: Location, stop: threading.Event | None) -> None:
    """Returns once something listens. gRPC would not tell an absent broker from a forbidden one."""
    backoff = Backoff(stop)
    while True:
        location.prepare()
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                return probe.connect(os.fspath(location.socket))
        except OSError as error:
            is_absent = isinstance(error, (FileNotFoundError, ConnectionRefusedError))
            if not (is_absent or isinstance(error, BlockingIOError)) or not backoff.wait():
                raise Unreachable(
                    f"no broker answers at {location.socket} ({error}); {_remedy(location)}"
                ) from None
        if is_absent and location.private_dir:
            _start_private_broker(location)


def _remedy(location: Location) -> str:
    if location.is_named:
        return "start one with `gpubroker serve --socket` and that path, or unset GPUBROKER_SOCKET"
    if location.private_dir:
        return "run `gpubroker serve` to see why it does not start"
    return "ask the admin to start the gpubroker service"


def _start_private_broker(location: Location) -> None:
    """`serve --on-demand` settles races between clients, detaches, and is silent unless it fails."""
    program = shutil.which("gpubroker", path=sysconfig.get_path("scripts")) or "gpubroker"
    edits = {**location.edits_to_lead_here(), "GPUBROKER_PRIVATE_DIR": str(location.private_dir)}
    try:
        starter = subprocess.run(
            [program, "serve", "--on-demand"],
            env=edited_environment(edits),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
    except OSError as error:
        raise Unreachable(
            f"cannot run {program} to start a broker ({error.strerror}); "
            "install gpubroker in this Python environment or on PATH"
        ) from None
    # The status is lost if this process ignores SIGCHLD.
    if starter.returncode != 0 or "gpubroker: " in starter.stderr:
        complaint = starter.stderr.split("gpubroker: ", 1)[-1].strip()
        raise Unreachable(complaint or f"{program} failed without a word; {_remedy(location)}")
