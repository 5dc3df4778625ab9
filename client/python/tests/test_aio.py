import asyncio
from datetime import timedelta

import pytest

import gpubroker
from gpubroker import EventKind, aio


def test_many_tasks_take_turns_and_never_share_a_gpu(node):
    in_use = set()

    async def work():
        async with aio.lease() as lease:
            assert lease.gpus[0] not in in_use
            in_use.add(lease.gpus[0])
            task = await asyncio.create_subprocess_exec("true", env=lease.env)
            await task.wait()
            in_use.remove(lease.gpus[0])

    async def main():
        await asyncio.gather(*(work() for _ in range(100)))

    asyncio.run(main())
    node.becomes_idle()


def test_cancelling_at_any_moment_leaves_nothing_held(node):
    async def work():
        async with aio.lease(gpus=4, ttl="1h"):
            await asyncio.Event().wait()

    async def main():
        for step in range(40):
            tasks = [asyncio.create_task(work()) for _ in range(2)]
            await asyncio.sleep(step / 2000)
            for task in tasks:
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
            node.becomes_idle()

    asyncio.run(main())


def test_a_waiter_rides_out_a_crash_while_the_loop_is_blocked(node):
    async def main():
        blocker = await aio.acquire(gpus=4, ttl=60)
        queued = asyncio.Event()
        waiter = asyncio.create_task(aio.acquire(on_wait=lambda _: queued.set()))
        await queued.wait()
        node.crash_broker()
        node.queued(1)
        assert await blocker.renew("2m") == timedelta(minutes=2)
        assert await aio.release(blocker.id) == []
        lease = await waiter
        assert [held.id for held in await aio.leases()] == [lease.id]
        with pytest.raises(gpubroker.TimedOut):
            await aio.acquire(gpus=4, timeout=0)
        await lease.release()
        assert (await aio.status()).waiter_count == 0

    asyncio.run(main())
    node.becomes_idle()


def test_a_read_that_times_out_loses_no_event():
    async def main():
        async with aio.watch() as events:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(events.__anext__(), 0.01)
            async with aio.lease():
                assert (await events.__anext__()).kind == EventKind.EVENT_KIND_GRANTED
        assert all([event.kind == EventKind.EVENT_KIND_ENDED async for event in events])

    asyncio.run(main())
