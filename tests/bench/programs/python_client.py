"""Answers each line `blocking|aio GPUS COUNT` with the mean seconds of so many leases, taken in a row."""

from __future__ import annotations

import asyncio
import sys
import time

import gpubroker
import gpubroker.aio


def blocking(gpus: int, count: int) -> float:
    start = time.monotonic()
    for _ in range(count):
        gpubroker.acquire(gpus=gpus).release()
    return (time.monotonic() - start) / count


async def awaiting(gpus: int, count: int) -> float:
    start = time.monotonic()
    for _ in range(count):
        lease = await gpubroker.aio.acquire(gpus=gpus)
        await lease.release()
    return (time.monotonic() - start) / count


def main() -> None:
    loop = asyncio.new_event_loop()
    for line in sys.stdin:
        kind, *numbers = line.split()
        gpus, count = map(int, numbers)
        seconds = loop.run_until_complete(awaiting(gpus, count)) if kind == "aio" else blocking(gpus, count)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
