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
