import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import gpubroker
import gpubroker.aio
from gpubroker import EventKind


def test_a_task_sees_its_gpus_and_the_block_releases_them(node, monkeypatch):
    monkeypatch.setenv("UNRELATED", "kept")
    with gpubroker.lease(gpus=2, name="train") as lease:
        shown = subprocess.check_output("echo $CUDA_VISIBLE_DEVICES $UNRELATED", shell=True, env=lease.env)
        assert (shown, lease.gpus) == (b"0,1 kept\n", [0, 1])
        assert [(held.id, held.name) for held in gpubroker.leases()] == [(lease.id, "train")]
        assert "CUDA_VISIBLE_DEVICES" not in os.environ
    node.becomes_idle()


def test_an_exception_in_the_block_or_the_callback_leaves_nothing_held(node):
    with pytest.raises(KeyError), gpubroker.lease(gpus=4, ttl="1h"):
        raise KeyError
    blocker = gpubroker.acquire(gpus=4)

    def fail_once_granted(_):
        blocker.release()
        node.queued(0)
        raise KeyError

    with pytest.raises(KeyError):
        gpubroker.acquire(ttl="1h", on_wait=fail_once_granted)
    node.becomes_idle()


def test_the_callback_hears_each_place_in_the_waiting_thread(node):
    blocker = gpubroker.acquire(gpus=4)
    ahead = node.start("gpubroker", "run", "--gpus", "4", "cat")
    node.queued(1)
    heard = []

    def on_wait(waiting):
        heard.append((waiting.position, threading.current_thread()))
        ahead.kill() if waiting.position == 2 else blocker.release()

    with gpubroker.lease(on_wait=on_wait):
        assert list(dict.fromkeys(heard)) == [
            (2, threading.current_thread()),
            (1, threading.current_thread()),
        ]


def test_ctrl_c_while_waiting_leaves_nothing_held(node):
    with gpubroker.lease(gpus=4):
        waiter = node.python(
            "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
            "try: gpubroker.acquire(ttl='1h')\n"
            "except KeyboardInterrupt: print('interrupted'); input()"
        )
        node.queued(1)
        waiter.send_signal(signal.SIGINT)
        assert waiter.stdout.readline() == "interrupted\n"
        assert gpubroker.status().waiter_count == 0
    node.becomes_idle()


def test_a_program_that_never_releases_exits_quietly_and_frees_its_gpus(node):
    program = node.python("gpubroker.acquire(); events = gpubroker.watch()")
    assert (program.communicate(), program.returncode) == (("", ""), 0)
    node.becomes_idle()


def test_a_task_keeps_the_lease_when_its_engine_is_killed(node):
    engine = node.python("with gpubroker.lease(gpus=4) as lease: subprocess.run('cat', env=lease.env)")
    print("running", file=engine.stdin, flush=True)
    assert engine.stdout.readline() == "running\n"
    engine.kill()
    node.until(lambda: [task.name for task in gpubroker.leases()[0].seats[0].processes] == ["cat"])
    engine.stdin.close()
    node.becomes_idle()


def test_release_names_running_tasks_even_those_without_the_environment(node):
    lease = gpubroker.acquire()
    task = node.start("cat", env={}, preexec_fn=lease.enter_task)
    assert [process.pid for process in lease.release()] == [task.pid]
    assert lease.release(force=True) == lease.release() == []
    node.becomes_idle()


def test_a_simulation_inside_a_lease_does_not_hide_its_task(node):
    outer = gpubroker.acquire()
    source = (
        "import gpubroker, os\n"
        "inner = gpubroker.acquire()\n"
        "inner.enter_task()\n"
        "os.execvpe('cat', ['cat'], inner.env)"
    )
    environment = {**outer.env, "GPUBROKER_SIMULATE": "frontier"}
    task = node.start(sys.executable, "-c", source, env=environment, preexec_fn=outer.enter_task)
    print("running", file=task.stdin, flush=True)
    assert task.stdout.readline() == "running\n"
    assert [process.pid for process in outer.release()] == [task.pid]


def test_a_lease_can_be_held_by_a_process_or_a_clock(node):
    holder = node.start("cat")
    by_pid, by_clock = gpubroker.acquire(pid=holder.pid), gpubroker.acquire(ttl="1h30m")
    assert by_clock.renew() == timedelta(minutes=90)
    with pytest.raises(gpubroker.Unsatisfiable, match="no time to live"):
        by_pid.renew()
    holder.kill()
    gpubroker.renew(by_clock.id, 0.001)
    node.becomes_idle()
    with pytest.raises(gpubroker.NotFound):
        by_clock.renew()


def test_a_key_picks_up_the_lease_of_an_earlier_run(node):
    earlier, _ = node.python("print(gpubroker.acquire(key='step 1', ttl='1h').id, end='')").communicate()
    with pytest.raises(gpubroker.InvalidRequest, match="key is in use"):
        gpubroker.acquire(key="step 1")
    with gpubroker.lease(key="step 1", ttl="1h", reattach=True) as lease:
        assert lease.id == earlier
    with pytest.raises(gpubroker.NotFound):
        gpubroker.acquire(key="step 1", ttl="1h", reattach=True)


def test_waiters_and_streams_ride_out_crashes(node):
    holder = node.python("lease = gpubroker.acquire(gpus=4); print(lease.id); input()")
    held = holder.stdout.readline().strip()
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(gpubroker.acquire, gpus=2)
        node.queued(1)
        for _ in range(2):
            node.crash_broker()
            node.queued(1)
        assert [lease.id for lease in gpubroker.leases()] == [held]
        holder.kill()
        assert waiter.result().gpus == [0, 1]
        waiter.result().release()


def test_a_waiter_gets_its_grant_after_a_crash_while_it_holds_the_gil(node):
    blocker = gpubroker.acquire(gpus=4)
    program = node.python(
        "import ctypes\n"
        "def hold_the_gil(_): print('held'); ctypes.PyDLL(None).pause()\n"
        "gpubroker.acquire(name='busy', on_wait=hold_the_gil)"
    )
    program.stdout.readline()
    node.crash_broker()
    blocker.release()
    node.until(lambda: [lease.name for lease in gpubroker.leases()] == ["busy"])


def test_a_release_while_the_broker_restarts_ends_the_lease(node):
    with gpubroker.lease():
        os.kill(gpubroker.status().broker_pid, signal.SIGKILL)
    node.becomes_idle()


def test_a_lease_that_only_an_enclosing_block_could_satisfy_fails(node):
    async def nested():
        async with gpubroker.aio.lease(gpus=3), gpubroker.aio.lease(gpus=2):
            pass

    with gpubroker.lease(gpus=3) as first, gpubroker.lease():
        with pytest.raises(gpubroker.Unsatisfiable, match="caller's own lease"):
            gpubroker.acquire(gpus=2)
        assert first.id in [lease.id for lease in gpubroker.leases()]
    with pytest.raises(gpubroker.Unsatisfiable, match="caller's own lease"):
        asyncio.run(nested())
    with gpubroker.lease(gpus=4), pytest.raises(gpubroker.Unsatisfiable, match="caller's own lease"):
        asyncio.run(gpubroker.aio.acquire())
    node.becomes_idle()


def test_a_blocking_call_fails_behind_any_task_of_its_event_loop_and_a_task_waits_for_another(node):
    async def hold(is_held):
        with gpubroker.lease(gpus=4):
            is_held.set()
            await asyncio.Event().wait()

    async def main():
        is_held = asyncio.Event()
        holder = asyncio.create_task(hold(is_held))
        await is_held.wait()
        with pytest.raises(gpubroker.Unsatisfiable, match="caller's own lease"):
            gpubroker.acquire()
        async with gpubroker.aio.lease(on_wait=lambda waiting: waiting.announce and holder.cancel()):
            pass

    asyncio.run(main())


def test_a_programs_only_thread_does_not_wait_for_what_it_has_acquired(node):
    program = node.python("gpubroker.acquire(gpus=4); gpubroker.acquire()")
    assert "caller's own lease" in program.communicate()[1]


@pytest.mark.parametrize(
    "source",
    [
        "async def main():\n"
        "    async with gpubroker.aio.lease(gpus=4): await asyncio.gather(gpubroker.aio.acquire())\n"
        "asyncio.run(main())",
        "threading.Thread(target=input).start(); gpubroker.acquire(gpus=4); gpubroker.acquire()",
    ],
)
def test_a_wait_for_an_own_lease_that_may_yet_be_released_is_announced(node, source):
    program = node.python(f"import asyncio, gpubroker.aio, threading\n{source}")
    line = program.stderr.readline()
    assert f"this program's own lease {gpubroker.leases()[0].id}" in line


def test_calls_give_up_on_a_frozen_broker_and_a_waiter_without_a_timeout_does_not(node):
    broker = gpubroker.status().broker_pid
    os.kill(broker, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(gpubroker.acquire)
        try:
            calls = [
                pool.submit(gpubroker.status),
                pool.submit(gpubroker.watch),
                pool.submit(gpubroker.acquire, timeout=0),
                pool.submit(asyncio.run, gpubroker.aio.acquire(timeout=0)),
            ]
            for call in calls:
                with pytest.raises(gpubroker.TimedOut, match="has not answered"):
                    call.result()
        finally:
            os.kill(broker, signal.SIGCONT)
        waiter.result().release()
    node.becomes_idle()


def test_threads_never_share_a_gpu(node):
    in_use = [threading.Lock() for _ in range(4)]

    def work(_):
        with gpubroker.lease() as lease:
            assert in_use[lease.gpus[0]].acquire(blocking=False)
            gpubroker.status()
            in_use[lease.gpus[0]].release()

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(100)))
    node.becomes_idle()


@pytest.mark.parametrize("holder", [{}, {"ttl": "1h"}], ids=str)
def test_tasks_that_are_started_by_fork_and_exec_run_undisturbed(holder, capfd):
    with gpubroker.lease(**holder) as lease:
        for _ in range(50):
            subprocess.run("true", env=lease.env, preexec_fn=lease.enter_task, check=True)
    assert capfd.readouterr().err == ""


def test_children_forked_between_calls_can_lease(node):
    program = node.python(
        "import multiprocessing\n"
        "def work(_):\n"
        "    with gpubroker.lease() as lease: return len(lease.gpus)\n"
        "for _ in range(5):\n"
        "    with gpubroker.lease() as used: pass\n"
        "    with multiprocessing.get_context('fork').Pool(2) as pool: print(sum(pool.map(work, range(4))))"
    )
    assert program.communicate()[0].split() == ["4"] * 5


def test_a_child_forked_inside_a_lease_can_lease_and_leaves_its_parents_alone(node):
    program = node.python(
        "with gpubroker.lease() as lease:\n"
        "    if child := os.fork():\n"
        "        os.waitpid(child, 0); print(lease.id in [held.id for held in gpubroker.leases()])\n"
        "    else:\n"
        "        print(gpubroker.acquire().gpus)"
    )
    assert program.communicate() == ("[1]\nTrue\n", "")


def test_a_forked_child_does_not_keep_a_dead_parents_lease(node):
    program = node.python("gpubroker.acquire(); os.fork() or print('forked'); input()")
    program.stdout.readline()
    program.kill()
    node.becomes_idle()


def test_a_watch_gives_events_until_it_is_closed_or_the_broker_dies(node):
    with gpubroker.watch() as events:
        with gpubroker.lease() as lease:
            pass
        for kind in EventKind.EVENT_KIND_GRANTED, EventKind.EVENT_KIND_ENDED:
            event = next(events)
            assert (event.kind, event.lease.id) == (kind, lease.id)
    assert list(events) == []
    with gpubroker.watch() as events, pytest.raises(gpubroker.Unreachable):
        node.crash_broker()
        next(events)
