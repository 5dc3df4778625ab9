import json
import subprocess
import sys

import pytest

import gpubroker

SHOW = "print(os.environ.get('CUDA_VISIBLE_DEVICES'), len(gpubroker.leases()))"


def test_it_steers_the_process_and_its_children_until_it_ends(node):
    program = node.python("gpubroker.use(gpus=2); os.system('echo $CUDA_VISIBLE_DEVICES'); input()")
    assert program.stdout.readline() == "0,1\n"
    assert [process.pid for process in gpubroker.leases()[0].seats[0].processes] == [program.pid]
    program.kill()
    node.becomes_idle()


def test_the_same_call_takes_nothing_more_and_another_replaces_the_lease(node):
    program = node.python(
        f"first = gpubroker.use(gpus=3); assert gpubroker.use(gpus='3', timeout=5) is first; {SHOW}\n"
        f"last = gpubroker.use(gpus='all'); {SHOW}\n"
        f"last.release(); {SHOW}\n"
        f"gpubroker.use(); {SHOW}"
    )
    assert program.communicate() == ("0,1,2 1\n0,1,2,3 1\nNone 0\n0 1\n", "")


def attempt(call):
    return f"try: {call}\nexcept gpubroker.Error as error: print(type(error).__name__, error)\n"


def test_every_spelling_of_one_request_keeps_the_lease(node):
    program = node.python(
        "for same in [dict(gpus=1.0), dict(gpus=' 1'), {}], [dict(gpus=0.5), dict(gpus='1/2', priority=2)], "
        "[dict(gpu_memory='1G'), dict(gpu_memory='1024M')], [dict(time='1h'), dict(time='60m')]:\n"
        "    print(len({gpubroker.use(**options).id for options in same}), end='')"
    )
    assert program.communicate() == ("1111", "")


@pytest.mark.parametrize("options", ["gpus=20", "among='9'", "gpu_memory='9T'"])
def test_a_request_that_is_refused_keeps_the_old_lease(node, options):
    program = node.python(
        f"first = gpubroker.use(among=2)\n{attempt(f'gpubroker.use({options})')}{SHOW}\n"
        "with gpubroker.lease() as lease: print(lease.grant.parent_lease_id == first.id)\n"
        "print(gpubroker.use(among=2) is first)"
    )
    _error, *rest = program.communicate()[0].splitlines()
    assert rest == ["2 1", "True", "True"]


def test_a_wait_that_fails_hides_the_gpus_until_the_next_lease(node):
    gpubroker.acquire(among=3)
    program = node.python(
        f"def stop(_): raise KeyboardInterrupt\ngpubroker.use()\n"
        f"try: gpubroker.use(gpus=4, on_wait=stop)\nexcept KeyboardInterrupt: {SHOW}\n"
        f"{attempt('gpubroker.use(gpus=4, timeout=0)')}{SHOW}\n"
        f"last = gpubroker.use(among=1); {SHOW}\nlast.release(); {SHOW}"
    )
    output, errors = program.communicate()
    interrupted, error, *rest = output.splitlines()
    assert [interrupted, *rest] == [" 1", " 1", "1 2", "None 1"]
    assert error.startswith("TimedOut") and "has given up lease" in error and "has given up lease" in errors


@pytest.mark.parametrize("gpus", [2, "'all'"])
def test_children_that_keep_the_old_lease_are_named_and_not_waited_for(node, gpus):
    again = attempt(f"gpubroker.use(gpus={gpus})")
    program = node.python(
        "gpubroker.use(); child = subprocess.Popen('cat', stdin=subprocess.PIPE); print(child.pid)\n"
        f"{again}{again}{SHOW}\nchild.communicate(); gpubroker.use(gpus=4); {SHOW}"
    )
    pid, *errors, hidden, shown = program.communicate()[0].splitlines()
    assert [f"'cat' (pid {pid})" in error and "restart the kernel" in error for error in errors] == [True] * 2
    assert (hidden, shown) == (" 1", "0,1,2,3 1")


def test_a_lease_and_a_forked_childs_use_are_served_from_it(node):
    program = node.python(
        "own = gpubroker.use(gpus=2, among='2-3')\n"
        "with gpubroker.lease() as lease: print(lease.gpus, lease.grant.parent_lease_id == own.id)\n"
        "if not os.fork(): print(gpubroker.use().grant.parent_lease_id == own.id); os._exit(0)\n"
        "os.wait()"
    )
    assert program.communicate() == ("[2] True\nTrue\n", "")


def test_it_takes_no_other_holder():
    with pytest.raises(gpubroker.InvalidRequest, match="no option ttl"):
        gpubroker.use(ttl=5)


def test_neither_the_import_nor_a_lease_loads_a_slow_module():
    source = (
        "import sys; before = set(sys.modules)\n"
        "import gpubroker; imported = set(sys.modules) - before\n"
        "with gpubroker.lease() as lease: lease.env\n"
        "import json; print(json.dumps([list(imported), list(sys.modules)]))"
    )
    imported, used = json.loads(subprocess.check_output([sys.executable, "-Sc", source]))
    assert not {"typing", "pathlib", "re", "enum", "threading", "asyncio", "dataclasses"} & set(imported)
    assert not {"google", "grpc"} & set(used)
