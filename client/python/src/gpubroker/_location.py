"""Where this node's broker is."""

from __future__ import annotations

import os
from functools import cache

from . import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path


class Location:
    """A broker's socket, and how it was chosen. Make one with `Location.find`."""

    def __init__(self, socket: str | os.PathLike[str] | None, simulate: str | None, root: str | None) -> None:
        self._native = _native.Broker.find(socket, simulate, root, _scripts())

    @classmethod
    def find(cls, *, socket: str | os.PathLike[str] | None = None, simulate: str | None = None) -> Location:
        """The named socket, else the system's, else the user's private one.

        The arguments default to `GPUBROKER_SOCKET` and `GPUBROKER_SIMULATE`.
        """
        return cls(
            socket or os.environ.get("GPUBROKER_SOCKET") or None,
            simulate or os.environ.get("GPUBROKER_SIMULATE") or None,
            os.environ.get("GPUBROKER_SYSFS_ROOT") or None,
        )

    @property
    def socket(self) -> Path:
        from pathlib import Path

        return Path(self._native.socket or "")

    @property
    def private_dir(self) -> Path | None:
        """Set for the user's own broker, which is the only one that a client may start."""
        from pathlib import Path

        return None if self._native.private_dir is None else Path(self._native.private_dir)

    def edits_to_lead_here(self) -> dict[str, str | None]:
        """The variables that lead a task to this broker, wherever it changes directory to."""
        edits: dict[str, str | None] = {name: self._native.environment.get(name) for name in _VARIABLES}
        if self._native.private_dir and os.environ.get("GPUBROKER_PRIVATE_DIR"):
            edits["GPUBROKER_PRIVATE_DIR"] = self._native.private_dir
        return edits

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Location) and self._native.key == other._native.key

    def __hash__(self) -> int:
        return hash(self._native.key)

    def __reduce__(self) -> tuple[object, ...]:
        return Location, tuple(map(self._native.environment.get, _VARIABLES))

    def __repr__(self) -> str:
        return f"<Location {self._native.socket}>"


_VARIABLES = ("GPUBROKER_SOCKET", "GPUBROKER_SIMULATE", "GPUBROKER_SYSFS_ROOT")


@cache
def _scripts() -> str:
    import sysconfig

    return sysconfig.get_path("scripts")


def edited_environment(edits: Mapping[str, str | None]) -> dict[str, str]:
    """A copy of `os.environ` with these values. `None` unsets."""
    return {name: value for name, value in {**os.environ.copy(), **edits}.items() if value is not None}
