"""Which GPUs CUDA has started on. It reads its variables once, so nothing can change them after that."""

from __future__ import annotations

import os

from . import _native

_BUS_ID_BYTES = 32


def initialised_gpus() -> list[str] | None:
    """Their bus ids, or `None` before `cuInit`. Asking neither loads CUDA nor starts it."""
    if not _native.has_loaded("libcuda.so"):
        return None
    import ctypes

    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return None
    count, device, text = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(_BUS_ID_BYTES)
    if driver.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return None
    bus_ids = []
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetPCIBusId(text, _BUS_ID_BYTES, device)
        bus_ids.append(text.value.decode().lower())
    return bus_ids
