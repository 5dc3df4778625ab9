"""From keyword arguments to a request. Values go as text to the parser that the commands use."""

from __future__ import annotations

import os
import sys

from . import _native
from ._errors import InvalidRequest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from ._options import Time

_CHOICES = ("visibility", "bind", "nic")
_VALUES = ("gpus", "gpu_memory", "ranks_per_gpu", "among", "cores", "timeout", "time", "priority", "name")
_SWITCHES = ("threads", "require_gdr", "uuids")
HOLDERS = ("pid", "holder_is_job", "ttl", "key", "reattach")
_NAMES = (*_VALUES, *_CHOICES, *_SWITCHES, *HOLDERS, "on_wait", "broker")


def build_request(options: Mapping[str, Any]) -> _native.Request:
    for name in options.keys() - _NAMES:
        raise TypeError(f"there is no option {name!r}; choose from {', '.join(_NAMES)}")
    program = os.path.basename(sys.argv[0] if sys.argv else "")
    # All kernels are one program. Jupyter gives each the path of its notebook.
    if program == "ipykernel_launcher.py" and options.get("name") is None:
        options = {**options, "name": os.path.basename(os.environ.get("JPY_SESSION_NAME", "")) or None}
    request = _native.Request(flags(options))
    pid, ttl = positive("pid", options.get("pid")), seconds("ttl", options.get("ttl"))
    if pid is not None and ttl is not None:
        raise InvalidRequest("pid and ttl both say what holds the lease; give only one")
    if pid is None and options.get("holder_is_job"):
        raise InvalidRequest("holder_is_job needs a pid; for this process, call `use` instead")
    request.pid, request.ttl, request.holder_is_job = pid, ttl, bool(options.get("holder_is_job"))
    request.key, request.reattach = as_utf8(options.get("key") or ""), bool(options.get("reattach"))
    request.command = as_utf8(program) or "python"
    return request


def flags(options: Mapping[str, Any]) -> list[tuple[str, str | None, str]]:
    """Each option's flag, its value, and how the program wrote it."""
    values = {
        name: _text(name, options[name]) for name in _VALUES + _CHOICES if options.get(name) is not None
    }
    switches = {name: None for name in _SWITCHES if options.get(name)}
    return [
        ("--from" if name == "among" else f"--{name.replace('_', '-')}", text, f"{name}={options[name]!r}")
        for name, text in {**values, **switches}.items()
    ]


def seconds(name: str, value: Time | None) -> float | None:
    return None if value is None else _native.seconds(_text(name, value), f"{name}={value!r}")


def positive(name: str, value: int | None) -> int | None:
    if value is not None and not (str(value).strip().isdecimal() and 0 < int(value) < 2**32):
        raise InvalidRequest(f"{name}={value!r} is not valid; give a whole number from 1")
    return None if value is None else int(value)


def as_utf8(text: str) -> str:
    """Variables and arguments can hold bytes that a message cannot."""
    return os.fsencode(text).decode(errors="replace")


def _text(name: str, value: Any) -> str:
    if hasattr(value, "total_seconds"):
        return f"{round(value.total_seconds() * 1e6)}us"
    if name == "gpus" and isinstance(value, float) and 0 < value < 1:
        from fractions import Fraction

        # The float 1/3 then means a third.
        return str(Fraction(value).limit_denominator(10**9) or value)
    # A smaller number was surely meant in a larger unit, and is refused for having none.
    if name == "gpu_memory" and not isinstance(value, str) and 2**20 <= value < 2**64:
        return f"{int(value)}B"
    if name == "among" and hasattr(value, "__iter__") and not isinstance(value, str):
        return as_utf8(",".join(map(str, value)))
    return str(value).strip().replace("_", "-") if name in _CHOICES else as_utf8(str(value))
